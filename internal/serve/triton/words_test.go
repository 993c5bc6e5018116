package triton

import (
	"net/http"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/repository"
)

func TestStopWordsWithSpecialTokensAndWordMarks(t *testing.T) {
	dir := servetest.WordModel(t, "../../..")
	f := startEdited(t, func(m *repository.Model) { m.Options.Tokenizer = dir })
	// The model writes ▁hi, <|halt|>, a line break and then byte tokens.
	const body = `{"text_input": "", "max_tokens": 6, "end_id": -1, "presence_penalty": 1e6, "stop_words": [%q],
		"embedding_bias_words": ["hi", "<|halt|>", "<s>\n", "<s>"], "embedding_bias_weights": [300, 200, 100, -100]}`
	for _, model := range []string{"ensemble", "tensorrt_llm_bls"} {
		for stop, want := range map[string]string{"<|halt|>": "hi", "\n": "hi\n"} {
			answer := f.Post("/v2/models/"+model+"/generate", body, stop).JSON()
			if got := answer.At("text_output").String(); got != want {
				t.Errorf("%s with the stop word %q gave %v; want %q", model, stop, answer, want)
			}
		}
	}
}

func TestWordListsAreRefusedAsSoonAsTheyPassTheLimit(t *testing.T) {
	f := startEdited(t, func(*repository.Model) {})
	// Tokenizing the last word would fail for another reason.
	words := strings.Repeat(`"high tide", `, 2000) + `"` + strings.Repeat("7", 1<<20) + `"`
	for _, name := range []string{"stop_words", "bad_words"} {
		answer := f.Post("/v2/models/ensemble/generate", `{"text_input": "a", "max_tokens": 1, %q: [%s]}`, name, words)
		if got, want := answer.JSON().At("error").String(), name+" has more than the limit of 1024 tokens"; got != want || answer.Status != http.StatusBadRequest {
			t.Errorf("got %d, %q; want %q", answer.Status, got, want)
		}
	}
}
