package cpu

import (
	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

const (
	// runColumns is how many input or output columns of a rowGroup a worker holds at a time.
	runColumns = 512
	// runStride pads the rows of that buffer, so that they fall into different CPU cache sets.
	runStride = runColumns + kernel.Line
)

// adaptedLinear is a linear in which each row may have its own LoRA. The base matmul runs without its
// activation function, LoRA shrink and expand add the low-rank terms, and the activation comes last.
type adaptedLinear struct {
	*linear
	sums      *matmul
	loraSlots []factors
	// runs splits each part's output columns into the ranges that expand works on.
	runs []outputRun

	raw                                  value
	shrinkTask, expandTask, activateTask task
}

type outputRun struct{ part, first, column, columns int }

// linearNode returns a plain linear, with no LoRA overhead, unless an adapter can apply to this matmul.
func (m *machine) linearNode(o *op.Linear) node {
	if !m.config.Adapts(o) {
		return m.newLinear(o)
	}
	l := &adaptedLinear{linear: m.newLinear(o), loraSlots: make([]factors, m.config.Adapters)}
	l.shrinkTask, l.expandTask, l.activateTask = l.shrink, l.expand, l.activate
	l.sums = m.newMatmul(m.weight(o.Weight), false, copyEpilogue)
	for i := range l.loraSlots {
		m.planFactors(&l.loraSlots[i], o.Weight)
	}
	column := 0
	for i, part := range o.Weight.Parts {
		for first := 0; first < part.Matrix.Rows; first += runColumns {
			l.runs = append(l.runs, outputRun{i, first, column + first, min(runColumns, part.Matrix.Rows-first)})
		}
		column += part.Matrix.Rows
	}
	if l.activates() {
		m.adapters.rawWidth = max(m.adapters.rawWidth, column)
	}
	m.workerFloats = max(m.workerFloats, groupRows*runStride)
	m.adapters.linears = append(m.adapters.linears, l)
	return l
}

func (l *adaptedLinear) activates() bool { return l.Gated || l.Activation != op.Identity }

func (l *adaptedLinear) sorted() *rowsByLoRASlot { return &l.m.adapters.rows[l.In.Rows] }

func (l *adaptedLinear) run() {
	rows, groups := l.m.pass.count(l.In.Rows), len(l.sorted().groups)
	if groups == 0 {
		l.linear.run()
		return
	}
	if l.raw = *l.out; l.activates() {
		l.raw = value{l.Weight.Rows(), l.m.adapters.raw}
	}
	l.sums.run(l.raw, *l.in, rows)
	l.m.pool.run(l.shrinkTask, groups, oneByOne)
	l.m.pool.run(l.expandTask, groups*len(l.runs), atLeast(1))
	if l.activates() {
		l.m.pool.run(l.activateTask, rows, atLeast(claimNumbers/l.raw.width))
	}
}

// multiplyFactor adds in × one panel of w to sums, for rows rows and the inputs [input, input+depth).
func multiplyFactor(tile *kernel.Tile, sums, in value, rows int, w *weight, panel, input, depth int) {
	weights := w.panel(w.parts[0], panel)[w.PanelBytes(input, 0):]
	*tile = kernel.Tile{
		In: kernel.View[byte](in.numbers), InStride: 4 * in.width,
		Weights: weights, Depth: depth,
		Sums: sums.numbers, SumStride: sums.width,
		Prefetch: kernel.Address(weights) + streamAhead, PrefetchStep: w.PanelBytes(kernel.Unroll, 0) / w.TileCount(rows),
	}
	w.Multiply(tile, rows)
}

// lowOf returns a group's rows of In × Aᵀ, starting at a column.
func (l *adaptedLinear) lowOf(g rowGroup, column int) value {
	low := &l.m.adapters.low
	return value{low.width, low.numbers[g.first*low.width+column:]}
}

// shrink computes Scale × In × Aᵀ for each group.
func (l *adaptedLinear) shrink(worker, from, to int) {
	scratch := &l.m.workers[worker]
	gathered := value{runStride, scratch.floats}
	for _, g := range l.sorted().groups[from:to] {
		f, low := &l.loraSlots[g.loraSlot], l.lowOf(g, 0)
		clear(low.numbers[:g.rows*low.width])
		for input := 0; input < f.a.depth && f.a.rows() > 0; input += runColumns {
			depth := min(runColumns, f.a.depth-input)
			for i, at := range l.sorted().order[g.first:][:g.rows] {
				run := gathered.row(i)[:depth]
				clear(run[copy(run, l.in.row(at.row)[input:]):])
			}
			for panel := range f.a.parts[0].panels {
				multiplyFactor(&scratch.tile, l.lowOf(g, panel*f.a.Width), gathered, g.rows, &f.a, panel, input, depth)
			}
		}
		for i := range g.rows {
			for t := range f.terms {
				own := low.row(i)[f.terms[t].low:][:f.terms[t].b.depth]
				l.m.Affine(own, own, f.terms[t].scale, 0)
			}
		}
	}
}

// expand multiplies the output of shrink by Bᵀ, and adds the result to the base matmul's output.
func (l *adaptedLinear) expand(worker, from, to int) {
	scratch := &l.m.workers[worker]
	terms := value{runStride, scratch.floats}
	for item := from; item < to; item++ {
		g, run := l.sorted().groups[item/len(l.runs)], l.runs[item%len(l.runs)]
		t := &l.loraSlots[g.loraSlot].terms[run.part]
		if t.b.depth == 0 {
			continue
		}
		clear(terms.numbers[:g.rows*runStride])
		for column := 0; column < run.columns; column += t.b.Width {
			sums := value{runStride, terms.numbers[column:]}
			multiplyFactor(&scratch.tile, sums, l.lowOf(g, t.low), g.rows, &t.b, (run.first+column)/t.b.Width, 0, t.b.depth)
		}
		for i, at := range l.sorted().order[g.first:][:g.rows] {
			sums := l.raw.row(at.row)[run.column:][:run.columns]
			l.m.Add(sums, sums, terms.row(i))
		}
	}
}

func (l *adaptedLinear) activate(_, from, to int) {
	for row := from; row < to; row++ {
		sums := l.raw.row(row)
		l.epilogue(l.out.row(row), sums[:l.out.width], sums[l.out.width:])
	}
}
