package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	// logitRows is how many positions have their logits at one time.
	logitRows     = 512
	sampleThreads = 1024
)

// output is the last stage: the logits, and the scores made from them.
type output struct {
	*matmul
	softCap  float32
	adjusted cu.Ptr // as large as the logits
	finish   kernel[finishParams]
	sample   kernel[sampleParams]
}

type finishParams struct {
	logits, rowScales, tokenScales, bias cu.Ptr
	logitStride                          int32
	softCap                              float32
}

type sampleParams struct {
	scored, settings, history, logits, adjusted       cu.Ptr
	settingsStride, historyStride, logitStride, vocab int32
}

func (p *plan) emitOutput(o *op.Output, mm *matmul) {
	bytes := min(logitRows, p.maxRows()) * 4 * mm.rows
	mm.logits, mm.out = true, buffer{start: p.memory.scratch(bytes), rowBytes: 4 * mm.rows}
	mm.name, mm.outputs = fmt.Sprint("output ", mm.layout), o.Weight.Rows()
	mm.needKernels()
	p.output = &output{
		matmul: mm, softCap: o.SoftCap, adjusted: p.memory.scratch(bytes),
		finish: need[finishParams](p, kernelSpec{file: "finish_logits.cu", entry: "finish_logits"}, nil),
		sample: need[sampleParams](p, kernelSpec{
			file: "sample.cu", entry: "sample", twins: twin[settings]("Settings") + twin[scored]("Scored"),
		}, nil),
	}
	p.stages = append(p.stages, p.output)
}

func (o *output) launch(ps *pass) {
	if scored := ps.rows[op.ScoredTokens]; scored > 0 {
		o.computeLogits(ps, 0, min(logitRows, scored))
	}
	if !ps.masked {
		o.score(ps, func(first, _ int) cu.Ptr { return o.plan.lists.scored.Add(first * scoredBytes) })
	}
}

func (o *output) computeLogits(ps *pass, first, rows int) {
	finish := finishParams{logits: o.out.start, logitStride: int32(o.rows), softCap: o.softCap}
	if left := o.multiply(ps, first, rows, o.out.start); left.splits > 0 {
		finish.rowScales, finish.tokenScales, finish.bias = o.rowScales, o.in.scales.Add(4*first), o.bias
	}
	if finish.rowScales != 0 || finish.bias != 0 || finish.softCap != 0 {
		o.finish.launch(ps.stream, cu.Grid{X: rows, Threads: sampleThreads}, finish)
	}
}

// maskWords is the length of a mask that covers the vocabulary.
func (o *output) maskWords() int { return ceilDiv(o.outputs, 32) }

// score works through the scored positions, whose first tile has its logits already. list returns the
// address of some of their entries.
func (o *output) score(ps *pass, list func(first, rows int) cu.Ptr) {
	slots, scored := o.plan.slots, ps.rows[op.ScoredTokens]
	for first := 0; first < scored; first += logitRows {
		rows := min(logitRows, scored-first)
		if first > 0 {
			o.computeLogits(ps, first, rows)
		}
		o.sample.launch(ps.stream, cu.Grid{X: rows, Threads: sampleThreads}, sampleParams{
			list(first, rows), slots.settings, slots.history, o.out.start, o.adjusted,
			settingsStride, int32(slots.historyStride), int32(o.rows), int32(o.outputs),
		})
		ps.account("sample", rows*o.out.rowBytes, 0)
		o.downloadLogits(ps, first, rows)
	}
}

// downloadLogits copies those of the last tile that were asked for. It waits for the device, which
// is the price of not pinning host memory for all the logits that a step could ask for.
func (o *output) downloadLogits(ps *pass, first, rows int) {
	for i := first; i < min(first+rows, len(ps.logits)); i++ {
		if ps.logits[i] != nil {
			ps.stream.Download(cu.Bytes(ps.logits[i]), o.out.start.Add((i-first)*o.out.rowBytes))
		}
	}
}
