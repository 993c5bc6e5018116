package cuda

import (
	"fmt"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// product multiplies tokens by a matrix, through whichever of gemv, gemm and cuBLASLt suits their number.
type product struct {
	*matrix
	plan    *plan
	name    string
	rowSet  op.RowSet
	outputs int
	ending

	// The staged gemv kernel reads source and applies norm. The others read in, which a rowPass has made.
	source, in buffer
	norm       norm
	out        buffer
	// residual adds the result to out. logits makes out float32.
	residual, logits bool
	// adapted says that an expand follows.
	adapted bool

	stagedGemv, unstagedGemv gemvVariant
	gemms                    []gemmVariant
	unpack                   kernel[unpackParams]
}

// ending is what turns sums into outputs.
type ending struct {
	activation op.Activation
	gated      bool
}

func (e ending) constants() constants { return constants{"ACTIVATION": e.activation, "GATED": e.gated} }

// workspace is the scratch memory that all products share.
type workspace struct {
	sums, unpacked, blas    cu.Ptr
	sumBytes, unpackedBytes int
	// packed is where collectives lay the rows of a rectangle end to end.
	packed      cu.Ptr
	packedBytes int
}

func (w *workspace) reserve(p *plan) {
	w.packed = p.memory.scratch(w.packedBytes)
	w.sums, w.unpacked = p.memory.scratch(w.sumBytes), p.memory.scratch(w.unpackedBytes)
	if !p.hopper {
		w.blas = p.memory.scratch(cu.BLASWorkspaceBytes)
	}
}

func (p *plan) newProduct(kind string, in *op.Value, w *op.Weight, e ending) *product {
	pr := &product{matrix: p.matrix(w, e.gated), plan: p, rowSet: in.Rows, outputs: w.Rows(), ending: e}
	pr.name = fmt.Sprint(kind, " ", pr.layout)
	if e.gated {
		pr.outputs /= 2
	}
	if !p.hopper && pr.hasGroups() {
		p.workspace.unpackedBytes = max(p.workspace.unpackedBytes, pr.rows*pr.cells()*128)
	}
	p.prepareInput(pr, in)
	return pr
}

func (p *plan) lowerLinear(o *op.Linear) {
	if p.config.Adapts(o) {
		p.lowerAdapted(o)
		return
	}
	pr := p.addProduct(o)
	p.newRowPass(o.Out).producer = pr
}

// addProduct appends a stage whose sums the next one must be able to finish.
func (p *plan) addProduct(o *op.Linear) *product {
	pr := p.newProduct("linear", o.In, o.Weight, ending{o.Activation, o.Gated})
	pr.out = p.buffers.placeApart(o.Out, pr.source)
	pr.outputs = paddedWidth(o.Out)
	if pr.mayLeaveSums() {
		bytes := p.sumBytes() * pr.rows * roundUp(p.maxRows(), 256)
		if p.hopper {
			bytes = min(bytes*maxSplits, splitSumBytes)
		}
		p.workspace.sumBytes = max(p.workspace.sumBytes, bytes)
	}
	p.stages = append(p.stages, pr)
	return pr
}

// sumBytes is the size of one of the sums that a product leaves to a rowPass.
func (h hardware) sumBytes() int {
	if h.hopper {
		return 2
	}
	return 4
}

// mayLeaveSums is false for a product that Hopper's gemm always finishes: it applies the activation
// to whatever it stores, so it cannot split the columns of a product that has one.
func (pr *product) mayLeaveSums() bool { return !pr.plan.hopper || pr.ending == ending{} }

func (pr *product) needKernels() {
	pr.needGemvs()
	pr.needGemms()
	if !pr.plan.hopper && pr.hasGroups() {
		pr.unpack = need[unpackParams](pr.plan, kernelSpec{file: "unpack.cu", entry: "unpack"}, pr.layout.constants())
	}
}

func (pr *product) launch(ps *pass) {
	if tokens := ps.rows[pr.rowSet]; tokens > 0 {
		ps.sums = pr.multiply(ps, 0, tokens, pr.plan.workspace.sums)
	}
}

// multiply queues the product of some of the step's tokens. Raw sums go to sums.
func (pr *product) multiply(ps *pass, first, tokens int, sums cu.Ptr) (left rawSums) {
	switch p := pr.plan; {
	case ps.rows[pr.rowSet] <= p.gemvTokens():
		pr.launchGemv(ps, tokens)
	case p.hopper || p.config.Deterministic || tokens <= pr.gemms[len(pr.gemms)-1].tile:
		left = pr.launchGemm(ps, first, tokens, sums)
	default:
		left = pr.launchBLAS(ps, first, tokens, sums)
	}
	ps.account(pr.name, pr.bytes()+tokens*(pr.in.rowBytes+pr.out.rowBytes), 2*tokens*pr.rows*pr.cols)
	return left
}

type unpackParams struct{ cells, out cu.Ptr }

func (pr *product) launchBLAS(ps *pass, first, tokens int, sums cu.Ptr) rawSums {
	weights := pr.start
	if pr.hasGroups() {
		weights = pr.plan.workspace.unpacked
		pr.unpack.launch(ps.stream, cu.Grid{X: pr.cells(), Y: pr.rows / stripRows, Threads: 32}, unpackParams{pr.start, weights})
	}
	stride := pr.in.rowBytes / pr.inputBytes()
	ps.blas.Multiply(cu.Product{
		DType: pr.plan.operandType(pr.layout), Tokens: tokens, Rows: pr.rows, Cols: stride,
		WeightStride: pr.cells() * 128 / pr.inputBytes(), InStride: stride,
	}, sums, pr.in.start.Add(first*pr.in.rowBytes), weights)
	return rawSums{sums, 1, tokens, pr.rows}
}
