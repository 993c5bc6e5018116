package sched

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// These tests have the sizes of gpt-oss-120b on one 80 GB GPU: one group with a window of 128, one without,
// and a cache for two sequences of 131,072 tokens.

const (
	plannedWindowPool = 0
	endlessWindowPool = 100_000
)

func gptOSS(capacity Capacity, windowBlocks int) *Scheduler {
	config := op.Config{Slots: 2048, MaxTokens: 8192, MaxSeqLen: 131072, BlockSize: 32}
	groups := []op.StateGroup{{Window: 128}, {}}
	for _, group := range groups {
		config.Blocks = append(config.Blocks, kv.PoolSize(config, group, 2*config.MaxSeqLen))
	}
	if windowBlocks != plannedWindowPool {
		config.Blocks[0] = windowBlocks
	}
	return New(Policy{Capacity: capacity}, config, kv.New(config, groups, true))
}

// chats is a number of conversations that run at once, with the typical lengths of their parts in tokens.
type chats struct{ count, turns, system, first, reasoning, reply, later int }

// run returns the tokens that the conversations prefill and the steps that they take. As in a reasoning
// model's chat template, each turn's prompt has the replies so far but not the reasoning.
func (c chats) run(t *testing.T, s *Scheduler) (prefilled, steps int) {
	random := rand.New(rand.NewPCG(1, 0))
	about := func(length int) int { return length*3/4 + random.IntN(length/2+1) }
	text := func(length int) []int32 { return slices.Repeat([]int32{random.Int32()}, about(length)) }
	type turn struct {
		spec   Spec
		number int
	}
	arrivals := map[int][]turn{} // by step
	send := func(number int, prompt []int32) {
		at := steps + 1 + random.IntN(500)
		spec := Spec{Prompt: prompt, OutputLimit: about(c.reasoning + c.reply), Samplings: make([]op.Sampling, 1)}
		arrivals[at] = append(arrivals[at], turn{spec, number})
	}
	system := text(c.system)
	for range c.count {
		send(1, slices.Concat(system, text(c.first)))
	}
	var batch Batch
	for open := c.count; open > 0; steps++ {
		if steps > 100_000 {
			t.Fatalf("%d conversations never ended", open)
		}
		for _, turn := range arrivals[steps] {
			r := s.NewRequest(turn.spec)
			r.Owner = turn
			s.Add(r)
		}
		s.Next(&batch, 0)
		for i, row := range batch.Step.Rows {
			if i >= batch.DecodeRows {
				prefilled += int(row.Count)
			}
			if q := batch.Sequences[i]; row.Sample {
				q.Commit()
				q.Append(-1)
				switch turn := q.Request.Owner.(turn); {
				case len(q.Output()) < turn.spec.OutputLimit:
				case turn.number == c.turns:
					open--
				default:
					send(turn.number+1, slices.Concat(turn.spec.Prompt, text(c.reply), text(c.later)))
				}
			}
		}
	}
	return prefilled, steps
}

func TestTheWindowPoolCostsChatsNeitherReuseNorSteps(t *testing.T) {
	for name, c := range map[string]chats{
		"a hundred short chats":  {count: 100, turns: 4, first: 200, reasoning: 500, reply: 200, later: 100},
		"a shared system prompt": {count: 100, turns: 2, system: 3000, first: 300, reasoning: 200, reply: 50, later: 50},
		"agents":                 {count: 8, turns: 10, system: 4000, first: 5000, reasoning: 300, reply: 100, later: 1500},
		"two long documents":     {count: 2, turns: 4, first: 100_000, reasoning: 1000, reply: 200, later: 1000},
	} {
		for _, capacity := range []Capacity{NoEvict, MaxUtilization} {
			prefilled, steps := c.run(t, gptOSS(capacity, plannedWindowPool))
			leastPrefilled, leastSteps := c.run(t, gptOSS(capacity, endlessWindowPool))
			if prefilled > leastPrefilled*105/100 || steps > leastSteps*105/100 {
				t.Errorf("%s under %s: %d tokens prefilled in %d steps, and with an endless window pool %d in %d",
					name, capacity, prefilled, steps, leastPrefilled, leastSteps)
			}
		}
	}
}

func TestTheSequencesOfARequestReserveOneChunkBetweenThem(t *testing.T) {
	const sequences, promptLen, maxTokens = 64, 100_000, 2000
	s := gptOSS(NoEvict, plannedWindowPool)
	if !s.Fits(promptLen, maxTokens, sequences) {
		t.Fatal("the request is refused, though the paged pool has room for it")
	}
	s.Add(s.NewRequest(Spec{Prompt: make([]int32, promptLen), OutputLimit: maxTokens, Samplings: make([]op.Sampling, sequences)}))
	var batch Batch
	for step := range promptLen / 8192 {
		if s.Next(&batch, 0); len(batch.Step.Rows) != 1 || batch.Step.Rows[0].Count != 8192 {
			t.Fatalf("step %d has the rows %+v, want one full chunk", step, batch.Step.Rows)
		}
	}
}

// The abandoned chunk's blocks stay with its sequence, while the next step gives tokens to the other one too.
func TestAReservationCoversAnAbandonedChunk(t *testing.T) {
	s := scriptWith(t, "window=2 tokens=256")
	s.add(t, "preempted prompt=1 max=1000 n=2")
	for i, outputLen := range []int{800, 300} {
		for range outputLen {
			s.last.Sequences[i].Append(0)
		}
	}
	var batch Batch
	s.Next(&batch, 0)
	s.Abandon(&batch)
	if got, want := s.run(1, false), "preempted[0:192] preempted'[0:64]\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
