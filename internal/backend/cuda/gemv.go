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
	weights, rowScales, tokenScales, bias, in cu.Ptr
	norm                                      normParams
	out                                       cu.Ptr
	tokens, outStride, slots                  int32
}

// gemvTokens is the most tokens that the gemv kernel takes. It sums in an order of its own, so a
// deterministic runner does without it.
func (p *plan) gemvTokens() int {
	if p.config.Deterministic {
		return 0
	}
	return gemvMaxTokens
}

// gemvVariant is the gemv kernel with or without its input staged in shared memory.
type gemvVariant struct {
	// inputStride is that of a staged token, or 0. staticBytes bounds the kernel's static shared memory.
	inputStride, staticBytes int
	kernel                   kernel[gemvParams]
}

func (l layout) gemvVariant(staged bool) gemvVariant {
	const barriersAndScales = 1 << 10
	v := gemvVariant{staticBytes: barriersAndScales}
	if staged {
		v.inputStride = l.cells()*128 + 16 // padded so that the tokens fall into different banks
		if l.Format == op.FormatInt4 {
			v.staticBytes += l.cells() * l.groupsInCell() * gemvMaxTokens * 4
		}
	}
	return v
}

// gemvMemory makes the ring as large as it can be. One block to a multiprocessor, with a deep ring,
// is faster than leaving room for the next kernel's.
func (pr *product) gemvMemory(v gemvVariant, tokens int) (slots, sharedBytes int) {
	warps := gemvThreads / 32
	roundBytes := warps * pr.cellsAtOnce() * (pr.cellBytes() + pr.cellScaleBytes())
	tokenBytes := v.inputStride + 2*warps*stripRows*4
	slots = min((pr.plan.sharedBytes-v.staticBytes-tokens*tokenBytes)/roundBytes, gemvMaxSlots)
	return slots, slots*roundBytes + tokens*tokenBytes
}

// stagedTokens is how many tokens of the input the gemv kernel can prepare in shared memory.
func (pr *product) stagedTokens() int {
	tokens := pr.plan.gemvTokens()
	for ; tokens > 0; tokens-- {
		if slots, _ := pr.gemvMemory(pr.gemvVariant(true), tokens); slots >= gemvMinSlots {
			break
		}
	}
	return tokens
}

func (pr *product) needGemvs() {
	variant := func(staged bool, norm normKind) gemvVariant {
		v := pr.gemvVariant(staged)
		spec := kernelSpec{file: "gemv.cu", entry: "gemv", sharedBytes: pr.plan.sharedBytes - v.staticBytes}
		v.kernel = need[gemvParams](pr.plan, spec, pr.layout.constants().with(pr.ending.constants()).with(constants{
			"COLS": pr.cols, "OUTPUTS": pr.outputs, "CELLS": pr.cells(), "STRIP_BYTES": pr.stripBytes(), "THREADS": gemvThreads,
			"STAGED": staged, "INPUT_STRIDE": v.inputStride, "NORM": norm, "RESIDUAL": pr.residual, "LOGITS": pr.logits,
		}))
		return v
	}
	if pr.stagedTokens() > 0 {
		pr.stagedGemv = variant(true, pr.norm.kind)
	}
	if pr.stagedTokens() < pr.plan.gemvTokens() {
		pr.unstagedGemv = variant(false, noNorm)
	}
}

func (pr *product) launchGemv(ps *pass, tokens int) {
	v, in := pr.stagedGemv, pr.source
	if tokens > pr.stagedTokens() {
		v, in = pr.unstagedGemv, pr.in
	}
	slots, sharedBytes := pr.gemvMemory(v, tokens)
	params := gemvParams{
		weights: pr.start, rowScales: pr.rowScales, tokenScales: in.scales, bias: pr.bias, in: in.start, norm: pr.norm.params,
		out: pr.out.start, tokens: int32(tokens), outStride: int32(pr.outputs), slots: int32(slots),
	}
	if pr.logits {
		params.outStride = int32(pr.rows)
	}
	v.kernel.launch(ps.stream, cu.Grid{X: pr.gemvBlocks(), Threads: gemvThreads + 32, SharedBytes: sharedBytes}, params)
}

// gemvBlocks is the fewest that give none more strips than a block on every multiprocessor would.
func (pr *product) gemvBlocks() int {
	strips := pr.rows / stripRows
	return ceilDiv(strips, ceilDiv(strips, pr.plan.multiprocessors))
}
