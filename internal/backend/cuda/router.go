package cuda

import (
	"cmp"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// routerParams is the twin of Router in kernels/top_k.cuh.
type routerParams struct{ logits, bias cu.Ptr }

// router returns what the kernels that choose experts need to know of a Route.
func (p *plan) router(o *op.Route) (routerParams, constants) {
	logits, size := p.buffers[o.Scores], cmp.Or(o.Scores.DType, p.config.DType).Size()
	return routerParams{logits.start, p.vector(o.Bias)}, constants{
		"EXPERTS": o.Scores.Width, "TOP_K": o.IDs.Width, "FLOAT32_LOGITS": o.Scores.DType == op.F32, "LOGIT_STRIDE": logits.rowBytes / size,
		"SELECTION_BIAS": o.Bias != nil, "SIGMOID_WEIGHTS": o.Sigmoid, "SIGMOID_EPSILON": float32(op.SigmoidEpsilon),
		"NORMALIZED": o.Normalized, "WEIGHT_SCALE": cmp.Or(o.Scale, 1), "EXPERT_GROUPS": o.Groups, "TOP_GROUPS": o.TopGroups,
	}
}

// float32Matmul is the stage of a Linear whose result is op.F32, as a router's logits may be. It finishes its own partials.
type float32Matmul struct {
	*matmul
	finish kernel[finishFloat32Params]
}

type finishFloat32Params struct {
	partials partialsParams
	out      cu.Ptr
}

func (p *plan) emitFloat32Matmul(mm *matmul) {
	mm.logits, mm.splitsLogits = true, true
	unsplitBytes := mm.out.rowBytes * roundUp(p.maxRows(), 256)
	p.workspace.partialBytes = max(p.workspace.partialBytes, unsplitBytes, min(unsplitBytes*maxSplits, splitKBytes))
	mm.needKernels()
	finish := need[finishFloat32Params](p, kernelSpec{file: "finish_float32.cu", entry: "finish_float32"}, constants{"HOPPER": false})
	p.stages = append(p.stages, &float32Matmul{mm, finish})
}

func (mm *float32Matmul) launch(ps *pass) {
	tokens := ps.rows[mm.rowSet]
	if tokens == 0 {
		return
	}
	if left := mm.multiply(ps, 0, tokens, mm.plan.workspace.partials); left.splits > 0 {
		mm.finish.launch(ps.stream, cu.Grid{X: tokens, Threads: 32}, finishFloat32Params{mm.partialsParams(left), mm.out.start})
		ps.account("finish matmul", (left.splits+1)*tokens*mm.out.rowBytes, 0)
	}
}
