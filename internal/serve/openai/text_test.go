package openai_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func TestCharactersSpreadOverTokensStayWhole(t *testing.T) {
	s := start(t, llama)
	force := s.forcingText("a🦩龘b")
	answer := s.both(completions, `"prompt": "x", "logprobs": 0, %s`, force)
	expect(t, answer.At("choices.0"), "text", "a🦩龘b", "logprobs.tokens.1", `bytes:\xf0`, "logprobs.text_offset", "[0,1,1,1,1,2,2,2,3]")
	answer = s.both(chat, `%s, "logprobs": true, %s`, hello, force)
	expect(t, answer.At("choices.0"), "message.content", "a🦩龘b", "logprobs.content.1.bytes", "[240]", "logprobs.content.1.top_logprobs", "[]")
}

func TestSentencePieceSpacesSurvive(t *testing.T) {
	s := start(t, editedLlama(t, "tokenizer.json", `{
		"model": {"type": "BPE", "merges": [], "vocab": {"<s>": 0, "</s>": 1, "x": 2, "y": 3, "▁we": 4, "▁sail": 5, "▁at": 6, "▁dawn": 7}},
		"added_tokens": [{"id": 0, "content": "<s>", "special": true}],
		"decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}}`))
	expect(t, s.both(completions, `"prompt": [0], %s`, forcing(4, 5, 6, 7)), "choices.0.text", "we sail at dawn")
	expect(t, s.both(completions, `"prompt": [0, 4], "echo": true, "logprobs": 0, %s`, forcing(5, 6, 7)).At("choices.0"),
		"text", "we sail at dawn", "logprobs.text_offset", "[0,0,2,7,10]")
}

func TestStopping(t *testing.T) {
	s := start(t, llama)
	colours := s.forcingText("red green blue")
	for fields, want := range map[string][2]string{
		colours:                            {"red green blue", "length"},
		colours + `, "stop": "een bl"`:     {"red gr", "stop"},
		colours + `, "stop": ["een blew"]`: {"red green blue", "length"},
		colours + `, "stop": ["x", "een bl"], "include_stop_str_in_output": true`: {"red green bl", "stop"},
		// The config's end token is 1, and the generation config adds 3.
		`"logit_bias": {"3": 100}, "max_tokens": 20`:                                                  {"", "stop"},
		`"logit_bias": {"3": 100}, "max_tokens": 2, "ignore_eos": true`:                               {"", "length"},
		`"logit_bias": {"3": 100}, "max_tokens": 1, "ignore_eos": true, "skip_special_tokens": false`: {"<|end_of_turn|>", "length"},
		`"logit_bias": {"3": 100, "68": 50}, "max_tokens": 20, "min_tokens": 2`:                       {"aa", "stop"},
		forcing(68, 69, 70) + `, "stop_token_ids": [69]`:                                              {"a", "stop"},
		`"logit_bias": {"68": 100, "69": 50}, "max_completion_tokens": 2.0, "bad_words": ["a"]`:       {"bb", "length"},
	} {
		expect(t, s.both(completions, `"prompt": "x", %s`, fields).At("choices.0"), "text", want[0], "finish_reason", want[1])
		expect(t, s.both(chat, `%s, %s`, hello, fields).At("choices.0"), "message.content", want[0], "finish_reason", want[1])
	}
}

func TestEachPromptHasOneBOS(t *testing.T) {
	s := start(t, llama)
	for path, fields := range map[string]string{completions: `"prompt": "ping"`, chat: `"messages": [{"role": "user", "content": "ping"}]`} {
		tokens := s.whole("/tokenize", "%s", fields)
		if list := tokens.At("tokens").List(); list[0].Number() != 0 || slices.Contains(list[1:], value{Any: 0.0}) {
			t.Errorf("%s gives %v", fields, list)
		}
		expect(t, s.whole(path, `%s, "max_tokens": 1`, fields), "usage.prompt_tokens", tokens.At("count").String())
	}
	expect(t, s.whole("/tokenize", `"prompt": "a", "add_special_tokens": false`), "tokens", "[68]", "max_model_len", "4096")
	expect(t, s.whole("/tokenize", hello+`, "add_special_tokens": true`), "tokens.0", "0", "tokens.1", "0")
}

func TestWhatTheTemplateSees(t *testing.T) {
	s := start(t, editedLlama(t, "chat_template.jinja",
		`{{ mood }}{% for m in messages %}[{{ m.role }} {{ m.content }}]{% endfor %}{% if add_generation_prompt %}>{% endif %}`))
	for fields, want := range map[string]string{
		hello: "[user hello]>",
		hello + `, "add_generation_prompt": false, "chat_template_kwargs": {"mood": "<calm>"}`:                             "<calm>[user hello]",
		`"messages": [{"role": "developer", "content": [{"type": "text", "text": "a&b"}, {"type": "text", "text": "c"}]}]`: "[system a&b\nc]>",
	} {
		tokens := s.whole("/tokenize", "%s", fields)
		expect(t, s.whole("/detokenize", `"tokens": %s`, tokens.At("tokens")), "prompt", want)
		expect(t, s.whole(chat, `%s, "max_tokens": 1`, fields), "usage.prompt_tokens", tokens.At("count").String())
	}
}

func TestChatChunksAreFramedAsOpenAIsAre(t *testing.T) {
	s := start(t, llama)
	chunks, done := s.Post(chat, `{%s, "stream": true, %s}`, hello, forcing(68)).Events()
	if len(chunks) != 3 || !done || !strings.HasPrefix(chunks[0].At("id").String(), "chatcmpl-") {
		t.Fatalf("got %v, done %v", chunks, done)
	}
	for i, choice := range []string{
		`{"delta":{"content":"","role":"assistant"},"finish_reason":null,"index":0,"logprobs":null}`,
		`{"delta":{"content":"a"},"finish_reason":null,"index":0,"logprobs":null}`,
		`{"delta":{},"finish_reason":"length","index":0,"logprobs":null}`,
	} {
		want := fmt.Sprintf(`{"choices":[%s],"created":%v,"id":%q,"model":"tiny","object":"chat.completion.chunk"}`, choice, chunks[0].At("created"), chunks[0].At("id"))
		if got := chunks[i].String(); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestUsageCountsEachPromptOnceAndEveryChoice(t *testing.T) {
	s := start(t, llama)
	const sampled = `"max_tokens": 7, "ignore_eos": true, "temperature": 1, "seed": -5`
	answer := s.both(completions, `"prompt": [%s, [5, 6]], "n": 3, %s`, ids(70), sampled)
	expect(t, answer, "object", "text_completion", "choices.5.index", "5",
		"usage", `{"completion_tokens":42,"prompt_tokens":72,"prompt_tokens_details":{"cached_tokens":0},"total_tokens":114}`)
	if answer.At("choices.0.text") == answer.At("choices.1.text") {
		t.Errorf("the choices are the same: %v", answer)
	}
	expect(t, s.whole(completions, `"prompt": [5, 6], "n": 3, %s`, sampled), "choices.1.text", answer.At("choices.4.text").String())
	if again := s.whole(completions, `"prompt": %s`, ids(70)); again.At("usage.prompt_tokens_details.cached_tokens").Number() < 64 {
		t.Errorf("two blocks should have been cached: %v", again)
	}
	expect(t, s.whole(completions, `"prompt": %s, "cache_salt": "b", "ignore_eos": true`, ids(70)).At("usage"),
		"prompt_tokens_details.cached_tokens", "0", "completion_tokens", "16")

	chunks, _ := s.Post(chat, `{%s, "n": 2, %s, "stream": true, "stream_options": {"continuous_usage_stats": true}}`, hello, sampled).Events()
	expect(t, chunks[0], "usage.prompt_tokens", "15")
	expect(t, chunks[len(chunks)-1], "usage.completion_tokens", "14", "choices.0.finish_reason", "length")
}

func TestModelWithoutTokenizerAnswersInIDsOrBorrowsOne(t *testing.T) {
	s := start(t, llama+"/config.json")
	expect(t, s.both(completions, `"prompt": [5], "logprobs": 1, "echo": true, %s`, forcing(7, 8)).At("choices.0"),
		"text", "", "token_ids", "[7,8]", "logprobs.tokens", `["token_id:5","token_id:7","token_id:8"]`)
	contains(t, s.Post(completions, `{"prompt": "hello"}`).Text(), "no tokenizer")

	s = server{servetest.Start(t, llama+"/config.json", servetest.Options{Engine: engine.Options{Tokenizer: llama}}), t}
	expect(t, s.whole(chat, "%s, %s", hello, forcing(68)), "choices.0.message.content", "a")
}

func TestStreamsJoinToWholeAnswers(t *testing.T) {
	s := start(t, llama)
	rapid.Check(t, func(r *rapid.T) {
		fields := fmt.Sprintf(`"temperature": 1, "seed": %d, "n": %d, "max_tokens": %d, "stop": %s, "skip_special_tokens": %t`,
			rapid.Int64().Draw(r, "seed"), rapid.IntRange(1, 3).Draw(r, "n"), rapid.IntRange(0, 40).Draw(r, "max_tokens"),
			jsonOf(rapid.SliceOfN(rapid.StringMatching(`[a-z ]{1,2}`), 0, 8).Draw(r, "stop")), rapid.Bool().Draw(r, "skip"))
		text, top := jsonOf(rapid.String().Draw(r, "text")), rapid.IntRange(0, 3).Draw(r, "top")
		s.both(completions, `"prompt": [%s, "b"], "echo": %t, "logprobs": %d, %s`, text, rapid.Bool().Draw(r, "echo"), top, fields)
		s.both(chat, `"messages": [{"role": "user", "content": %s}], "logprobs": true, "top_logprobs": %d, %s`, text, top, fields)
	})
}
