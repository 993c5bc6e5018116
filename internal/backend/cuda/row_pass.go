package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// rowPass is the work on each token between two matmuls. The matmuls do what they can of it
// themselves, and the pass launches only for the rest.
type rowPass struct {
	plan *plan
	// value is what the pass computes so far: the next op may fuse into it by reading that.
	value *op.Value

	// producer is the matmul whose output is in, or nil.
	producer *matmul
	// experts, unless nil, are combined into in, and with residual added to what it holds.
	experts  *moe
	residual bool
	in       buffer
	// add is added to in, and the result goes to sum.
	add, sum buffer
	norm     norm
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
	norm                 normParams
	out, tokenScales     cu.Ptr
	outStride            int32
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

func (p *plan) newRowPass(v *op.Value) *rowPass {
	r := &rowPass{plan: p, value: v, in: p.buffers.of[v]}
	p.stages = append(p.stages, r)
	return r
}

// openRowPass returns the last stage if it is a pass that computes v for one reader.
func (p *plan) openRowPass(v *op.Value) *rowPass {
	if r, ok := p.stages[len(p.stages)-1].(*rowPass); ok && r.value == v && p.buffers.readers[v] == 1 {
		return r
	}
	return nil
}

func (p *plan) lowerNorm(o *op.Norm) {
	// A matmul or an MoE layer adds its result straight into the residual stream, if nothing else needs either.
	r, stream := p.openRowPass(o.Add), p.buffers.of[o.In]
	switch mayFuse := r != nil && r.norm.kind == noNorm && p.buffers.readers[o.In] == 1; {
	case mayFuse && r.producer != nil && r.producer.source != stream:
		r.in, r.producer.out, r.producer.residual = stream, stream, true
		p.buffers.inherit(o.Sum, o.In)
	case mayFuse && r.experts != nil:
		r.in, r.residual = stream, true
		p.buffers.inherit(o.Sum, o.In)
	default:
		r = p.newRowPass(o.In)
		if o.Add != nil {
			r.add, r.sum = p.buffers.of[o.Add], p.buffers.place(o.Sum)
		}
	}
	r.norm = norm{rmsNorm, normParams{p.vector(o.Gain), p.vector(o.Bias), o.Epsilon}}
	if o.Centered {
		r.norm.kind = layerNorm
	}
	r.value, r.out = o.Out, p.buffers.place(o.Out)
}

// prepareInput arranges for v to reach a matmul in the form that it needs.
func (p *plan) prepareInput(mm *matmul, v *op.Value) {
	mm.in, mm.source = p.buffers.of[v], p.buffers.of[v]
	r := p.openRowPass(v)
	if r == nil || r.add.rowBytes > 0 {
		if !mm.isFP8() {
			return
		}
		r = p.newRowPass(v)
	}
	if mm.isFP8() {
		mm.in = p.buffers.quantized(v.Width)
		r.out = mm.in
	}
	mm.source, mm.norm, r.gemvTokens = r.in, r.norm, mm.stagedTokens()
}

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
		return min(roundUp(r.value.Width/8, 32), 512)
	}
	return rowThreads(r.value.Width)
}

func (r *rowPass) needKernels() {
	variant := func(add bool, e epilogue, source constants) kernel[rowPassParams] {
		return need[rowPassParams](r.plan, kernelSpec{file: "row_pass.cu", entry: "row_pass"}, e.constants().with(constants{
			"WIDTH": paddedWidth(r.value), "THREADS": r.threads(), "FINISH": false, "TOP_K": 0,
			"ADD": add, "NORM": r.norm.kind, "QUANTIZE": r.quantizes(),
		}).with(source))
	}
	if r.experts != nil {
		r.combining = variant(r.residual, epilogue{}, constants{"TOP_K": r.experts.TopK})
	} else if r.hasOutput() {
		r.plain = variant(r.add.rowBytes > 0, epilogue{}, nil)
	}
	if r.producer != nil && r.producer.mayLeavePartials() {
		r.finishing = variant(r.producer.residual, r.producer.epilogue, constants{"FINISH": true})
	}
}

func (r *rowPass) launch(ps *pass) {
	tokens, sums := ps.rows[r.value.Rows], ps.partials
	ps.partials = partials{}
	if tokens == 0 {
		return
	}
	k, params := r.plain, rowPassParams{
		in: r.in.start, add: r.add.start, sum: r.sum.start, norm: r.norm.params,
		out: r.out.start, tokenScales: r.out.scales, outStride: int32(r.out.rowBytes),
	}
	needsOutput := r.hasOutput() && tokens > r.gemvTokens
	name, rowBytes := "norm", r.in.rowBytes+r.add.rowBytes+r.sum.rowBytes+r.out.rowBytes
	switch m := r.experts; {
	case m != nil:
		k, name, rowBytes = r.combining, "combine", rowBytes+m.TopK*m.results.rowBytes
		params.routes, params.in, params.add, params.sum = m.routes, m.results.start, r.in.start, r.in.start
		if !needsOutput {
			params.out = 0
		}
	case sums.splits > 0:
		k, name, rowBytes = r.finishing, "finish matmul", rowBytes+sums.splits*sums.stride*r.plan.partialBytes()
		params.partials, params.add, params.sum = r.producer.partialsParams(sums), r.in.start, r.in.start
	case !needsOutput:
		return
	case r.norm.kind == noNorm:
		name = "quantize"
	}
	k.launch(ps.stream, cu.Grid{X: tokens, Threads: r.threads()}, params)
	ps.account(name, tokens*rowBytes, 0)
}
