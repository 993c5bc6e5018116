package triton

import (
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
