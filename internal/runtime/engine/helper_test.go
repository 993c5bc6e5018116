package engine

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/generation"
)

// The tiny checkpoints have random weights. The first two have a tokenizer, and the first a chat template.
const (
	llama = "../../../testdata/models/llama"
	gpt2  = "../../../testdata/models/gpt2"
	gemma = "../../../testdata/models/gemma3" // with a sliding window
	vocab = 320
)

const mib, gib = 1 << 20, 1 << 30

func open(tb testing.TB, model string, o Options) *Engine {
	tb.Helper()
	o.Device = cmp.Or(o.Device, "cpu")
	e, err := Open(tb.Context(), model, o)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := e.Close(); err != nil {
			tb.Error(err)
		}
	})
	return e
}

// editedLlama returns a copy of that folder with files replaced, or removed if their text is empty.
func editedLlama(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	err := os.CopyFS(dir, os.DirFS(llama))
	for name, text := range files {
		if path := filepath.Join(dir, name); text == "" {
			err = cmp.Or(err, os.Remove(path))
		} else {
			err = cmp.Or(err, os.WriteFile(path, []byte(text), 0o600))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func readLlama(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(llama, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Short names for the literals of the tests.
type (
	Settings = generation.Settings
	Sampling = generation.Sampling
	Stopping = generation.Stopping
	Report   = generation.Report
	Guiding  = generation.Guiding
)

// randomPrompt suits every tiny checkpoint.
func randomPrompt(seed uint64, length int) []int32 {
	random := rand.New(rand.NewPCG(seed, 0))
	prompt := make([]int32, length)
	for i := range prompt {
		prompt[i] = 4 + random.Int32N(44)
	}
	return prompt
}

// exactly asks for a number of greedy tokens and their log-probabilities.
func exactly(tokens int, prompt []int32) Request {
	r := Request{Prompt: prompt, Settings: Settings{Stopping: Stopping{IgnoreEOS: true}, Report: Report{LogProbs: true}}}
	r.SetMaxTokens(tokens)
	return r
}

func seeded(seed uint64, temperature float64, r Request) Request {
	r.Seed, r.Temperature = &seed, &temperature
	return r
}

// forcing makes any model write the tokens, which must differ: the bias ranks them, and the penalty
// retires each as it is written.
func forcing(tokens []int32) Request {
	r := exactly(len(tokens), []int32{0})
	r.IgnoreEOS, r.PresencePenalty, r.LogitBias = false, 1e6, map[int32]float64{}
	for i, token := range tokens {
		r.LogitBias[token] = float64(100 * (len(tokens) - i))
	}
	return r
}

func encode(t *testing.T, e *Engine, text string) []int32 {
	t.Helper()
	ids, err := e.Encode(text, false)
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

func submit(tb testing.TB, e *Engine, r Request) *Stream {
	tb.Helper()
	stream, err := e.Submit(tb.Context(), r)
	if err != nil {
		tb.Fatal(err)
	}
	return stream
}

func wait(tb testing.TB, stream *Stream) Result {
	tb.Helper()
	result, err := stream.Wait()
	if err != nil {
		tb.Fatal(err)
	}
	return result
}

func complete(tb testing.TB, e *Engine, r Request) Result {
	tb.Helper()
	return wait(tb, submit(tb, e, r))
}

// together submits all of the requests before it waits for any.
func together(t *testing.T, e *Engine, requests ...Request) []Result {
	t.Helper()
	var streams []*Stream
	for _, r := range requests {
		streams = append(streams, submit(t, e, r))
	}
	var results []Result
	for _, stream := range streams {
		results = append(results, wait(t, stream))
	}
	return results
}

// eventually waits for the loop to get somewhere. Its limit only turns a hang into a failure.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(100 * time.Microsecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("never saw that %s", what)
		}
	}
}

// wantError takes options as the commands spell them.
func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(invalid.AsFlags(err.Error()), part) {
			t.Errorf("got error %v, want one that says %q", err, part)
		}
	}
}
