package grammar_test

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/text/grammar"
)

// TestARealModelWritesValidDocuments samples from the whole of a small model's distribution. An output
// that runs into the token limit promises nothing, so it is counted and drawn again. Under a few schemas
// the model hardly ever stops.
func TestARealModelWritesValidDocuments(t *testing.T) {
	const model, perSchema, maxTokens, maxRounds = "HuggingFaceTB/SmolLM2-135M-Instruct", 20, 160, 12
	const wantSchemas = 50 // with all of their outputs
	if os.Getenv("ALOFT_TEST_LARGE_MODELS") != "1" {
		t.Skipf("set ALOFT_TEST_LARGE_MODELS=1 to download %s and run it for minutes", model)
	}
	e, err := engine.Open(t.Context(), model, engine.Options{
		Device: "auto", Quantization: "int8", NoSamplingDefaults: true, KVCache: engine.KVCacheOptions{Tokens: 16384},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	question, err := e.PromptRequest(t.Context(), "Write a tiny example in JSON, on one line.", false)
	if err != nil {
		t.Fatal(err)
	}

	var judged, unfinished, filled atomic.Int64
	var group sync.WaitGroup
	validators := grammar.SampleValidators(t)
	for schema, validate := range validators {
		group.Go(func() {
			r := question
			r.JSONSchema, r.Temperature, r.MaxTokens, r.N = generation.Schema(schema), new(1.0), maxTokens, perSchema
			for round := uint64(0); r.N > 0 && round < maxRounds; round++ {
				r.Seed = &round
				result, err := e.Complete(t.Context(), r)
				if err != nil {
					t.Errorf("%s: %v", schema, err)
					return
				}
				for _, output := range result.Outputs {
					if output.FinishReason() != "stop" {
						unfinished.Add(1)
						continue
					}
					r.N--
					judged.Add(1)
					if err := validate(output.Text); err != nil {
						t.Errorf("%s: %q: %v", schema, output.Text, err)
					}
				}
			}
			if r.N == 0 {
				filled.Add(1)
			}
		})
	}
	if group.Wait(); filled.Load() < wantSchemas {
		t.Errorf("only %d schemas got %d outputs", filled.Load(), perSchema)
	}
	t.Logf("judged %d outputs over %d schemas; %d more reached %d tokens", judged.Load(), len(validators), unfinished.Load(), maxTokens)
}
