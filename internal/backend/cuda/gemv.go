package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	gemvThreads                = 512 // that multiply
	gemvMaxTokens              = 4
	gemvMinSlots, gemvMaxSlots = 2, 16
)

type gemvParams struct {
	weights, rowScales, bias, in cu.Ptr
	norm                         normParams
	out                          cu.Ptr
	tokens, outStride, slots     int32
}

// gemvInputStride is padded so that the tokens fall into different banks.
func (l layout) gemvInputStride() int { return l.cells()*128 + 16 }

// gemvStaticBytes bounds the kernel's static shared memory.
func (l layout) gemvStaticBytes() int {
	const barriersAndScales = 1 << 10
	if l.Format != op.FormatInt4 {
		return barriersAndScales
	}
	return barriersAndScales + l.cells()*l.groupsInCell()*gemvMaxTokens*4
}

// gemvMemory makes the ring as large as it can be. One block to a multiprocessor, with a deep ring,
// is faster than leaving room for the next kernel's.
func (l layout) gemvMemory(h hardware, tokens int) (slots, sharedBytes int) {
	warps := gemvThreads / 32
	roundBytes := warps * l.cellsAtOnce() * (l.cellBytes() + l.cellScaleBytes())
	tokenBytes := l.gemvInputStride() + 2*warps*stripRows*4
	slots = (h.sharedBytes - l.gemvStaticBytes() - tokens*tokenBytes) / roundBytes
	slots = min(max(slots, gemvMinSlots), gemvMaxSlots)
	return slots, slots*roundBytes + tokens*tokenBytes
}

// fitGemv returns how many tokens fit in shared memory for every product of the program. The
// kernel sums in an order of its own, so a deterministic runner does without it.
func (p *plan) fitGemv(program *op.Program) int {
	if p.config.Deterministic {
		return 0
	}
	tokens := gemvMaxTokens
	for _, o := range program.Ops {
		for w := productWeight(o); w != nil && tokens > 0; tokens-- {
			if _, bytes := p.layoutOf(w).gemvMemory(p.hardware, tokens); bytes <= p.sharedBytes-p.layoutOf(w).gemvStaticBytes() {
				break
			}
		}
	}
	return tokens
}

func (pr *product) needGemv() {
	spec := kernelSpec{file: "gemv.cu", entry: "gemv", sharedBytes: pr.plan.sharedBytes - pr.gemvStaticBytes()}
	pr.gemv = need[gemvParams](pr.plan, spec, pr.layout.constants().with(pr.ending.constants()).with(constants{
		"COLS": pr.cols, "OUTPUTS": pr.outputs, "CELLS": pr.cells(), "STRIP_BYTES": pr.stripBytes(), "INPUT_STRIDE": pr.gemvInputStride(),
		"THREADS": gemvThreads, "NORM": pr.norm.kind, "RESIDUAL": pr.residual, "LOGITS": pr.logits,
	}))
}

func (pr *product) launchGemv(ps *pass, tokens int) {
	slots, sharedBytes := pr.gemvMemory(pr.plan.hardware, tokens)
	params := gemvParams{
		weights: pr.start, rowScales: pr.rowScales, bias: pr.bias, in: pr.source.start, norm: pr.norm.params, out: pr.out.start,
		tokens: int32(tokens), outStride: int32(pr.outputs), slots: int32(slots),
	}
	if pr.logits {
		params.outStride = int32(pr.rows)
	}
	pr.gemv.launch(ps.stream, cu.Grid{X: pr.gemvBlocks(), Threads: gemvThreads + 32, SharedBytes: sharedBytes}, params)
}

// gemvBlocks is the fewest that give none more strips than a block on every multiprocessor would.
func (pr *product) gemvBlocks() int {
	strips := pr.rows / stripRows
	return ceilDiv(strips, ceilDiv(strips, pr.plan.multiprocessors))
}
