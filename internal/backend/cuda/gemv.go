package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	gemvMaxTokens   = 4
	gemvStaticBytes = 10 << 10 // of shared memory, at most
)

var gemvThreads = 512

type gemvParams struct {
	weights, rowScales, bias, in cu.Ptr
	norm                         normParams
	out                          cu.Ptr
	tokens, outStride            int32
}

// gemvSlots sizes the warps' rings so that two kernels fit on a multiprocessor of the larger cards.
func (l layout) gemvSlots(h hardware) int {
	return max(h.sharedBytes*tune("RING_PERCENT", 33)/100/l.gemvRoundBytes(), 1)
}

// gemvRoundBytes is one slot for each warp.
func (l layout) gemvRoundBytes() int { return gemvThreads / 32 * l.cellsAtOnce() * l.cellBytes() }

// gemvInputStride is padded so that the tokens fall into different banks.
func (l layout) gemvInputStride() int { return l.cells()*128 + 16 }

func (l layout) gemvSharedBytes(h hardware, tokens int) int {
	return l.gemvSlots(h)*l.gemvRoundBytes() + tokens*l.gemvInputStride()
}

// fitGemv returns how many tokens fit in shared memory for every product of the program. The
// kernel sums in an order of its own, so a deterministic runner does without it.
func (p *plan) fitGemv(program *op.Program) int {
	if p.config.Deterministic {
		return 0
	}
	tokens := tune("GEMV_TOKENS", gemvMaxTokens)
	for _, o := range program.Ops {
		for w := productWeight(o); w != nil && tokens > 0 && layoutOf(w).gemvSharedBytes(p.hardware, tokens) > p.sharedBytes-gemvStaticBytes; {
			tokens--
		}
	}
	return tokens
}

func (pr *product) needGemv() {
	p := pr.plan
	spec := kernelSpec{file: "gemv.cu", entry: "gemv", sharedBytes: pr.gemvSharedBytes(p.hardware, p.gemvTokens)}
	pr.gemv = need[gemvParams](p, spec, pr.layout.constants().with(pr.ending.constants()).with(constants{
		"COLS": pr.cols, "OUTPUTS": pr.outputs, "STRIP_BYTES": pr.stripBytes(), "INPUT_STRIDE": pr.gemvInputStride(),
		"THREADS": gemvThreads, "MAX_TOKENS": gemvMaxTokens, "SLOTS": pr.gemvSlots(p.hardware),
		"NORM": pr.norm.kind, "RESIDUAL": pr.residual, "LOGITS": pr.logits, "TRIGGER": tune("TRIGGER", 1),
	}))
}

func (pr *product) launchGemv(ps *pass, tokens int) {
	// The fewest blocks that give none more strips than a block on every multiprocessor would.
	strips := pr.rows / stripRows
	blocks := ceilDiv(strips, ceilDiv(strips, pr.plan.multiprocessors*tune("GEMV_BLOCKS", 1)))
	outStride := pr.outputs
	if pr.logits {
		outStride = pr.rows
	}
	pr.gemv.launch(ps.stream, cu.Grid{X: blocks, Threads: gemvThreads, SharedBytes: pr.gemvSharedBytes(pr.plan.hardware, tokens)},
		gemvParams{pr.start, pr.rowScales, pr.bias, pr.source.start, pr.norm.params, pr.out.start, int32(tokens), int32(outStride)})
}
