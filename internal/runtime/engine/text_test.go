package engine

import (
	"slices"
	"strings"
	"testing"
)

func TestEachPromptHasOneBOS(t *testing.T) {
	e := open(t, llama, Options{})
	for raw, want := range map[bool]string{
		true:  "<|begin_of_text|>ping",
		false: "<|begin_of_text|><|turn|>user\nping<|end_of_turn|><|turn|>assistant\n",
	} {
		r, err := e.PromptRequest(t.Context(), "ping", raw)
		if got := e.Tokenizer.Decode(r.Prompt, false); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestModelWithoutTemplateTakesPlainPrompts(t *testing.T) {
	e := open(t, gpt2, Options{})
	if r, err := e.PromptRequest(t.Context(), "ping", false); err != nil || !slices.Equal(r.Prompt, encode(t, e, "ping")) {
		t.Errorf("got %v, %v", r.Prompt, err)
	}
	_, err := e.MessagesRequest(t.Context(), []Message{{Role: "user", Content: "ping"}})
	wantError(t, err, "no chat template")
}

func TestBrokenTemplateFailsOnlyChats(t *testing.T) {
	e := open(t, editedLlama(t, map[string]string{"chat_template.jinja": "{% for %}"}), Options{})
	if _, err := e.PromptRequest(t.Context(), "ping", true); err != nil {
		t.Error(err)
	}
	_, err := e.PromptRequest(t.Context(), "ping", false)
	wantError(t, err, "template")
}

func TestModelWithoutTokenizerTakesIDs(t *testing.T) {
	for _, model := range []string{gemma, llama + "/config.json"} {
		e := open(t, model, Options{})
		r := exactly(3, []int32{5})
		if got := complete(t, e, r).Outputs[0]; len(got.Tokens) != 3 || got.Text != "" {
			t.Errorf("got %+v", got)
		}
		_, err := e.Encode("ping", true)
		wantError(t, err, "no tokenizer")
		r.Stop = []string{"x"}
		wantError(t, e.Check(r), "stop needs the output as text")
	}
}

func TestBadTextIsRefused(t *testing.T) {
	e := open(t, llama, Options{})
	for _, raw := range []bool{false, true} {
		_, err := e.PromptRequest(t.Context(), "caf\xe9", raw)
		wantError(t, err, "UTF-8")
		_, err = e.PromptRequest(t.Context(), strings.Repeat("a", MaxTextBytes+1), raw)
		wantError(t, err, "16 MiB")
	}
	_, err := e.MessagesRequest(t.Context(), []Message{})
	wantError(t, err, "messages")
}
