package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// matmul multiplies tokens by a matrix, through whichever of gemv, gemm and cuBLASLt suits their number.
type matmul struct {
	*matrix
	plan    *plan
	name    string
	rowSet  op.RowSet
	outputs int
	epilogue

	// The staged gemv kernel reads source and applies norm. The others read in, which a rowPass has made.
	source, in buffer
	norm       norm
	out        buffer
	// residual adds the result to out. logits makes out float32.
	residual, logits bool
	// splitsLogits says that a float32Matmul follows its GEMM, which may therefore split K.
	splitsLogits bool
	// adapted says that an expand follows.
	adapted bool

	stagedGemv, unstagedGemv gemvVariant
	gemms                    []gemmVariant
	unpack                   kernel[unpackParams]
}

// epilogue is what turns sums into outputs.
type epilogue struct {
	activation op.Activation
	gated      bool
}

func (e epilogue) constants() constants {
	return constants{"ACTIVATION": e.activation, "GATED": e.gated, "SWIGLU_LIMIT": float32(op.SwiGLULimit), "SWIGLU_ALPHA": float32(op.SwiGLUAlpha)}
}

// workspace is the scratch memory that all layers share.
type workspace struct {
	partials, unpacked, blas    cu.Ptr
	partialBytes, unpackedBytes int
	// packed is where collectives lay the rows of a rectangle end to end.
	packed      cu.Ptr
	packedBytes int
	// factors is what the chunks of a recurrence have in advance of its scan.
	factors     cu.Ptr
	factorBytes int
}

func (w *workspace) reserve(p *plan) {
	w.packed, w.factors = p.memory.scratch(w.packedBytes), p.memory.scratch(w.factorBytes)
	w.partials, w.unpacked = p.memory.scratch(w.partialBytes), p.memory.scratch(w.unpackedBytes)
	if !p.hopper {
		w.blas = p.memory.scratch(cu.BLASWorkspaceBytes)
	}
}

func (p *plan) emitMatmul(o *fusedMatmul) {
	mm := &matmul{
		matrix: p.matrix(o.weight, o.gated), plan: p, rowSet: o.in.Rows, epilogue: o.epilogue,
		source: p.buffers[o.source], in: p.buffers[o.in], residual: o.residual != nil, adapted: o.adapted,
	}
	if o.prologue != nil {
		prologue := lastStage[*rowPass](p)
		mm.norm, prologue.gemvTokens = prologue.norm, mm.stagedTokens()
	}
	if !p.hopper && mm.hasGroups() {
		p.workspace.unpackedBytes = max(p.workspace.unpackedBytes, mm.rows*mm.kTiles()*128)
	}
	if o.output != nil {
		p.emitOutput(o.output, mm)
		return
	}
	mm.name, mm.out, mm.outputs = fmt.Sprint("linear ", mm.layout), p.buffers[o.out], paddedWidth(o.out.Width)
	if o.out.DType == op.F32 {
		p.emitFloat32Matmul(mm)
		return
	}
	if mm.mayLeavePartials() {
		bytes := p.partialBytes() * mm.rows * roundUp(p.maxRows(), 256)
		if p.hopper {
			bytes = min(bytes*maxSplits, splitKBytes)
		}
		p.workspace.partialBytes = max(p.workspace.partialBytes, bytes)
	}
	mm.needKernels()
	p.stages = append(p.stages, mm)
}

// partialBytes is the size of one number of the partials that a matmul leaves to a rowPass.
func (h hardware) partialBytes() int {
	if h.hopper {
		return 2
	}
	return 4
}

// mayLeavePartials is false for a matmul that Hopper's gemm always finishes: it applies the activation
// to whatever it stores, so it cannot split K for a matmul that has one.
func (mm *matmul) mayLeavePartials() bool { return !mm.plan.hopper || mm.epilogue == epilogue{} }

func (mm *matmul) needKernels() {
	mm.needGemvs()
	mm.needGemms()
	if !mm.plan.hopper && mm.hasGroups() {
		mm.unpack = need[unpackParams](mm.plan, kernelSpec{file: "unpack.cu", entry: "unpack"}, mm.layout.constants())
	}
}

func (mm *matmul) launch(ps *pass) {
	if tokens := ps.rows[mm.rowSet]; tokens > 0 {
		ps.partials = mm.multiply(ps, 0, tokens, mm.plan.workspace.partials)
	}
}

// multiply queues the matmul of some of the step's tokens. Any partials go to sums.
func (mm *matmul) multiply(ps *pass, first, tokens int, sums cu.Ptr) (left partials) {
	switch p := mm.plan; {
	case ps.rows[mm.rowSet] <= p.gemvTokens():
		mm.launchGemv(ps, tokens)
	case p.hopper || p.config.Deterministic || tokens <= mm.gemms[len(mm.gemms)-1].tile:
		left = mm.launchGemm(ps, first, tokens, sums)
	default:
		left = mm.launchBLAS(ps, first, tokens, sums)
	}
	ps.account(mm.name, mm.bytes()+tokens*(mm.in.rowBytes+mm.out.rowBytes), 2*tokens*mm.rows*mm.cols)
	return left
}

type unpackParams struct{ kTiles, out, rowScales cu.Ptr }

func (mm *matmul) launchBLAS(ps *pass, first, tokens int, sums cu.Ptr) partials {
	weights := mm.start
	if mm.hasGroups() {
		weights = mm.plan.workspace.unpacked
		mm.unpack.launch(ps.stream, cu.Grid{X: mm.kTiles(), Y: mm.rows / panelRows, Threads: 32}, unpackParams{mm.start, weights, mm.tensorScales})
	}
	stride := mm.in.rowBytes / mm.inputBytes()
	ps.blas.Multiply(cu.Matmul{
		DType: mm.plan.operandType(mm.layout), Tokens: tokens, Rows: mm.rows, Cols: stride,
		WeightStride: mm.kTiles() * 128 / mm.inputBytes(), InStride: stride,
	}, sums, mm.in.start.Add(first*mm.in.rowBytes), weights)
	return partials{sums, 1, tokens, mm.rows}
}
