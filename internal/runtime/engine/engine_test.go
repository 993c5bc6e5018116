package engine

import (
	"cmp"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/sched"
)

func TestOpenNamesTheCauseInOneLine(t *testing.T) {
	config, weights := readLlama(t, "config.json"), readLlama(t, "model.safetensors")
	for _, c := range []struct {
		says    string
		files   map[string]string
		options Options
	}{
		{says: "model.safetensors", files: map[string]string{"model.safetensors": ""}},
		{says: "model.safetensors", files: map[string]string{"model.safetensors": weights[:len(weights)-1]}},
		{says: "layers.2", files: map[string]string{"config.json": strings.Replace(config, `"num_hidden_layers": 2`, `"num_hidden_layers": 3`, 1)}},
		{says: "shape", files: map[string]string{"config.json": strings.Replace(config, `"vocab_size": 320`, `"vocab_size": 321`, 1)}},
		{says: "alpaca", files: map[string]string{"config.json": strings.NewReplacer("llama", "alpaca", "Llama", "Alpaca").Replace(config)}},
		{says: "WordPiece", files: map[string]string{"tokenizer.json": `{"model": {"type": "WordPiece"}}`}},
		{says: `unknown --device "tpu": choose from auto, cpu, cuda`, options: Options{Device: "tpu"}},
		{says: `unknown --dtype "fp8"`, options: Options{DType: "fp8"}},
		{says: `unknown --quantization "int3"`, options: Options{Quantization: "int3"}},
		{says: `unknown --kv-cache-dtype "int8"`, options: Options{KVCacheDType: "int8"}},
		{says: `"fastest"`, options: Options{Policy: sched.Policy{Capacity: "fastest"}}},
		{says: "--max-batch-size is -1", options: Options{MaxBatchSize: -1}},
		{says: "--kv-cache-fraction is NaN", options: Options{KVCache: KVCacheOptions{Fraction: math.NaN()}}},
		{says: "--tokens-per-block is 48", options: Options{KVCache: KVCacheOptions{TokensPerBlock: 48}}},
		{says: "reuse, which is off", options: Options{KVCache: KVCacheOptions{HostBytes: 1, NoReuse: true}}},
		{says: "--max-seq-len is 4097, and the model's context is only 4096", options: Options{MaxSeqLen: 4097}},
		{says: "--max-seq-len is 1024, and the KV cache holds only 256", options: Options{MaxSeqLen: 1024, KVCache: KVCacheOptions{Tokens: 256}}},
		{says: "the model is too large", options: Options{KVCache: KVCacheOptions{MemoryLimit: 1 << 20}}},
	} {
		c.options.Device = cmp.Or(c.options.Device, "cpu")
		_, err := Open(t.Context(), editedLlama(t, c.files), c.options)
		if wantError(t, err, c.says); err != nil && strings.Contains(err.Error(), "\n") {
			t.Errorf("%q is more than a line", err)
		}
	}
}

func TestSmallCacheLowersTheContextOpenly(t *testing.T) {
	var log strings.Builder
	e := open(t, llama, Options{
		KVCache: KVCacheOptions{Tokens: 256},
		Log:     slog.New(slog.NewTextHandler(&log, nil)),
		Progress: func(string, int64, int64) {
			if !strings.Contains(log.String(), "KV cache for 256 tokens") {
				t.Error("weights are loading, and no plan was logged")
			}
		},
	})
	if !strings.Contains(log.String(), "lowered from 4096 to 256") {
		t.Errorf("the log is %q", &log)
	}
	_, err := e.Submit(t.Context(), exactly(4, randomPrompt(1, 400)))
	wantError(t, err, "400", "256")
	if got := complete(t, e, exactly(1000, randomPrompt(1, 8))).Outputs[0]; len(got.Tokens) != 248 {
		t.Errorf("got %d tokens", len(got.Tokens))
	}
}

// BenchmarkFirstToken times in turn a short prompt, and a long one of which all but as much is cached.
func BenchmarkFirstToken(b *testing.B) {
	const fresh, cached = 64, 2000
	e := open(b, "../../../bench/shapes/llama-3.2-1b.json", Options{Device: "auto"})
	seed, prefix := uint64(0), randomPrompt(0, cached)
	after := func(prefix []int32) float64 {
		seed++
		start := time.Now()
		complete(b, e, exactly(1, slices.Concat(prefix, randomPrompt(seed, fresh))))
		return time.Since(start).Seconds()
	}
	var ratios []float64
	for after(prefix); b.Loop(); {
		ratios = append(ratios, after(prefix)/after(nil))
	}
	reportMedian(b, ratios, "times")
}
