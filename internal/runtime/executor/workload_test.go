package executor

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// generator draws a simulation's settings and requests. All sizes are tiny, so that limits are often reached.
type generator struct{ *rand.Rand }

func (d generator) between(low, high int) int { return low + d.IntN(high-low+1) }
func (d generator) oneIn(n int) bool          { return d.IntN(n) == 0 }

func pick[T any](d generator, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d generator) tokens(count, vocab int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = d.Int32N(int32(vocab))
	}
	return tokens
}

// duration returns a random time of up to that many steps. It has nanosecond resolution, so that events rarely
// coincide and the order of goroutines does not decide a run.
func (d generator) duration(steps int) time.Duration {
	return time.Duration(1 + d.Int64N(int64(steps)*int64(stepTime)))
}

var recurrentGroup = op.StateGroup{Recurrent: op.RecurrentShape{Matrices: 1}}

func (d generator) config() Config {
	c := Config{
		Runner: op.Config{Slots: d.between(1, 10), MaxTokens: pick(d, 1, 3, 8, 17, 64), MaxSeqLen: d.between(24, 64), BlockSize: pick(d, 2, 4, 8)},
		Vocab:  d.between(3, 9),
		Policy: sched.Policy{
			Batching: pick(d, "", sched.Fused, sched.Fused, sched.Separate, sched.Static),
			Capacity: pick(d, "", sched.NoEvict, sched.MaxUtilization, sched.MaxUtilization, sched.MaxUtilization, sched.StaticBatch),
			Chunking: pick(d, sched.ShortPassLong, sched.FirstComeFirstServed, sched.EqualProgress),
		},
		NoReuse:  d.oneIn(5),
		MaxQueue: pick(d, 0, 0, 0, 4),
		Depth:    pick(d, 0, 0, 1),
	}
	if d.oneIn(6) { // a CPU's policy, with a context long enough for some clients to be heavy
		c.Runner.MaxSeqLen, c.Policy.Batching, c.Policy.Ridge = 260, sched.Fused, pick(d, 1, 2, 8)
	}
	c.Speculation = Speculation{Lookup: d.oneIn(3), MaxDraftLen: pick(d, 0, 1, 5), Ridge: pick(d, 4, 100, 100)}
	for range pick(d, 1, 1, 2, 3) {
		group := op.StateGroup{Window: pick(d, 0, 0, d.between(1, 20))}
		oneSequence := kv.BlocksFor(c.Runner, group, 1, c.Runner.MaxSeqLen)
		if d.oneIn(4) {
			c.Groups = append(c.Groups, recurrentGroup)
			c.Runner.Blocks = append(c.Runner.Blocks, pick(d, 1, 2, 3, 5, 9, 9, 16, 30))
			c.Runner.HostBlocks = append(c.Runner.HostBlocks, pick(d, 0, 2, 20))
			continue
		}
		c.Groups = append(c.Groups, group)
		c.Runner.Blocks = append(c.Runner.Blocks, oneSequence*pick(d, 3, 4, 4, 5, 8, 16)/4+1)
		c.Runner.HostBlocks = append(c.Runner.HostBlocks, pick(d, 0, 2, 4*oneSequence))
	}
	return c
}

// request starts its prompt with part of one of the texts, so that prefixes recur.
func (d generator) request(c *Config, texts [][]int32) Request {
	text := pick(d, texts...)
	prompt := slices.Concat(text[:d.between(1, len(text))], d.tokens(pick(d, 0, 0, 1, 5), c.Vocab))
	r := Request{
		Prompt: prompt[:min(len(prompt), c.Runner.MaxSeqLen)],
		Settings: Settings{
			MaxTokens: pick(d, 0, 1, 2, d.between(1, 12), d.between(1, 30), generation.NoLimit, generation.NoLimit),
			N:         min(pick(d, 0, 1, 1, 1, 2, 3), c.Runner.Slots),
			Sampling:  Sampling{Temperature: new(pick(d, 0.0, 1)), Seed: new(d.Uint64()), FrequencyPenalty: pick(d, 0, 0.5)},
			Report: Report{
				LogProbs: d.oneIn(2), Logits: d.oneIn(8), PromptLogProbs: d.oneIn(6), PromptLogits: d.oneIn(12), TopLogProbs: pick(d, 0, 0, 2),
			},
			Scheduling: Scheduling{Priority: pick(d, 0, 0, 0, -1, 7), CacheSalt: pick(d, "", "", "", "tenant")},
		},
	}
	r.SetMaxTokens(r.MaxTokens)
	if c.Policy.Ridge > 0 {
		r.MaxTokens, r.N = min(r.MaxTokens, 12), pick(d, r.N, r.N, r.N, c.Runner.Slots)
		r.Prompt = head(r.Prompt, pick(d, 2, len(r.Prompt)))
	}
	if d.oneIn(3) {
		r.StopTokenIDs, r.MinTokens = d.tokens(1, c.Vocab), min(pick(d, 0, 4), r.MaxTokens)
	}
	if d.oneIn(4) {
		r.StopWordIDs = [][]int32{d.tokens(2, c.Vocab)}
	}
	if d.oneIn(4) {
		r.Retention = []generation.Retention{{Start: d.IntN(8), End: pick(d, 0, 12), Priority: pick(d, 0, 31, 90), Duration: generation.Duration(pick(d, 0, d.duration(20)))}}
	}
	if d.oneIn(5) && c.Runner.Slots > 1 && r.MaxTokens > 0 {
		r.Beam = Beam{Width: d.between(2, min(5, c.Runner.Slots)), LengthPenalty: pick(d, 0.0, 1), EarlyStopping: generation.EarlyStopping(d.IntN(3)), DiversityRate: pick(d, 0, 0.3)}
		r.N, r.FrequencyPenalty, r.MinTokens = min(r.N, r.Width), 0, 0
	} else if d.oneIn(4) {
		r.Guide, r.PromptLogits = hashGuide{d.Uint64(), c.Vocab, pick(d, 0, d.duration(1), d.duration(8))}, false // a complete guide ends its sequence without noticing NaN logits, which never compare equal
	}
	r.MaxDraftLen = pick(d, 0, 0, 0, 2)
	return r
}
