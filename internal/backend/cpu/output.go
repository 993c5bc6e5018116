package cpu

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
)

// logitRows is how many rows of logits exist at once.
const logitRows = 64

type output struct {
	m        *machine
	in       *value
	matmul   *matmul
	logits   value
	samplers []sample.Sampler // one for each worker
	task     task
	first    int // of the scored tokens, in logits
}

func (m *machine) newOutput(o *op.Output) *output {
	n := &output{m: m, in: m.values[o.In], logits: value{width: m.vocab}, samplers: make([]sample.Sampler, len(m.workers))}
	n.task = n.score
	n.matmul = m.newMatmul(m.weight(o.Weight), false, func(out, sums, _ []float32) {
		m.softCap(sums, o.SoftCap)
		copy(out, sums)
	})
	reserve(&m.scratchMemory, &n.logits.numbers, min(logitRows, m.pass.capacity)*m.vocab)
	return n
}

func (*output) name() string { return "output" }

func (o *output) run() {
	scored := len(o.m.pass.scored)
	size := evenCut(scored, logitRows)
	for o.first = 0; o.first < scored && !o.m.abandoned.Load(); o.first += size {
		rows := min(size, scored-o.first)
		o.matmul.run(o.logits, o.in.from(o.first), rows)
		o.m.masks.await()
		o.m.pool.run(o.task, rows, oneByOne)
	}
}

func (o *output) cost() (bytes, flops int) { return o.matmul.cost(len(o.m.pass.scored)) }

func (o *output) score(worker, from, to int) {
	p := &o.m.pass
	for row := from; row < to; row++ {
		at, score := p.tokens[p.scored[o.first+row]], &p.scores[o.first+row]
		s := &o.m.slots[at.slot]
		history, next := s.tokens[:at.position+1], int32(op.NoToken)
		if !at.choose {
			next = s.tokens[len(history)]
		}
		o.samplers[worker].Score(o.logits.row(row), history, s.promptLen, &s.sampling, o.m.masks.of(p.firstScore+o.first+row), next, score)
		if at.store {
			s.tokens[len(history)] = max(score.Token, 0)
		}
	}
}

// stepMasks holds the masks of the running step, which may arrive after it has started.
type stepMasks struct {
	arrivals chan []op.Mask
	due      bool
	masks    []op.Mask // nil without any
}

func (s *stepMasks) expect(step *op.Step) { s.due, s.masks = step.Masked, nil }

func (s *stepMasks) await() {
	if s.due {
		s.due, s.masks = false, <-s.arrivals
	}
}

func (s *stepMasks) of(score int) op.Mask {
	if s.masks == nil {
		return nil
	}
	return s.masks[score]
}
