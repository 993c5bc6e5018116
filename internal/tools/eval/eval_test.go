package eval

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/hub"
)

const (
	root      = "../../../"
	tinyLlama = root + "testdata/models/llama"
	tinyGPT2  = root + "testdata/models/gpt2"
	sentence  = "The harbour was quiet that morning, and two ferries lay at the pier with their engines off."
)

// source is a name on the hub if it has a Revision, and else a folder of the repository.
type source struct{ Name, Revision string }

func (s source) fetch(t *testing.T) string {
	if s.Name == "" {
		return ""
	}
	if s.Revision == "" {
		return root + s.Name
	}
	if os.Getenv("ALOFT_TEST_MODELS") != "1" {
		t.Skipf("set ALOFT_TEST_MODELS=1 to download and run %s", s.Name)
	}
	folder, err := hub.Resolve(t.Context(), s.Name, hub.Options{Revision: s.Revision})
	check(t, err)
	return folder
}

// TestAgainstTransformers reads what scripts/eval_answers.py wrote.
func TestAgainstTransformers(t *testing.T) {
	const tolerance = 1e-4 // of each measure's own size
	var answers []struct {
		Model, Reference source
		Window           int
		Report           Report
	}
	check(t, json.Unmarshal(read(t, "testdata/answers.json"), &answers))
	if len(answers) == 0 {
		t.Fatal("no answers")
	}
	for _, a := range answers {
		t.Run(fmt.Sprintf("%s-%d", path.Base(a.Model.Name), a.Window), func(t *testing.T) {
			model := a.Model.fetch(t)
			// The tiny models share only the size of their vocabularies.
			e := open(t, model, a.Reference.fetch(t), engine.Options{DType: "float32", MaxSeqLen: a.Window, Tokenizer: model})
			got, want := run(t, e, string(read(t, root+"LICENSE"))), a.Report
			if got.Tokens != want.Tokens || (got.Comparison == nil) != (want.Comparison == nil) {
				t.Fatalf("got %v\nwant %v", got, want)
			}
			near := func(name string, got, want, margin float64) {
				t.Logf("%s is %v, and %v in transformers", name, got, want)
				if !(math.Abs(got-want) <= margin) {
					t.Errorf("they differ by more than %.2g", margin)
				}
			}
			near("perplexity", got.Perplexity, want.Perplexity, tolerance*want.Perplexity)
			if want.Comparison != nil {
				near("the reference's", got.ReferencePerplexity, want.ReferencePerplexity, tolerance*want.ReferencePerplexity)
				near("KL divergence", got.KLDivergence, want.KLDivergence, tolerance*want.KLDivergence)
				near("top-1 agreement", got.Top1Agreement, want.Top1Agreement, 1.5/float64(want.Tokens)) // a near tie may fall either way
			}
		})
	}
}

func TestOnlyTheModelIsQuantized(t *testing.T) {
	plain := run(t, open(t, tinyLlama, tinyLlama, engine.Options{}), sentence)
	if plain.KLDivergence != 0 || plain.Top1Agreement != 1 || plain.Perplexity != plain.ReferencePerplexity {
		t.Errorf("a model differs from itself: %v", plain)
	}
	for _, o := range []engine.Options{{Quantization: "int4"}, {KVCacheDType: "fp8"}} {
		got := run(t, open(t, tinyLlama, tinyLlama, o), sentence)
		if !(got.KLDivergence > 0) || got.ReferencePerplexity != plain.Perplexity {
			t.Errorf("got %v\nwant a divergence, and a reference of perplexity %v", got, plain.Perplexity)
		}
	}
}

func TestOnlyTheModelIsSplit(t *testing.T) {
	plain := run(t, open(t, tinyLlama, "", engine.Options{DType: "float32"}), sentence)
	got := run(t, open(t, tinyLlama, tinyLlama, engine.Options{DType: "float32", Layout: world.Layout{TP: 2}}), sentence)
	// With two ranks the sums run in another order, which changes the last bits.
	if got.ReferencePerplexity != plain.Perplexity || got.Perplexity == plain.Perplexity || !(got.KLDivergence < 1e-9) {
		t.Errorf("got %+v and %+v\nwant a reference of perplexity %v, and a model very near it", got.Perplexity, *got.Comparison, plain.Perplexity)
	}
}

func TestEveryTokenWithAPredecessorIsScored(t *testing.T) {
	for _, model := range []string{tinyLlama, tinyGPT2} {
		for _, window := range []int{2, 3, 7, 32, 33, 256} {
			e := open(t, model, model, engine.Options{MaxSeqLen: window})
			tokens, err := e.model.Encode(sentence, false)
			check(t, err)
			want := len(tokens)
			if model == tinyGPT2 { // which has no BOS to predict a window's first token from
				want -= (len(tokens) + window - 1) / window
			}
			var progress []int64
			got, err := e.Run(t.Context(), sentence, func(done, _ int64) { progress = append(progress, done) })
			check(t, err)
			if got.Tokens != want || got.Top1Agreement != 1 {
				t.Errorf("got %v\nwant %d tokens that all agree", got, want)
			}
			if !slices.IsSorted(progress) || progress[0] != 0 || progress[len(progress)-1] != int64(len(tokens)) {
				t.Errorf("%s, window %d: progress %v over %d tokens", model, window, progress, len(tokens))
			}
		}
	}
}

func TestRefusals(t *testing.T) {
	const bare = root + "testdata/models/llama-tied"
	for _, c := range []struct {
		model, reference, text string
		window                 int
		want                   string
	}{
		{tinyLlama, "", "", 0, "too short"},
		{tinyGPT2, "", "a", 0, "too short"},
		{tinyLlama, "", "caf\xe9", 0, "not valid UTF-8"},
		{tinyLlama, "", sentence, 1, "--max-seq-len is 1"},
		{tinyGPT2, "", sentence, 257, "context is only 256"},
		{bare, "", sentence, 0, "no tokenizer"},
		{tinyLlama, bare, sentence, 0, "320 tokens and the reference one of 48"},
		{tinyLlama, tinyGPT2, sentence, 0, "different tokens"},
		{tinyLlama, tinyLlama + "/config.json", sentence, 0, "the reference: the model has no tokenizer"},
		{tinyLlama, "./absent", sentence, 0, "the reference: "},
	} {
		e, err := Open(t.Context(), c.model, c.reference, engine.Options{Device: "cpu", MaxSeqLen: cmp.Or(c.window, 64)})
		if err == nil {
			_, err = e.Run(t.Context(), c.text, func(_, _ int64) {})
			check(t, e.Close())
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestCancellingGivesNoReport(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	e := open(t, tinyLlama, "", engine.Options{})
	if _, err := e.Run(ctx, strings.Repeat(sentence, 1000), func(_, _ int64) { cancel() }); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func open(t *testing.T, model, reference string, o engine.Options) *Evaluator {
	t.Helper()
	o.Device = "cpu"
	e, err := Open(t.Context(), model, reference, o)
	check(t, err)
	t.Cleanup(func() { check(t, e.Close()) })
	return e
}

func run(t *testing.T, e *Evaluator, text string) Report {
	t.Helper()
	report, err := e.Run(t.Context(), text, func(_, _ int64) {})
	check(t, err)
	return report
}

func read(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(name)
	check(t, err)
	return data
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
