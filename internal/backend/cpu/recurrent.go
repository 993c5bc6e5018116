package cpu

import (
	"math"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// The ops in this file go through a row's tokens one at a time, so a sequence gets the same bits however its
// prefill is chunked. A recurrent block is [layer][the convolution's inputs, then the matrices].

// recurrentState returns a range of a layer's state as it is before a row, in the block that the row writes.
func (m *machine) recurrentState(at op.State, row passRow, first, count int) []float32 {
	c, table := m.caches[at.Group], m.slots[row.Slot].tables[at.Group]
	in := func(entry int) []float32 {
		block := kernel.View[float32](c.device.memory[int(table[entry])*c.blockBytes:][:c.blockBytes])
		return block[at.Layer*(c.Recurrent.Conv+c.Recurrent.Matrices)+first:][:count]
	}
	state := in(op.WriteEntry)
	switch {
	case row.Start == 0:
		clear(state)
	case table[row.StateEntry()] != table[op.WriteEntry]:
		copy(state, in(op.ReadEntry))
	}
	return state
}

// convColumns is how many columns of a convolution a worker takes at a time.
const convColumns = 512

// conv keeps the earlier inputs of each range of columns together, as [tap][column].
type conv struct {
	*op.Conv
	m            *machine
	out          *value
	in           view
	kernel, bias *vector
	task         task
}

func (m *machine) newConv(o *op.Conv) *conv {
	c := &conv{Conv: o, m: m, out: m.values[o.Out], in: m.view(o.In), kernel: m.vector(o.Kernel), bias: m.vector(o.Bias)}
	c.task, m.workerFloats = c.convolve, max(m.workerFloats, 2*convColumns)
	return c
}

func (*conv) name() string { return "conv" }

func (c *conv) ranges() int { return ceilDiv(c.in.width, convColumns) }

func (c *conv) run() { c.m.pool.run(c.task, len(c.m.pass.rows)*c.ranges(), atLeast(1)) }

func (c *conv) cost() (bytes, flops int) {
	tokens := len(c.m.pass.tokens)
	return 8 * c.in.width * (tokens + len(c.m.pass.rows)*(c.Taps()-1)), 2 * tokens * c.Kernel.Cols
}

func (c *conv) convolve(worker, from, to int) {
	earlier := c.Taps() - 1
	for item := from; item < to; item++ {
		row, first := c.m.pass.rows[item/c.ranges()], item%c.ranges()*convColumns
		width := min(convColumns, c.in.width-first)
		state := c.m.recurrentState(c.State, row, first*earlier, width*earlier)
		sum, term := c.m.workers[worker].floats[:width], c.m.workers[worker].floats[width:][:width]
		for token := row.token; token < row.token+int(row.Count); token++ {
			x := c.in.row(token)[first:][:width]
			c.m.Mul(sum, x, c.kernel.numbers[earlier*c.in.width+first:])
			for tap := range earlier {
				c.m.Mul(term, state[tap*width:], c.kernel.numbers[tap*c.in.width+first:])
				c.m.Add(sum, sum, term)
			}
			if c.bias != nil {
				c.m.Add(sum, sum, c.bias.numbers[first:])
			}
			c.m.activate(c.out.row(token)[first:][:width], sum, op.SiLU)
			copy(state[copy(state, state[width:]):], x)
		}
	}
}

// recurrence keeps a head's matrix as [key][value], so that all of its arithmetic is on rows of values.
type recurrence struct {
	*op.Recurrence
	m                    *machine
	out                  *value
	q, k, v, step, beta  view
	stepBias, rate, skip *vector
	task                 task
}

func (m *machine) newRecurrence(o *op.Recurrence) *recurrence {
	r := &recurrence{
		Recurrence: o, m: m, out: m.values[o.Out], q: m.view(o.Q), k: m.view(o.K), v: m.view(o.V), step: m.view(o.Step),
		stepBias: m.vector(o.StepBias), rate: m.vector(o.Rate), skip: m.vector(o.Skip),
	}
	if o.Beta != nil {
		r.beta = m.view(o.Beta)
	}
	r.task, m.workerFloats = r.scan, max(m.workerFloats, 2*o.ValueDim())
	return r
}

func (*recurrence) name() string { return "recurrence" }

func (r *recurrence) run() { r.m.pool.run(r.task, len(r.m.pass.rows)*r.Heads(), atLeast(1)) }

func (r *recurrence) cost() (bytes, flops int) {
	numbers, passes := r.KeyDim()*r.V.Width, 2
	if r.Beta != nil {
		passes++
	}
	return 8 * len(r.m.pass.rows) * numbers, 2 * passes * len(r.m.pass.tokens) * numbers
}

func (r *recurrence) scan(worker, from, to int) {
	size := r.KeyDim() * r.ValueDim()
	for item := from; item < to; item++ {
		row, head := r.m.pass.rows[item/r.Heads()], item%r.Heads()
		state := r.m.recurrentState(r.State, row, r.m.caches[r.Group].Recurrent.Conv+head*size, size)
		for token := row.token; token < row.token+int(row.Count); token++ {
			r.advance(value{r.ValueDim(), state}, token, head, r.m.workers[worker].floats)
		}
	}
}

// advance takes one head's state past one token.
func (r *recurrence) advance(state value, token, head int, scratch []float32) {
	keyDim, width, keyHead := r.KeyDim(), state.width, head/(r.Heads()/r.KeyHeads)
	q, k, v := r.q.row(token)[keyHead*keyDim:][:keyDim], r.k.row(token)[keyHead*keyDim:][:keyDim], r.v.row(token)[head*width:][:width]
	out, u, term := r.out.row(token)[head*width:][:width], scratch[:width], scratch[width:][:width]
	addScaled := func(dst, x []float32, scale float32) {
		r.m.Affine(term, x, scale, 0)
		r.m.Add(dst, dst, term)
	}

	delta := softplus(float64(r.step.row(token)[head] + r.stepBias.numbers[head]))
	r.m.Affine(state.numbers, state.numbers, float32(math.Exp(-delta*float64(r.rate.numbers[head]))), 0)
	qScale, strength := 1.0, delta
	copy(u, v)
	if r.Beta != nil {
		qScale = 1 / math.Sqrt(float64(keyDim)*float64(r.m.SumSquares(q)+op.UnitEpsilon))
		kScale := 1 / math.Sqrt(float64(r.m.SumSquares(k)+op.UnitEpsilon))
		for i, key := range k {
			addScaled(u, state.row(i), -float32(kScale)*key)
		}
		strength = kScale / (1 + math.Exp(-float64(r.beta.row(token)[head])))
	}
	clear(out)
	for i, key := range k {
		addScaled(state.row(i), u, float32(strength)*key)
		addScaled(out, state.row(i), float32(qScale)*q[i])
	}
	if r.skip != nil {
		addScaled(out, v, r.skip.numbers[head])
	}
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

type gatedNorm struct {
	*op.GatedNorm
	m       *machine
	out, in *value
	gate    view
	gain    *vector
	task    task
}

func (m *machine) newGatedNorm(o *op.GatedNorm) *gatedNorm {
	n := &gatedNorm{GatedNorm: o, m: m, out: m.values[o.Out], in: m.values[o.In], gate: m.view(o.Gate), gain: m.vector(o.Gain)}
	n.task, m.workerFloats = n.rows, max(m.workerFloats, o.In.Width)
	return n
}

func (*gatedNorm) name() string { return "gated norm" }

func (n *gatedNorm) run() {
	n.m.pool.run(n.task, n.m.pass.count(n.In.Rows), atLeast(claimNumbers/n.in.width))
}

func (n *gatedNorm) cost() (bytes, flops int) {
	numbers := n.m.pass.count(n.In.Rows) * n.in.width
	return 12 * numbers, 8 * numbers
}

func (n *gatedNorm) rows(worker, from, to int) {
	gate := n.m.workers[worker].floats[:n.in.width]
	for i := from; i < to; i++ {
		x, out := n.in.row(i), n.out.row(i)
		n.m.activate(gate, n.gate.row(i), op.SiLU)
		if n.GateFirst {
			n.m.Mul(out, x, gate)
			x = out
		}
		for first := 0; first < len(x); first += n.GroupSize {
			n.m.rmsNorm(out[first:][:n.GroupSize], x[first:][:n.GroupSize], n.gain.numbers[first:], n.Epsilon)
		}
		if !n.GateFirst {
			n.m.Mul(out, out, gate)
		}
	}
}
