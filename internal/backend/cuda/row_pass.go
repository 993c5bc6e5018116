package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// rowPass is the stage of a fusedRow. The matmuls on either side do what they can of its work themselves,
// and it launches only for the rest.
type rowPass struct {
	plan *plan
	// A token is groups rows of this width.
	width, groups int
	rowSet        op.RowSet

	// producer is the matmul whose output is in, or nil.
	producer *matmul
	// experts, unless nil, are combined into in, and with residual added to what it holds.
	experts  *moe
	residual bool
	in       buffer
	// add is added to in after its branchNorm, and the result goes to sum.
	add, sum buffer
	// scales are those of the experts or of the sum, if scaled.
	scales           cu.Ptr
	scaled           bool
	branchNorm, norm norm
	// out gets the normalized or quantized row.
	out buffer
	// Up to gemvTokens, out's only reader is a gemv kernel that starts from in, and does not need it.
	gemvTokens int

	finishing, combining, plain kernel[rowPassParams]
}

// norm is an op.Norm's settings on the device.
type norm struct {
	kind   normKind
	params normParams
}

func (p *plan) newNorm(o *op.Norm) norm {
	if o == nil {
		return norm{}
	}
	n := norm{rmsNorm, normParams{p.vector(o.Gain), p.vector(o.Bias), o.Epsilon}}
	if o.Centered {
		n.kind = layerNorm
	}
	return n
}

type normKind int

const (
	noNorm normKind = iota
	rmsNorm
	layerNorm
)

type normParams struct {
	gain, bias cu.Ptr
	epsilon    float32
}

type rowPassParams struct {
	partials             partialsParams
	routes, in, add, sum cu.Ptr
	branchNorm, norm     normParams
	out, tokenScales     cu.Ptr
	outStride            int32
	scales               cu.Ptr
}

// partials is what a matmul leaves to be finished: [splits][splitTokens][stride]. The zero value
// means that it finished its result itself.
type partials struct {
	start                       cu.Ptr
	splits, splitTokens, stride int
}

// partialsParams is the twin of Partials in kernels/partials.cuh.
type partialsParams struct {
	start, rowScales, tokenScales, bias cu.Ptr
	splits, splitTokens, stride         int32
}

func (mm *matmul) partialsParams(sums partials) partialsParams {
	return partialsParams{sums.start, mm.rowScales, mm.in.scales, mm.bias, int32(sums.splits), int32(sums.splitTokens), int32(sums.stride)}
}

func (p *plan) emitRowPass(o *fusedRow) {
	r := &rowPass{
		plan: p, width: o.in.Width, groups: 1, scales: p.vector(o.scales), scaled: o.scales != nil, rowSet: o.in.Rows, residual: o.residual != nil,
		in: p.buffers[o.in], add: p.buffers[o.add], sum: p.buffers[o.sum], out: p.buffers[o.out],
	}
	if o.matmul != nil {
		r.producer = lastStage[*matmul](p)
	} else if o.moe != nil {
		r.experts = lastStage[*moe](p)
	}
	r.branchNorm, r.norm = p.newNorm(o.branchNorm), p.newNorm(o.norm)
	if n := o.norm; n != nil {
		r.width, r.groups = n.Gain.Cols, n.Groups()
	}
	r.needKernels()
	p.stages = append(p.stages, r)
}

func (r *rowPass) adds() bool      { return r.add.rowBytes > 0 }
func (r *rowPass) quantizes() bool { return r.out.scales != 0 }
func (r *rowPass) hasOutput() bool { return r.out.rowBytes > 0 }

// rowThreads gives each at least two octets of a row, so that enough loads are in flight.
func rowThreads(width int) int {
	octets := ceilDiv(width, 8)
	share := max(ceilDiv(octets, 512), 2)
	return roundUp(ceilDiv(octets, share), 32)
}

// threads is higher with experts, where one octet takes a load for each route.
func (r *rowPass) threads() int {
	if r.experts != nil {
		return min(roundUp(r.width/8, 32), 512)
	}
	return rowThreads(r.width)
}

func (r *rowPass) needKernels() {
	variant := func(residual bool, e epilogue, source constants) kernel[rowPassParams] {
		return need[rowPassParams](r.plan, kernelSpec{file: "row_pass.cu", entry: "row_pass"}, e.constants().with(constants{
			"WIDTH": paddedWidth(r.width), "THREADS": r.threads(), "FINISH": false, "TOP_K": 0,
			"BRANCH_NORM": r.branchNorm.kind, "ADD": residual || r.adds(), "SCALED": r.scaled, "NORM": r.norm.kind, "QUANTIZE": r.quantizes(),
		}).with(source))
	}
	if r.experts != nil {
		r.combining = variant(r.residual, epilogue{}, constants{"TOP_K": r.experts.TopK()})
	} else if r.hasOutput() || r.adds() {
		r.plain = variant(false, epilogue{}, nil)
	}
	if r.producer != nil && r.producer.mayLeavePartials() {
		r.finishing = variant(r.producer.residual, r.producer.epilogue, constants{"FINISH": true})
	}
}

func (r *rowPass) launch(ps *pass) {
	tokens, sums := ps.rows[r.rowSet], ps.partials
	ps.partials = partials{}
	if tokens == 0 {
		return
	}
	k, params := r.plain, rowPassParams{
		in: r.in.start, add: r.add.start, sum: r.sum.start, branchNorm: r.branchNorm.params, norm: r.norm.params,
		out: r.out.start, tokenScales: r.out.scales, outStride: int32(r.out.rowBytes / r.groups), scales: r.scales,
	}
	if (r.experts != nil || sums.splits > 0) && !r.adds() { // the pass completes in, which may hold the residual
		params.add, params.sum = r.in.start, r.in.start
	}
	needsOutput := r.hasOutput() && tokens > r.gemvTokens
	name, rowBytes := "norm", r.in.rowBytes+r.add.rowBytes+r.sum.rowBytes+r.out.rowBytes
	switch m := r.experts; {
	case m != nil:
		k, name, rowBytes = r.combining, "combine", rowBytes+m.TopK()*m.results.rowBytes
		params.routes, params.in = m.routes, m.results.start
		if !needsOutput {
			params.out = 0
		}
	case sums.splits > 0:
		k, name, rowBytes = r.finishing, "finish matmul", rowBytes+sums.splits*sums.stride*r.plan.partialBytes()
		params.partials = r.producer.partialsParams(sums)
	case r.adds() && !r.hasOutput():
		name = "add"
	case !needsOutput:
		return
	case r.norm.kind == noNorm:
		name = "quantize"
	}
	k.launch(ps.stream, cu.Grid{X: tokens * r.groups, Threads: r.threads()}, params)
	ps.account(name, tokens*rowBytes, 0)
}
