package cuda

import (
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// The twins of these and of termHeader are in kernels/adapter.cuh.
const (
	panelRank       = 16
	termHeaderBytes = 256
)

// adapters is the memory that the adapted matmuls of a plan share.
type adapters struct {
	plan    *plan
	maxRank int // in whole panels
	parts   []partSlots
	// groups has the running step's rowGroups, for each set of rows that an adapted matmul has.
	groups [op.RowSets]cu.Ptr
	low    cu.Ptr
}

// partSlots says where a part's term lies in the first LoRA slot, and how far it is to the next.
type partSlots struct {
	op.Part
	start     cu.Ptr
	slotBytes int
}

type termHeader struct {
	rank  int32
	scale float32
}

// newAdapters reserves nothing unless the program has an adapted matmul.
func (p *plan) newAdapters(program op.Program) *adapters {
	a := &adapters{plan: p, maxRank: roundUp(p.config.AdapterRank, panelRank)}
	var lowWidth int
	var used [op.RowSets]bool
	for _, o := range adaptedMatmuls(program, p.config) {
		lowWidth, used[o.In.Rows] = max(lowWidth, shrinkBlocks(o)*a.maxRank), true
	}
	for set := range used {
		if used[set] {
			a.groups[set] = p.memory.state(a.mostGroups(p.maxRows()) * int(unsafe.Sizeof(rowGroup{})))
		}
	}
	if lowWidth > 0 {
		a.low = p.memory.scratch(4 * lowWidth * p.maxRows())
	}
	return a
}

// reserveSlots makes room for every adapter's terms of a weight.
func (a *adapters) reserveSlots(w *op.Weight) cu.Ptr {
	offset := func(parts, rows int) int { return parts*termHeaderBytes + 2*a.maxRank*(parts*w.Cols()+rows) }
	slotBytes, rows := offset(len(w.Parts), w.Rows()), 0
	start := a.plan.memory.state(a.plan.config.Adapters * slotBytes)
	for i, part := range w.Parts {
		a.parts = append(a.parts, partSlots{part, start.Add(offset(i, rows)), slotBytes})
		rows += part.Matrix.Rows
	}
	return start
}

// load queues the copies that put adapters in their LoRA slots. They come from memory that is not
// pinned, so the host waits for them and for the step before.
func (a *adapters) load(stream *cu.Stream, loads []op.Load) {
	for _, load := range loads {
		for _, part := range a.parts {
			term, to := inWholePanels(load.Adapter.Share(part.Part)), part.start.Add(int(load.LoRASlot-1)*part.slotBytes)
			stream.Upload(to, cu.Bytes([]termHeader{{int32(term.Rank), term.Scale}}))
			if term.Rank > 0 {
				stream.Upload(to.Add(termHeaderBytes), term.A)
				stream.Upload(to.Add(termHeaderBytes+len(term.A)), term.B)
			}
		}
	}
}

// inWholePanels raises a term's rank with zeros.
func inWholePanels(term op.Term) op.Term {
	rank := roundUp(term.Rank, panelRank)
	if rank == term.Rank {
		return term
	}
	a, b := make([]byte, len(term.A)/term.Rank*rank), make([]byte, len(term.B)/term.Rank*rank)
	copy(a, term.A)
	for row := range len(b) / (2 * rank) {
		copy(b[2*rank*row:], term.B[2*term.Rank*row:][:2*term.Rank])
	}
	return op.Term{Rank: rank, Scale: term.Scale, A: a, B: b}
}
