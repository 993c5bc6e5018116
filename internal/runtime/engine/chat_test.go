package engine

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/build"
)

var ping = []Message{{Role: "user", Content: "ping"}}

func promptOf(t *testing.T, e *Engine) string {
	t.Helper()
	conversation, err := NewConversation(ping)
	if err != nil {
		t.Fatal(err)
	}
	prompt, _, err := e.render(t.Context(), conversation)
	if err != nil {
		t.Fatal(err)
	}
	return prompt
}

func TestAProcessorsTemplateIsLoadedAndBuiltIn(t *testing.T) {
	dir := editedLlama(t, map[string]string{"chat_template.jinja": "", "chat_template.json": `{"chat_template": "[{{ messages[0].content }}]"}`})
	for _, model := range []string{dir, built(t, dir, build.Options{})} {
		if got := promptOf(t, open(t, model, Options{})); got != "[ping]" {
			t.Errorf("%s: got %q", model, got)
		}
	}
}

// The wanted prompts are those of transformers.
func TestATemplateGetsTheTokenizersNamedTokens(t *testing.T) {
	const own = `"boi_token": "<b>", "add_bos_token": true, "extra_special_tokens": {"image_token": "<i>"}`
	for settings, want := range map[string]string{
		`"tokenizer_class": "TokenizersBackend", "eos_token": "<e>", ` + own:                     "<old>||<b>|<i>|",
		`"tokenizer_class": "TokenizersBackend", "eos_token": "<e>", "added_tokens_decoder": {}`: "<e>||||",
		`"tokenizer_class": "GPT2Tokenizer", "added_tokens_decoder": {}, "eos_token": null`:      "|<|endoftext|>|||",
	} {
		dir := editedLlama(t, map[string]string{
			"chat_template.jinja":     "{{ eos_token }}|{{ unk_token }}|{{ boi_token }}|{{ image_token }}|{{ add_bos_token }}",
			"special_tokens_map.json": `{"eos_token": "<old>"}`,
			"tokenizer_config.json":   "{" + settings + "}",
		})
		if got := promptOf(t, open(t, dir, Options{})); got != want {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
	}
}

func TestAnInterruptedRenderingIsNotTheMessagesFault(t *testing.T) {
	e := open(t, editedLlama(t, map[string]string{"chat_template.jinja": "{{ ('a' * 200000)[0] }}"}), Options{})
	gone, leave := context.WithCancel(t.Context())
	leave()
	memory := budget.New(64 << 20)
	other, releaseOther := memory.Open(t.Context())
	defer releaseOther()
	budget.Of(other).Adjust(64 << 20)
	crowded, release := memory.Open(t.Context())
	defer release()
	for want, ctx := range map[error]context.Context{context.Canceled: gone, budget.ErrFull: crowded} {
		if _, err := e.MessagesRequest(ctx, ping); !errors.Is(err, want) || strings.Contains(err.Error(), "messages") {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
