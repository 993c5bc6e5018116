package grammar

import (
	"math/bits"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/text/tokenizer"
)

func benchTokenizer(b *testing.B) *tokenizer.Tokenizer {
	dir := os.Getenv("ALOFT_BENCH_TOKENIZER")
	if dir == "" {
		b.Skip("set ALOFT_BENCH_TOKENIZER to a folder with a tokenizer.json")
	}
	t, err := tokenizer.Load(dir, tokenizer.Model{})
	if err != nil {
		b.Fatal(err)
	}
	return t
}

func BenchmarkNewCompiler(b *testing.B) {
	t := benchTokenizer(b)
	for b.Loop() {
		NewCompiler(t, t.Size(), Options{})
	}
}

type benchDocument struct {
	spec   Spec
	tokens []int32
}

// benchDocuments returns a document for each sample: random tokens, and often a lone closing one.
func benchDocuments(b *testing.B, c *Compiler, end int32) (documents []benchDocument) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, sample := range samples(b) {
		d := benchDocument{spec: JSONSchema(sample.schema)}
		g, err := c.Compile(ctx, d.spec)
		if err != nil {
			b.Fatal(err)
		}
		for s := g.Start([]int32{end}); !s.MustEnd() && len(d.tokens) < 100; {
			var allowed, closing []int32
			for i, word := range plainMask(b, s) {
				for ; word != 0; word &= word - 1 {
					token := int32(32*i + bits.TrailingZeros32(word))
					if allowed = append(allowed, token); strings.ContainsAny(c.vocabulary.spelling(token), `"]},`) {
						closing = append(closing, token)
					}
				}
			}
			if len(closing) > 0 && random.IntN(4) == 0 {
				allowed = closing
			}
			d.tokens = append(d.tokens, allowed[random.IntN(len(allowed))])
			s, _ = s.next(d.tokens[len(d.tokens)-1])
		}
		documents = append(documents, d)
	}
	return documents
}

// BenchmarkSamples times compiling, and a token's Mask and Next, with an empty cache for each
// schema and with a full one.
func BenchmarkSamples(b *testing.B) {
	t := benchTokenizer(b)
	c, end := NewCompiler(t, t.Size(), Options{}), int32(t.Size()-1)
	documents := benchDocuments(b, c, end)
	for _, name := range all("warm", "cold") {
		b.Run(name, func(b *testing.B) {
			var compiles, steps []time.Duration
			for b.Loop() {
				for _, d := range documents {
					if name == "cold" {
						c.cache.clear()
					}
					began := time.Now()
					g, _ := c.Compile(ctx, d.spec)
					compiles = append(compiles, time.Since(began))
					s := g.Start([]int32{end})
					for _, token := range d.tokens {
						began = time.Now()
						plainMask(b, s)
						s, _ = s.next(token)
						steps = append(steps, time.Since(began))
					}
				}
			}
			for what, times := range map[string][]time.Duration{"compile": compiles, "token": steps} {
				slices.Sort(times)
				for name, share := range map[string]float64{"p50": 0.5, "p90": 0.9, "p99": 0.99} {
					b.ReportMetric(times[int(share*float64(len(times)))].Seconds()*1e6, "µs/"+what+"-"+name)
				}
			}
			b.ReportMetric(float64(c.cache.bytes)/1e6, "MB-cached")
		})
	}
}
