package optest

import (
	"cmp"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// mixer is the shape of a recurrent layer. One whose heads have a single value is a selective scan.
type mixer struct {
	delta                  bool // the gated delta rule, and not Mamba-2
	keyHeads, heads        int
	keyDim, valueDim, taps int
}

func (m mixer) convWidth() int { return 2*m.keyHeads*m.keyDim + m.heads*m.valueDim }

// mix records a layer whose input has q, k and v, then a gate, then the columns of Step and Beta.
func (r *recorder) mix(x *op.Value, m mixer, layer int) *op.Value {
	keys, values := m.keyHeads*m.keyDim, m.heads*m.valueDim
	if layer == 0 {
		r.model.Groups = append(r.model.Groups, op.StateGroup{Recurrent: op.RecurrentShape{Conv: (m.taps - 1) * m.convWidth(), Matrices: m.keyDim * values}})
	}
	state := op.State{Group: len(r.model.Groups) - 1, Layer: layer}
	r.model.Groups[state.Group].Layers++

	conv := &op.Conv{
		Out: &op.Value{Width: m.convWidth()}, In: x.Columns(0, m.convWidth()), State: state,
		Kernel: r.tensor(op.BF16, r.normal(1, m.taps*m.convWidth(), 0, 0.6)),
	}
	// Some heads forget within a token, and some remember across many chunks.
	rates := r.normal(1, m.heads, -3, 1)
	if m.valueDim == 1 {
		rates = r.normal(1, m.keyDim*m.heads, -3, 2)
	}
	rates[0][0], rates[0][m.heads-1] = -6, 3
	for i, log := range rates[0] {
		rates[0][i] = float32(math.Exp(float64(log)))
	}
	o := &op.Recurrence{
		Out: &op.Value{Width: values}, Q: conv.Out.Columns(0, keys), K: conv.Out.Columns(keys, keys), V: conv.Out.Columns(2*keys, values),
		Step: x.Columns(m.convWidth()+values, m.heads), State: state, KeyHeads: m.keyHeads,
		StepBias: r.bias(op.BF16, m.heads), Rate: r.tensor(op.F32, rates),
	}
	norm := &op.GatedNorm{Out: new(*o.Out), In: o.Out, Gate: x.Columns(m.convWidth(), values), Gain: r.gain(op.BF16, values), GroupSize: m.valueDim, Epsilon: 1e-5}
	if m.delta {
		o.Beta = x.Columns(m.convWidth()+values+m.heads, m.heads)
	} else {
		conv.Bias, o.Skip = r.bias(op.F32, m.convWidth()), r.tensor(op.BF16, r.normal(1, m.heads, 0, 8))
		norm.GateFirst, norm.GroupSize = true, values/m.keyHeads
	}
	r.record(conv)
	r.record(o)
	r.record(norm)
	return norm.Out
}

func (m mixer) inputWidth() int { return (m.convWidth() + m.heads*(m.valueDim+2) + 7) / 8 * 8 }

// record adds two layers, so that each must keep to its own state.
func (m mixer) record(tr *trial) {
	tr.slack = 16
	input := func() *op.Value { return tr.lookUp(tr.embeddings(m.heads*m.valueDim, m.inputWidth())) }
	tr.expose(tr.add(tr.mix(input(), m, 0), tr.mix(input(), m, 1)))
}

func recurrentCases(options Options) []testCase {
	type spec struct {
		name string
		mixer
		length int
	}
	specs := []spec{
		{"delta_rule", mixer{true, 2, 4, 32, 32, 4}, 300},
		{"delta_rule_odd_sizes", mixer{true, 1, 3, 24, 72, 2}, 100},
		{"mamba2", mixer{false, 2, 6, 32, 16, 4}, 300},
		{"mamba2_odd_sizes", mixer{false, 1, 5, 40, 8, 3}, 100},
		{"selective_scan", mixer{false, 1, 328, 16, 1, 4}, 150},
		{"selective_scan_odd_sizes", mixer{false, 1, 24, 40, 1, 2}, 100},
	}
	if options.Large {
		specs = append(specs,
			spec{"large_delta_rule", mixer{true, 2, 4, 128, 128, 4}, 2100}, spec{"large_mamba2", mixer{false, 1, 8, 128, 64, 4}, 2100},
			spec{"large_mamba2_state_256", mixer{false, 1, 4, 256, 64, 4}, 200})
	}
	var cases []testCase
	for _, s := range specs {
		cases = append(cases, testCase{"recurrent/" + s.name, func(tr *trial) {
			s.record(tr)
			tr.everyUseOfState(s.length)
		}})
	}
	for _, s := range []spec{specs[0], specs[2]} {
		cases = append(cases, testCase{"recurrent/deterministic_" + s.name, s.buildDeterministic})
	}
	return cases
}

// everyUseOfState runs recurrent layers in place, from a snapshot, after a fork, and after an offload.
func (s *script) everyUseOfState(length int) {
	s.litter(5, s.randomTokens(3))
	long := s.start(length)
	long.run(length)
	s.submit("the whole prompt")
	s.decode(2, long)

	chunked := s.start(200)
	for _, count := range []int{1, 1, 2, 16, 17, 31, 32, 33, 1, 65} {
		chunked.run(count)
		s.submit("chunk of %d from position %d", count, int(chunked.computed)-count)
	}

	// Each child writes a block of its own, and leaves the parent's for the next.
	var children []*sequence
	for _, counts := range [][]int{{1, 40, 5}, {2, 1}} {
		for _, count := range counts {
			children = append(children, chunked.branch(count))
			children[len(children)-1].run(count)
		}
		long.run(1)
		s.submit("rows of %v tokens from one snapshot", counts)
	}
	cut := chunked.branch(45)
	for i, count := range []int{20, 1, 24} {
		cut.snapshot = &chunked.blocks[0][0]
		cut.run(count)
		s.next.Rows[0].Continues = i > 0
		s.submit("part %d of a row that was cut", i)
	}
	s.move(op.Offload, 0, long.blocks[0][0], 0)
	s.move(op.Onboard, 0, 0, s.garbage[0])
	long.blocks[0][0] = s.garbage[0]
	chunked.run(1)
	s.decode(3, append(children, long)...)

	crowd := make([]*sequence, 37)
	for i := range crowd {
		crowd[i] = s.start(1 + i)
		crowd[i].runScoring(1+i, 1)
	}
	s.submit("prompts of every length up to %d", len(crowd))
	s.decode(2, crowd...)
}

func (m mixer) buildDeterministic(tr *trial) {
	const length = 70
	m.record(tr)
	tr.config.Deterministic = true
	whole := tr.start(length)
	whole.run(length)
	tr.submit("the whole prompt")
	again := tr.startWith(whole.setup.Tokens, length, reportLogits)
	for _, count := range []int{1, 40, 2, length - 43} {
		tr.start(20).runScoring(20, 1)
		again.run(count)
		tr.submit("chunk of %d after another prompt", count)
	}
}

// branch starts a sequence that continues from the recurrent state of seq with fresh tokens of its own.
func (seq *sequence) branch(fresh int) *sequence {
	s := seq.script
	tokens := slices.Concat(seq.setup.Tokens[:seq.computed], s.randomTokens(fresh))
	child := s.startWith(tokens, len(tokens), seq.setup.Sampling)
	child.computed, child.snapshot = seq.computed, &seq.blocks[0][0]
	return child
}

// mapState gives the sequence's next row its recurrent block, which it works in from then on.
func (seq *sequence) mapState(group int32) {
	if len(seq.blocks[group]) == 0 {
		seq.blocks[group] = []int32{seq.script.takeBlock(group)}
	}
	seq.mapBlock(group, op.WriteEntry, seq.blocks[group][0])
	seq.mapBlock(group, op.ReadEntry, *cmp.Or(seq.snapshot, &seq.blocks[group][0]))
	seq.snapshot = nil
}
