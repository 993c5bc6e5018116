package cpu

import (
	"iter"
	"slices"
)

// matmulGroup is a grouped GEMM: it runs matmuls of one shape, each on its own range of rows, as a single
// job. All workers thus have work, however small each matmul is.
type matmulGroup struct {
	m       *machine
	members []*matmul
	// running lists the members that have rows. rowEnds and itemEnds say where each one's rows and items end.
	running                   []*matmul
	rowEnds, itemEnds         []int
	prepareTask, multiplyTask task
}

// newMatmulGroup returns a group whose members get at most rows rows in total.
func (m *machine) newMatmulGroup(members []*matmul, rows int) *matmulGroup {
	g := &matmulGroup{m: m, members: members}
	g.prepareTask, g.multiplyTask = g.prepare, g.multiply
	for own := range m.pass.capacity {
		for _, x := range members {
			c := x.w.tiling(own + 1)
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
		g.m.pool.run(g.multiplyTask, items, g.running[0].grain(len(g.running)))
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

type interval struct{ from, to int }

// overlaps splits [from, to) among consecutive ranges that end at ends. It yields the index of each range
// that it meets, and the overlap, counted from the start of that range.
func overlaps(ends []int, from, to int) iter.Seq2[int, interval] {
	return func(yield func(int, interval) bool) {
		for i, _ := slices.BinarySearch(ends, from+1); from < to; from, i = ends[i], i+1 {
			start := 0
			if i > 0 {
				start = ends[i-1]
			}
			if !yield(i, interval{from - start, min(to, ends[i]) - start}) {
				return
			}
		}
	}
}
