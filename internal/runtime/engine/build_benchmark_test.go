package engine

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/aloft/aloft/internal/runtime/build"
)

func benchmarkModel() string { return cmp.Or(os.Getenv("ALOFT_BENCH_MODEL"), llama) }

func must(b *testing.B, err error) {
	if err != nil {
		b.Fatal(err)
	}
}

func BenchmarkBuild(b *testing.B) {
	writing := func(write func(dir string)) func(*testing.B) {
		return func(b *testing.B) {
			dir := filepath.Join(b.TempDir(), "out")
			for b.Loop() {
				write(dir)
				b.StopTimer()
				must(b, os.RemoveAll(dir))
				b.StartTimer()
			}
		}
	}
	b.Run("copy", writing(func(dir string) {
		shards, _ := filepath.Glob(filepath.Join(benchmarkModel(), "*.safetensors"))
		must(b, os.Mkdir(dir, 0o700))
		for _, shard := range shards {
			from, openErr := os.Open(shard)
			to, createErr := os.Create(filepath.Join(dir, filepath.Base(shard)))
			_, err := io.Copy(to, from)
			must(b, cmp.Or(openErr, createErr, err, from.Close(), to.Close()))
		}
	}))
	b.Run("engine", writing(func(dir string) {
		_, err := build.Build(b.Context(), benchmarkModel(), dir, build.Options{})
		must(b, err)
	}))
}

func BenchmarkOpen(b *testing.B) {
	for _, quantization := range []string{"none", "int4"} {
		o, dir := Options{Quantization: quantization, MaxSeqLen: 256}, filepath.Join(b.TempDir(), "engine")
		_, err := build.Build(b.Context(), benchmarkModel(), dir, build.Options{Options: o})
		must(b, err)
		for _, model := range [][2]string{{"folder", benchmarkModel()}, {"engine", dir}} {
			b.Run(quantization+"/"+model[0], func(b *testing.B) {
				for b.Loop() {
					e, err := Open(b.Context(), model[1], o)
					must(b, err)
					must(b, e.Close())
				}
			})
		}
	}
}
