package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	scanThreads = 64
	// maxScanKeys keeps a column's state and its rates in a thread's registers.
	maxScanKeys = 64
)

// selectiveScan is a Recurrence that has a rate for each key.
type selectiveScan struct {
	*op.Recurrence
	kernel kernel[decodeRecurrenceParams]
	params decodeRecurrenceParams
}

func (p *plan) emitSelectiveScan(o *op.Recurrence) {
	k := need[decodeRecurrenceParams](p, kernelSpec{file: "selective_scan.cu", entry: "selective_scan"}, recurrenceShape(o).with(constants{"THREADS": scanThreads}))
	p.stages = append(p.stages, &selectiveScan{o, k, decodeRecurrenceParams{p.chunkLists().chunks, p.recurrenceParams(o)}})
}

func (s *selectiveScan) launch(ps *pass) {
	if work := &ps.recurrent; len(work.chunks) > 0 {
		s.kernel.launch(ps.stream, cu.Grid{X: len(work.chunks), Y: ceilDiv(s.V.Width, scanThreads), Threads: scanThreads}, s.params)
		numbers, tokens := s.KeyDim()*s.V.Width, ps.rows[op.AllTokens]
		ps.account("selective scan", 8*(work.shortRows+len(work.firstChunks))*numbers+6*tokens*s.V.Width, 6*tokens*numbers)
	}
}

func checkSelectiveScan(o *op.Recurrence) error {
	if o.KeyDim()%8 != 0 || o.KeyDim() > maxScanKeys {
		return fmt.Errorf("a selective scan has a state of %d for each column, and a GPU needs a multiple of 8 up to %d", o.KeyDim(), maxScanKeys)
	}
	return checkViews(o.Q, o.K)
}
