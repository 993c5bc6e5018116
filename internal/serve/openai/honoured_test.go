package openai_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func TestATopPOfZeroIsGreedy(t *testing.T) {
	s := start(t, llama)
	greedy := s.whole(completions, plain+`, "temperature": 0`).At("choices").String()
	expect(t, s.whole(completions, plain+`, "temperature": 2, "top_p": 0`), "choices", greedy)
}

func TestAMaxTokensOfMinusOneFillsTheContext(t *testing.T) {
	model := editedLlama(t, "generation_config.json", `{"max_new_tokens": 3}`)
	s := server{servetest.Start(t, model, servetest.Options{Engine: engine.Options{MaxSeqLen: 64}}), t}
	for path, prompt := range map[string]string{chat: hello, completions: `"prompt": "a"`} {
		for _, name := range []string{"max_tokens", "max_completion_tokens"} {
			expect(t, s.whole(path, `%s, "ignore_eos": true, %q: -1`, prompt, name), "usage.total_tokens", "64", "choices.0.finish_reason", "length")
		}
	}
	expect(t, s.whole(responses, `"input": "a", "logit_bias": {"40": 100}, "max_output_tokens": -1`), "usage.total_tokens", "64")
}

func TestPromptLogProbsAgreeWithEcho(t *testing.T) {
	s := start(t, llama)
	tokens := s.whole("/tokenize", hello).At("tokens")
	echoed := s.whole(completions, `"prompt": %s, "max_tokens": 0, "echo": true, "logprobs": 3`, tokens).At("choices.0.logprobs")
	completion := s.whole(completions, `"prompt": [[5], %s], "max_tokens": 2, "ignore_eos": true, "prompt_logprobs": 3, "logprobs": 0`, tokens)
	asChat := s.whole(chat, hello+`, "max_tokens": 2, "ignore_eos": true, "prompt_logprobs": 3, "logprobs": true, "top_logprobs": 1`)
	scores := asChat.At("prompt_logprobs")
	expect(t, completion, "choices.0.prompt_logprobs", "[null]", "choices.1.prompt_logprobs", scores.String(), "prompt_logprobs", "null")
	if len(scores.List()) != len(tokens.List()) || scores.At("0").Any != nil {
		t.Fatalf("for %v, got %v", tokens, scores)
	}
	for i, position := range scores.List()[1:] {
		at := func(list string) value { return echoed.At(list).List()[i+1] }
		expect(t, position.At(tokens.List()[i+1].String()), "logprob", at("token_logprobs").String(), "decoded_token", at("tokens").String())
		top, ranked := map[string]any{}, map[float64]float64{}
		for _, item := range position.Any.(map[string]any) {
			entry := value{Any: item}
			top[entry.At("decoded_token").String()] = entry.At("logprob").Any
			if entry.At("rank").Any != nil {
				ranked[entry.At("rank").Number()] = entry.At("logprob").Number()
			}
		}
		if fmt.Sprint(top) != fmt.Sprint(at("top_logprobs").Any) || len(ranked) != 3 || ranked[1] <= ranked[2] || ranked[2] <= ranked[3] || ranked[3] == 0 {
			t.Errorf("position %d is %v, want %v", i+1, position, at("top_logprobs"))
		}
	}

	// The output and the prompt each get the number of candidates that was asked for them.
	fewer := s.whole(chat, hello+`, "max_tokens": 1, "prompt_logprobs": 0, "logprobs": true, "top_logprobs": 4`)
	for name, c := range map[string][2]int{
		"a chat's output":       {len(asChat.At("choices.0.logprobs.content.0.top_logprobs").List()), 1},
		"a completion's output": {len(completion.At("choices.0.logprobs.top_logprobs.0").Any.(map[string]any)), 1},
		"a prompt":              {len(fewer.At("prompt_logprobs.1").Any.(map[string]any)), 1},
		"the output after it":   {len(fewer.At("choices.0.logprobs.content.0.top_logprobs").List()), 4},
	} {
		if c[0] != c[1] {
			t.Errorf("%s has %d candidates, want %d", name, c[0], c[1])
		}
	}
	expect(t, s.whole(chat, hello+`, "max_tokens": 1, "prompt_logprobs": 2`), "choices.0.logprobs", "null")
	for _, fields := range []string{`"prompt_logprobs": 21`, `"prompt_logprobs": -1`, `"prompt_logprobs": 1, "stream": true`} {
		expect(t, s.Post(chat, "{%s, %s}", hello, fields).JSON(), "error.param", "prompt_logprobs")
	}
	expect(t, s.Post(completions, `{"prompt_logprobs": 0, "n": 64, "prompt": [%s]}`, repeated(ids(900), 19)).JSON(), "error.param", "prompt_logprobs")
}

func TestTheFinalMessageIsContinued(t *testing.T) {
	s := start(t, llama)
	const begun = `"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": [{"type": "text", "text": "We sail"}]}], "continue_final_message": true`
	tokens := s.whole("/tokenize", begun).At("tokens")
	expect(t, s.whole("/detokenize", `"tokens": %s`, tokens), "prompt", "<|begin_of_text|><|turn|>user\nhi<|end_of_turn|><|turn|>assistant\nWe sail")
	want := s.whole(completions, `"prompt": %s, %s`, tokens, short).At("choices.0.text").String()
	expect(t, s.both(chat, `%s, "add_generation_prompt": false, %s`, begun, short), "choices.0.message.content", want)
	expect(t, s.Post(chat, `{%s, "add_generation_prompt": true}`, begun).JSON(), "error.param", "continue_final_message")

	forgetful := start(t, editedLlama(t, "chat_template.jinja", "{{ messages[0].content }}"))
	expect(t, forgetful.Post(chat, "{%s}", begun).JSON(), "error.param", "continue_final_message")
}

func TestAContinuationKeepsItsFirstSpace(t *testing.T) {
	s := start(t, editedLlama(t, "tokenizer.json", `{
		"model": {"type": "BPE", "merges": [], "unk_token": "?", "vocab": {"?": 0, "<|end_of_text|>": 1, "▁": 2, "▁sail": 5}},
		"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
		"decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}}`))
	const messages = `"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "We"}]`
	for continued, want := range map[bool]string{false: "sail", true: " sail"} {
		expect(t, s.both(chat, `%s, %s, "continue_final_message": %t`, messages, forcing(5), continued), "choices.0.message.content", want)
	}
}

func TestDocumentsReachTheTemplateOrAreRefused(t *testing.T) {
	const documents = `"documents": [{"title": "Cork", "text": "4 m"}]`
	s := start(t, editedLlama(t, "chat_template.jinja", "{% for d in documents or [] %}[{{ d.title }}: {{ d.text }}]{% endfor %}{{ messages[0].content }}"))
	expect(t, s.whole("/detokenize", `"tokens": %s`, s.whole("/tokenize", hello+", "+documents).At("tokens")), "prompt", "[Cork: 4 m]hello")
	expect(t, s.Post(chat, `{%s, "documents": ["a"]}`, hello).JSON(), "error.param", "documents", "error.code", "invalid_type")

	s = start(t, llama)
	expect(t, s.Post(chat, "{%s, %s}", hello, documents).JSON(), "error.param", "documents")
	s.whole(chat, `%s, %s, "documents": []`, hello, short)
}

func TestASuffixAsksForTheMiddle(t *testing.T) {
	for _, markers := range [][]any{{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"}, {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"}} {
		s := start(t, editedLlama(t, "tokenizer.json", fmt.Sprintf(`{
			"model": {"type": "BPE", "merges": [], "vocab": {"<|begin_of_text|>": 0, "<|end_of_text|>": 1, "a": 4, "b": 5, "c": 6, %q: 7, %q: 8, %q: 9, "<|file_sep|>": 10}},
			"decoder": {"type": "ByteLevel"},
			"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|begin_of_text|>"}}, {"Sequence": {"id": "A"}}],
				"special_tokens": {"<|begin_of_text|>": {"ids": [0]}}}}`, markers...)))
		var tokens []string
		for _, position := range s.whole(completions, `"prompt": "aa", "suffix": "c", "max_tokens": 0, "prompt_logprobs": 0`).At("choices.0.prompt_logprobs").List()[1:] {
			for id := range position.Any.(map[string]any) {
				tokens = append(tokens, id)
			}
		}
		if got := strings.Join(tokens, " "); got != "7 4 4 8 6 9" {
			t.Errorf("after the BOS, the prompt is %s", got)
		}
		expect(t, s.both(completions, `"prompt": "a", "suffix": "c", %s`, forcing(5, 10, 4)), "choices.0.text", "b", "choices.0.finish_reason", "stop")
		expect(t, s.Post(completions, `{"prompt": "a", "suffix": "c", "echo": true}`).JSON(), "error.param", "suffix")
	}
}
