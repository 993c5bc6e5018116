package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"
)

const (
	smolLM       = "HuggingFaceTB/SmolLM2-135M-Instruct"
	largerSmolLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
)

const editing = `Correct the spelling mistakes in this text. Write the whole text again, and change nothing else.

The harbour opens at six in the morning, when the first fishing boats return from the bay. The crews unload their catch on the
northern pier, and the buyers from the city wait with their vans. By noon the market is over and the pier is washed clean. In the
afternoon the ferry leaves for the ilands, carrying mail, groceries and a few tourists. The crossing takes two hours in good
wether and twice as long in a storm. When the sun sets, the keeper of the lighthouse climbs the stairs and checks the lamp. He has
done this every evening for thirty years, and he has never missed a single nite.`

func openReal(b testing.TB, model string, s Speculation) *Engine {
	if os.Getenv("ALOFT_TEST_MODELS") == "" {
		b.Skip("set ALOFT_TEST_MODELS to download " + model)
	}
	return open(b, model, Options{Device: "auto", KVCache: KVCacheOptions{Tokens: 8192}, Speculation: s})
}

// openForGuides lets a model's shape, with random weights, borrow a tokenizer.
func openForGuides(b *testing.B) *Engine {
	model := os.Getenv("ALOFT_BENCH_MODEL")
	if model == "" {
		return openReal(b, smolLM, Speculation{})
	}
	return open(b, model, Options{
		Device: "auto", Tokenizer: os.Getenv("ALOFT_BENCH_TOKENIZER"), MaxBatchSize: 64, MaxSeqLen: 256, KVCache: KVCacheOptions{Tokens: 16384},
	})
}

func asking(b testing.TB, e *Engine, question string, tokens int) Request {
	r, err := e.PromptRequest(b.Context(), question, false)
	if err != nil {
		b.Fatal(err)
	}
	r.MaxTokens = tokens
	return r
}

// timePerToken leaves out the prompt.
func timePerToken(r Result) time.Duration {
	return r.Stats.LastToken.Sub(r.Stats.FirstToken) / time.Duration(r.Stats.GeneratedTokens-len(r.Outputs))
}

// reportMedian takes the ratios of runs that came in pairs, so that a drift of the machine cancels.
func reportMedian(b *testing.B, ratios []float64, unit string) {
	slices.Sort(ratios)
	b.ReportMetric((ratios[len(ratios)/2]+ratios[(len(ratios)-1)/2])/2, unit)
}

// BenchmarkLookup compares one greedy request with and without --draft-lookup. The goals are a
// speed-up of 1.8 in editing and of no less than 0.97 in writing.
func BenchmarkLookup(b *testing.B) { compareSpeculation(b, smolLM, Speculation{Lookup: true}) }

func BenchmarkDraftModel(b *testing.B) {
	compareSpeculation(b, largerSmolLM, Speculation{Model: smolLM})
}

func compareSpeculation(b *testing.B, model string, s Speculation) {
	plain, drafting := openReal(b, model, Speculation{}), openReal(b, model, s)
	for _, c := range []struct{ name, question string }{
		{"editing", editing},
		{"story", "Write a short story about a girl who finds a map in her grandfather's attic."},
		{"essay", "Explain why the seasons change, and how that affects farming."},
	} {
		b.Run(c.name, func(b *testing.B) {
			r := asking(b, plain, c.question, 160)
			var speedUps []float64
			var with Result
			for b.Loop() {
				without := complete(b, plain, r)
				if with = complete(b, drafting, r); plain.Info.Device == "cpu" && with.Outputs[0].Text != without.Outputs[0].Text {
					b.Fatalf("got %q, and without drafts %q", with.Outputs[0].Text, without.Outputs[0].Text)
				}
				speedUps = append(speedUps, float64(timePerToken(without))/float64(timePerToken(with)))
			}
			reportMedian(b, speedUps, "speed-up")
			b.ReportMetric(float64(with.Stats.GeneratedTokens), "tokens")
			b.ReportMetric(float64(with.Stats.DraftTokens), "drafts")
			b.ReportMetric(float64(with.Stats.AcceptedDraftTokens), "accepted")
		})
	}
}

// BenchmarkGuide compares sampling with and without a JSON schema whose masks are warm. The goal is a
// relative throughput of 0.95.
func BenchmarkGuide(b *testing.B) {
	const schema = `{"type": "array", "minItems": 20, "items": {"type": "object", "required": ["name", "length_km"],
		"properties": {"name": {"type": "string", "maxLength": 30}, "length_km": {"type": "integer"}}, "additionalProperties": false}}`
	e := openForGuides(b)
	for _, batch := range []int{1, 16, 64} {
		b.Run(fmt.Sprint("batch=", batch), func(b *testing.B) {
			free := seeded(1, 1, asking(b, e, "List twenty rivers and their lengths, in JSON.", 24))
			free.N, free.MinTokens = batch, free.MaxTokens
			held := free
			held.JSONSchema = schema
			complete(b, e, held)
			var ratios []float64
			for b.Loop() {
				ratios = append(ratios, float64(timePerToken(complete(b, e, free)))/float64(timePerToken(complete(b, e, held))))
			}
			reportMedian(b, ratios, "relative-throughput")
		})
	}
}

// BenchmarkBystander times 16 tokens beside requests of 8 sequences with a costly guide, over the same
// beside as many without a guide. The goal is at most 1.5.
func BenchmarkBystander(b *testing.B) {
	e := openForGuides(b)
	for _, c := range []struct {
		name    string
		guiding Guiding
	}{
		{"many-states", Guiding{Regex: `[a-z ]*[aeiou][a-z ]{24}\x01`}},
		{"many-readings", Guiding{EBNF: `root ::= ([a-z ]{1,9} root? [a-z ]{2,8})+ "\x01"`}},
	} {
		for _, neighbours := range []int{1, 10} {
			beside := func(guiding Guiding) time.Duration {
				ctx, cancel := context.WithCancel(b.Context())
				defer eventuallyIdle(e)
				defer cancel()
				for range neighbours {
					r := seeded(rand.Uint64(), 1, asking(b, e, "Tell me about the sea.", 100))
					r.N, r.MinTokens, r.Guiding = 8, 100, guiding
					if _, err := e.Submit(ctx, r); err != nil {
						b.Fatal(err)
					}
				}
				complete(b, e, exactly(4, randomPrompt(1, 9))) // until the neighbours are under way
				stats := complete(b, e, exactly(16, randomPrompt(2, 9))).Stats
				return stats.Finished.Sub(stats.Arrived)
			}
			b.Run(fmt.Sprintf("%s/neighbours=%d", c.name, neighbours), func(b *testing.B) {
				var ratios []float64
				for b.Loop() {
					ratios = append(ratios, float64(beside(c.guiding))/float64(beside(Guiding{})))
				}
				reportMedian(b, ratios, "slowdown")
			})
		}
	}
}

func eventuallyIdle(e *Engine) {
	for len(e.Requests()) > 0 || e.Stalled() > 0 {
		time.Sleep(time.Millisecond)
	}
}
