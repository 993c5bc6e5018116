package engine

import (
	"encoding/json"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/build"
)

// The checkpoint was trained for 32 positions, and LongRoPE takes it to 2,048. The answer is for 40.
func TestMaxSeqLenStretchesRope(t *testing.T) {
	var answer struct {
		Config json.RawMessage
		Tokens []int32
		Logits []byte
	}
	dir := t.TempDir()
	if err := json.Unmarshal(readFile(t, "../../model/testdata", "phi3.longrope-long.json"), &answer); err != nil {
		t.Fatal(err)
	}
	if err := os.CopyFS(dir, os.DirFS("../../../testdata/models/phi3")); err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "config.json"), answer.Config)
	want := make([]float32, len(answer.Logits)/op.F32.Size())
	op.F32.Decode(want, answer.Logits)
	want = want[len(want)-len(want)/len(answer.Tokens):]

	request := exactly(1, answer.Tokens)
	request.Logits = true
	chunked := Options{DType: "float32", MaxNumTokens: 7, KVCache: KVCacheOptions{TokensPerBlock: 16}}
	long := chunked
	long.MaxSeqLen = 2048
	for name, e := range map[string]*Engine{"folder": open(t, dir, long), "engine": open(t, built(t, dir, build.Options{Options: long}), chunked)} {
		complete(t, e, exactly(1, answer.Tokens[:20])) // short, and its blocks must serve a long one
		got := complete(t, e, request)
		if e.Info.MaxSeqLen != 2048 || got.Stats.ReusedTokens == 0 {
			t.Errorf("%s: a context of %d, and %d tokens reused", name, e.Info.MaxSeqLen, got.Stats.ReusedTokens)
		}
		for token, want := range want {
			if got := got.Outputs[0].Logits[0][token]; !(math.Abs(float64(got-want)) <= 1e-4) {
				t.Fatalf("%s: token %d has the logit %v, and in transformers %v", name, token, got, want)
			}
		}
	}

	var log strings.Builder
	e := open(t, dir, Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
	if e.Info.MaxSeqLen != 32 || !strings.Contains(log.String(), "Options.MaxSeqLen takes up to 2048") {
		t.Errorf("by default, a context of %d and the log\n%s", e.Info.MaxSeqLen, &log)
	}
	_, err := Open(t.Context(), dir, Options{MaxSeqLen: 2049})
	wantError(t, err, "context is only 2048")
}
