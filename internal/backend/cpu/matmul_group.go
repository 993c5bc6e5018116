package cpu

import (
	"iter"
	"slices"
)

// matmulGroup runs products of one shape as one, each on its own run of rows, so that the workers
// share them all however small each is.
type matmulGroup struct {
	m       *machine
	members []*matmul
	// running has the members with rows, and the others where the rows and the items of each end.
	running                   []*matmul
	rowEnds, itemEnds         []int
	prepareTask, multiplyTask task
}

// newMatmulGroup takes at most rows rows in all.
func (m *machine) newMatmulGroup(members []*matmul, rows int) *matmulGroup {
	g := &matmulGroup{m: m, members: members}
	g.prepareTask, g.multiplyTask = g.prepare, g.multiply
	for own := range m.pass.capacity {
		for _, x := range members {
			c := x.w.cut(own + 1)
			m.operandSize = max(m.operandSize, rows*c.operandBytes()/c.rows)
		}
	}
	return g
}

// run gives member i the rows from starts[i] up to starts[i+1].
func (g *matmulGroup) run(out, in *value, starts []int) {
	g.running, g.rowEnds, g.itemEnds = g.running[:0], g.rowEnds[:0], g.itemEnds[:0]
	operands, items := g.m.operand, 0
	for i, x := range g.members {
		if first, end := starts[i], starts[i+1]; end > first {
			x.begin(out.from(first), in.from(first), end-first, operands)
			operands, items = operands[x.operandBytes():], items+x.items()
			g.running, g.rowEnds, g.itemEnds = append(g.running, x), append(g.rowEnds, end), append(g.itemEnds, items)
		}
	}
	if items > 0 {
		g.m.pool.run(g.prepareTask, starts[len(g.members)], atLeast(claimNumbers/in.width))
		g.m.pool.run(g.multiplyTask, items, g.running[0].share(len(g.running)))
	}
}

func (g *matmulGroup) cost() (bytes, flops int) {
	for _, x := range g.running {
		b, f := x.cost(x.rows)
		bytes, flops = bytes+b, flops+f
	}
	return bytes, flops
}

func (g *matmulGroup) prepare(worker, from, to int) {
	for i, own := range overlaps(g.rowEnds, from, to) {
		g.running[i].prepare(worker, own.from, own.to)
	}
}

func (g *matmulGroup) multiply(worker, from, to int) {
	for i, own := range overlaps(g.itemEnds, from, to) {
		g.running[i].multiply(worker, own.from, own.to)
	}
}

type span struct{ from, to int }

// overlaps cuts a span at ends. It yields the index of each run that it meets, and their overlap,
// counted from the start of that run.
func overlaps(ends []int, from, to int) iter.Seq2[int, span] {
	return func(yield func(int, span) bool) {
		for i, _ := slices.BinarySearch(ends, from+1); from < to; from, i = ends[i], i+1 {
			start := 0
			if i > 0 {
				start = ends[i-1]
			}
			if !yield(i, span{from - start, min(to, ends[i]) - start}) {
				return
			}
		}
	}
}
