package cpu

import (
	"cmp"
	"errors"
	"slices"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// adapters is the state that all of a machine's LoRA matmuls have in common.
type adapters struct {
	linears []*adaptedLinear
	// low is the output of LoRA shrink, In × Aᵀ. It has a row for each of a pass's rows that has an
	// adapter, in the order of rowsByLoRASlot.
	low value
	// raw holds a matmul's output before its activation function is applied.
	raw []float32
	// rows is brought up to date for each pass, and indexed by op.RowSet.
	rows     [op.RowSets]rowsByLoRASlot
	rawWidth int
}

// rowsByLoRASlot sorts the rows of a value that have an adapter into groups, each with one LoRA slot.
type rowsByLoRASlot struct {
	order  []adaptedRow
	groups []rowGroup
}

type adaptedRow struct{ row, loraSlot int }

// rowGroup is at most groupRows consecutive entries of rowsByLoRASlot.order, all with the same LoRA slot.
type rowGroup struct{ first, rows, loraSlot int }

const groupRows = 24

func (m *machine) planAdapters() {
	a := &m.adapters
	if len(a.linears) > 0 {
		reserve(&m.scratchMemory, &a.low.numbers, m.pass.capacity*a.low.width)
		reserve(&m.scratchMemory, &a.raw, m.pass.capacity*a.rawWidth)
		m.nodes = slices.Insert(m.nodes, 0, node(rowSorter{m}))
	}
}

// rowSorter is the node that fills adapters.rows.
type rowSorter struct{ m *machine }

func (rowSorter) name() string { return "sort by adapter" }

func (rowSorter) cost() (bytes, flops int) { return 0, 0 }

func (s rowSorter) run() {
	p := &s.m.pass
	for set := range op.RowSet(op.RowSets) {
		sorted := &s.m.adapters.rows[set]
		sorted.order, sorted.groups = sorted.order[:0], sorted.groups[:0]
		for row := range p.count(set) {
			if loraSlot := s.m.slots[p.tokens[p.token(set, row)].slot].adapter; loraSlot > 0 {
				sorted.order = append(sorted.order, adaptedRow{row, int(loraSlot - 1)})
			}
		}
		slices.SortStableFunc(sorted.order, func(a, b adaptedRow) int { return cmp.Compare(a.loraSlot, b.loraSlot) })
		for i, at := range sorted.order {
			last := len(sorted.groups) - 1
			if last < 0 || sorted.groups[last].loraSlot != at.loraSlot || sorted.groups[last].rows == groupRows {
				sorted.groups = append(sorted.groups, rowGroup{first: i, loraSlot: at.loraSlot})
			}
			sorted.groups[len(sorted.groups)-1].rows++
		}
	}
}

// factors is the memory of one LoRA slot for one matmul: the A and B matrices, packed as weights are.
type factors struct {
	// a stacks the A matrices of all parts. Each is padded with rows of zeros to the depth of its B.
	a     weight
	terms []term // by part
}

type term struct {
	b     weight // without panels, if the adapter leaves the part alone
	scale float32
	// low is the term's first column of In × Aᵀ.
	low int
}

// factorGEMM returns the kernels for LoRA matrices. They round neither those matrices nor the activations.
func (m *machine) factorGEMM() *kernel.GEMM {
	return [...]*kernel.GEMM{op.F32: m.F32, op.F16: m.F16, op.BF16: m.BF16}[m.config.DType]
}

// planFactors reserves memory for the highest LoRA rank. An adapter of lower rank leaves the end untouched.
func (m *machine) planFactors(f *factors, w *op.Weight) {
	plan := func(w *weight, rows, cols int) {
		*w = weight{GEMM: m.factorGEMM(), parts: []*part{{}}}
		w.reshape(&op.Tensor{Rows: rows, Cols: cols})
		reserve(&m.weightMemory, &w.parts[0].packed, w.bytes())
	}
	rank := roundUp(m.config.AdapterRank, kernel.Line)
	plan(&f.a, len(w.Parts)*rank, w.Cols())
	m.adapters.low.width = max(m.adapters.low.width, f.a.parts[0].panels*f.a.Width)
	f.terms = make([]term, len(w.Parts))
	for i, part := range w.Parts {
		plan(&f.terms[i].b, part.Matrix.Rows, rank)
	}
}

// reshape gives a single-part weight the shape of another tensor, and keeps its memory.
func (w *weight) reshape(t *op.Tensor) {
	w.cols, w.depth = t.Cols, roundUp(t.Cols, kernel.Line)
	w.panelBytes = w.PanelBytes(w.depth, 0)
	w.parts[0].source, w.parts[0].panels = t, ceilDiv(t.Rows, w.Width)
}

func (m *machine) loadAdapter(load op.Load) error {
	errs := make([]error, len(m.adapters.linears))
	m.pool.run(func(_, from, to int) {
		k := packer{Vector: m.Vector}
		for i, l := range m.adapters.linears[from:to] {
			errs[from+i] = l.loraSlots[load.LoRASlot-1].load(&k, load.Adapter, l.Weight)
		}
	}, len(errs), oneByOne)
	return errors.Join(errs...)
}

func (f *factors) load(k *packer, adapter *op.Adapter, w *op.Weight) (err error) {
	var stacked []byte
	rowBytes := w.Cols() * adapter.DType.Size()
	for i, part := range w.Parts {
		shard, t := adapter.Share(part), &f.terms[i]
		t.scale, t.low = shard.Scale, len(stacked)/rowBytes
		err = cmp.Or(err, k.packFactor(&t.b, shard.B, shard.Rank))
		stacked = append(append(stacked, shard.A...), make([]byte, (t.b.depth-shard.Rank)*rowBytes)...)
	}
	return cmp.Or(err, k.packFactor(&f.a, stacked, w.Cols()))
}

func (k *packer) packFactor(w *weight, numbers []byte, cols int) error {
	rowBytes := cols * w.Weights.Size()
	w.reshape(&op.Tensor{DType: w.Weights, Rows: len(numbers) / max(rowBytes, 1), Cols: cols})
	k.weight, k.part, k.source = w, w.parts[0], op.SourceFunc(func(dst []byte, first int) error {
		copy(dst, numbers[first*rowBytes:])
		return nil
	})
	for row := 0; row < k.part.panels*w.Width; row += rowsPerPack {
		if err := k.packRows(row); err != nil {
			return err
		}
	}
	return nil
}
