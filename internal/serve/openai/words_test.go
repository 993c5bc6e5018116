package openai_test

import (
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const greeting = `"messages": [{"role": "user", "content": "hi"}]`

func startWords(t *testing.T) server { return start(t, servetest.WordModel(t, "../../..")) }

func writing(pieces ...string) string {
	return `"temperature": 0, ` + forcing(servetest.Words(pieces...)...)
}

func TestStopStringsWithSpecialTokens(t *testing.T) {
	s := startWords(t)
	for _, c := range []struct{ fields, text, finish string }{
		{`"stop": ["<|halt|>"]`, "Moored.", "stop"},
		{`"stop": [".<|halt|> and"]`, "Moored", "stop"},
		{`"stop": [". and"]`, "Moored", "stop"},
		{`"stop": ["halt", "<|halt|>x"]`, "Moored. and on", "length"},
		{`"stop": ["<|halt|>"], "min_tokens": 3`, "Moored. and on", "length"},
		{`"stop": ["<|halt|> and"], "include_stop_str_in_output": true`, "Moored. and", "stop"},
		{`"stop": ["<|halt|>"], "include_stop_str_in_output": true, "skip_special_tokens": false`, "Moored.<|halt|>", "stop"},
	} {
		fields := writing("Moored.", "<|halt|>", "▁and", "▁on") + ", " + c.fields
		expect(t, s.both(completions, `"prompt": "hi", %s`, fields), "choices.0.text", c.text, "choices.0.finish_reason", c.finish)
		expect(t, s.both(chat, greeting+", %s", fields), "choices.0.message.content", c.text)
	}
}

func TestReplyDropsTheSpaceThatACompletionKeeps(t *testing.T) {
	s, words := startWords(t), writing("▁yes", "▁we", "▁sail")
	expect(t, s.both(chat, greeting+`, "logprobs": true, %s`, words), "choices.0.message.content", "yes we sail",
		"choices.0.logprobs.content.0.token", "yes", "choices.0.logprobs.content.0.bytes", "[121,101,115]",
		"choices.0.logprobs.content.1.token", " we")
	expect(t, s.both(chat, greeting+`, "stop": [" yes", " sail"], %s`, words), "choices.0.message.content", "yes we")
	expect(t, s.both(completions, `"prompt": "hi", "logprobs": 0, %s`, words), "choices.0.text", " yes we sail",
		"choices.0.logprobs.tokens", `[" yes"," we"," sail"]`, "choices.0.logprobs.text_offset", "[0,4,7]")
}

func TestGuideSeesTheFirstWordAsTheTextHasIt(t *testing.T) {
	s := startWords(t)
	// The model likes "▁yes" best, then "no", then a lone word mark.
	bias := func(pieces ...string) string {
		weights := map[int]int{}
		for i, id := range servetest.Words(pieces...) {
			weights[id] = 90 - 20*i
		}
		return `"temperature": 0, "logit_bias": ` + jsonOf(weights)
	}
	likes := bias("▁yes", "no", "▁")
	for guide, want := range map[string]string{
		`"guided_choice": ["yes", "no"]`:  "yes",
		`"guided_choice": [" yes", "no"]`: "no",
		`"guided_regex": " yes"`:          " yes",
	} {
		expect(t, s.both(chat, greeting+", %s, %s", likes, guide), "choices.0.message.content", want)
	}
	choice := likes + `, "guided_choice": ["yes", "no"]`
	expect(t, s.both(completions, `"prompt": "hi", %s`, choice), "choices.0.text", "no")
	expect(t, s.both(completions, `"prompt": "", %s`, choice), "choices.0.text", "yes")
}

func TestEchoedTokensStandWhereTheirOffsetsSay(t *testing.T) {
	s := startWords(t)
	for _, c := range []struct{ prompt, text, tokens, offsets string }{
		{`"hi<|halt|>hi é"`, "hi<|halt|>hi é yes", `<s>,hi,<|halt|>,hi, ,bytes:\xc3,bytes:\xa9, yes`, "[0,0,2,10,12,13,13,14]"},
		{`" hi"`, " hi yes", "<s>, hi, yes", "[0,0,3]"},
		{jsonOf(servetest.Words("▁hi", "<|halt|>", "▁we")), "hi we yes", "hi,<|halt|>, we, yes", "[0,2,2,5]"},
	} {
		choice := s.both(completions, `"prompt": %s, "echo": true, "logprobs": 0, %s`, c.prompt, writing("▁yes")).At("choices.0")
		expect(t, choice, "text", c.text, "logprobs.text_offset", c.offsets)
		var tokens []string
		for _, token := range choice.At("logprobs.tokens").List() {
			tokens = append(tokens, token.String())
		}
		if got := strings.Join(tokens, ","); got != c.tokens {
			t.Errorf("%s has the tokens %s; want %s", c.prompt, got, c.tokens)
		}
	}
}

func TestBadWordIsBannedWithoutItsSpaceToo(t *testing.T) {
	s := startWords(t)
	bias := servetest.Words("▁hi", "hi", "no")
	request := engine.Request{Prompt: []int32{0, 5}}
	request.MaxTokens, request.Temperature, request.BadWords = 1, new(0.0), []string{"hi"}
	request.LogitBias = map[int32]float64{int32(bias[0]): 90, int32(bias[1]): 70, int32(bias[2]): 50}
	if result, err := s.Engine().Complete(t.Context(), request); err != nil || result.Outputs[0].Text != "no" {
		t.Errorf("got %+v, %v", result.Outputs, err)
	}
}
