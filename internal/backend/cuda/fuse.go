package cuda

import (
	"cmp"

	"github.com/aloft/aloft/internal/backend/liveness"
	"github.com/aloft/aloft/internal/op"
)

// The compiler's first pass regroups a program into the ops that the kernels implement. It works on values
// alone, and knows no address. A Llama layer becomes:
//
//	recorded:  Norm    Linear      Attention  Linear   Add  Norm  Linear      Linear   Add
//	fused:     row ··· matmul row  Attention  matmul+  row ······ matmul row  matmul+  row
//
// Every matmul is followed by a fusedRow, which finishes its split-K partials if it leaves any. A matmul
// marked + adds into the residual stream in its epilogue. At the smallest batches a gemv kernel normalizes and
// quantizes its own input (···), and then no fusedRow launches at all.

// fusedMatmul is a Linear or an Output, with what it has taken over from its neighbours.
type fusedMatmul struct {
	weight *op.Weight
	epilogue
	// in is ready to be multiplied. The staged gemv kernel makes the same from source, with the norm of prologue.
	in, source *op.Value
	prologue   *fusedRow // or nil
	// out is nil in an Output. With a residual, out is the sum of the two and takes the residual's buffer.
	out, residual *op.Value
	output        *op.Output // or nil
	// adapted says that a fusedExpand follows, in place of a fusedRow.
	adapted bool
}

func (m *fusedMatmul) Operands() op.Operands {
	return op.Operands{Reads: op.Fields(&m.in, &m.source, &m.residual), Writes: op.Fields(&m.out)}
}

func (m *fusedMatmul) InPlace() (result, operand *op.Value) { return inPlace(m.out, m.residual) }

// scaledInput returns the value whose scales are needed to finish the matmul's partials, or nil.
func (m *fusedMatmul) scaledInput() *op.Value {
	if m == nil || m.in.DType != op.FP8 {
		return nil
	}
	return m.in
}

// fusedMoE is a Route and its Experts, up to the experts' outputs. It keeps the routing and those outputs in
// scratch memory of its own, from which the next fusedRow combines them.
type fusedMoE struct {
	route   *op.Route
	experts *op.Experts
}

func (m *fusedMoE) Operands() op.Operands {
	return op.Operands{Reads: op.Fields(&m.route.Scores, &m.experts.In)}
}

// fusedRow is all that happens to a token between two matmuls. Each of its steps is optional:
//
//	in  = the partials of matmul, finished, or the outputs of moe, combined and added to residual
//	sum = (branchNorm(in) + add) * scales
//	out = norm(sum), quantized if out is FP8
type fusedRow struct {
	matmul                 *fusedMatmul
	moe                    *fusedMoE
	residual, in, add, sum *op.Value
	scales                 *op.Tensor // of moe's experts or of the sum, or nil
	branchNorm, norm       *op.Norm
	out                    *op.Value
}

func (r *fusedRow) Operands() op.Operands {
	if r.moe != nil {
		return op.Operands{Reads: op.Fields(&r.residual, &r.add), Writes: op.Fields(&r.in, &r.sum, &r.out)}
	}
	return op.Operands{Reads: op.Fields(&r.in, &r.add, new(r.matmul.scaledInput())), Writes: op.Fields(&r.sum, &r.out)}
}

func (r *fusedRow) InPlace() (result, operand *op.Value) { return inPlace(r.in, r.residual) }

func inPlace(result, residual *op.Value) (_, _ *op.Value) {
	if residual == nil {
		return nil, nil
	}
	return result, residual
}

// result is the last value that the row computes.
func (r *fusedRow) result() *op.Value { return cmp.Or(r.out, r.sum, r.in) }

// fuser holds the ops so far. Each new one may fuse into the last.
type fuser struct {
	hardware
	config op.Config
	ops    []op.Op
	// lastReaders indexes the program, as does current.
	lastReaders map[*op.Value]int
	current     int
}

func fuse(program op.Program, config op.Config, h hardware) []op.Op {
	f := &fuser{hardware: h, config: config, lastReaders: liveness.LastReaders(program)}
	for i, o := range program {
		f.current = i
		switch o := o.(type) {
		case *op.Linear:
			f.linear(o)
		case *op.Output:
			f.matmul(&fusedMatmul{weight: o.Weight, output: o}, o.In)
		case *op.Route: // its Experts come next
		case *op.Experts:
			moe := &fusedMoE{program[i-1].(*op.Route), o}
			f.ops = append(f.ops, moe, &fusedRow{moe: moe, in: o.Out, scales: o.Scales})
		case *op.Add:
			f.add(o)
		case *op.Norm:
			f.norm(o)
		default:
			f.ops = append(f.ops, o)
		}
	}
	return f.ops
}

// lastRow returns the last op if it is a fusedRow whose result is v. One that works on groups of columns fuses
// with nothing.
func (f *fuser) lastRow(v *op.Value) *fusedRow {
	if len(f.ops) > 0 {
		if r, ok := f.ops[len(f.ops)-1].(*fusedRow); ok && r.result() == v && (r.norm == nil || r.norm.Groups() == 1) {
			return r
		}
	}
	return nil
}

func (f *fuser) newRow(in *op.Value) *fusedRow {
	r := &fusedRow{in: in}
	f.ops = append(f.ops, r)
	return r
}

// diesHere reports whether no op after the current one reads v.
func (f *fuser) diesHere(v *op.Value) bool { return f.lastReaders[v] == f.current }

func (f *fuser) linear(o *op.Linear) {
	m := &fusedMatmul{weight: o.Weight, out: o.Out}
	if !f.config.Adapts(o) {
		m.epilogue = epilogue{o.Activation, o.Gated}
		f.matmul(m, o.In)
		if o.Out.DType != op.F32 { // a float32Matmul finishes its own partials
			f.newRow(o.Out).matmul = m
		}
		return
	}
	// The shrink keeps the matmul from fusing with the norm before it, so LoRA sees the input in 16 bits
	// whatever the weight's format.
	f.ops = append(f.ops, &fusedShrink{o})
	m.out, m.adapted = &op.Value{Width: o.Weight.Rows(), Rows: o.In.Rows}, true
	f.matmul(m, o.In)
	f.ops = append(f.ops, &fusedExpand{o, m})
}

// matmul appends a matmul of in. If it is the only reader of the row before it, that row becomes its prologue.
func (f *fuser) matmul(m *fusedMatmul, in *op.Value) {
	m.in, m.source = in, in
	quantizes := f.layoutOf(m.weight).isFP8()
	if r := f.lastRow(in); r != nil && r.add == nil && f.diesHere(in) {
		m.prologue = r
	} else if quantizes {
		m.prologue = f.newRow(in)
	}
	if m.prologue != nil {
		m.source = m.prologue.in
	}
	if quantizes {
		m.in = &op.Value{Width: in.Width, Rows: in.Rows, DType: op.FP8}
		m.prologue.out = m.in
	}
	f.ops = append(f.ops, m)
}

func (f *fuser) add(o *op.Add) {
	if f.addAfterNorm(o, o.A, o.B) || f.addAfterNorm(o, o.B, o.A) {
		return
	}
	if o.Scale != nil || !f.addInPlace(o.Out, o.A, o.B) && !f.addInPlace(o.Out, o.B, o.A) {
		r := f.newRow(o.A)
		r.add, r.sum, r.scales = o.B, o.Out, o.Scale
	}
}

// addAfterNorm joins an Add to the row whose norm computes branch. Neither that norm's input nor its result
// is then stored, so no later op may read them.
func (f *fuser) addAfterNorm(o *op.Add, stream, branch *op.Value) bool {
	r := f.lastRow(branch)
	switch {
	case r == nil || r.norm == nil:
		return false
	case stream == branch || !f.diesHere(branch) || f.lastReaders[r.in] >= f.current:
		return false
	case r.add != nil || r.residual != nil || r.matmul != nil && r.matmul.residual != nil: // a row adds only once
		return false
	case r.moe != nil && o.Scale != nil: // its scales are the experts'
		return false
	}
	r.branchNorm, r.norm, r.out = r.norm, nil, nil
	r.add, r.sum, r.scales = stream, o.Out, cmp.Or(o.Scale, r.scales)
	return true
}

// addInPlace has the matmul or the experts that compute branch add it straight into stream, if nothing
// else needs either of the two.
func (f *fuser) addInPlace(sum, stream, branch *op.Value) bool {
	r := f.lastRow(branch)
	if r == nil || r.in != branch || stream == branch || !f.diesHere(branch) || !f.diesHere(stream) {
		return false
	}
	switch m := r.matmul; {
	case m != nil && m.residual == nil && m.source != stream: // a block would overwrite what others have yet to read
		m.out, m.residual = sum, stream
	case r.moe != nil && r.residual == nil:
		r.residual = stream
	default:
		return false
	}
	r.in = sum
	return true
}

func (f *fuser) norm(o *op.Norm) {
	r := f.lastRow(o.In)
	if r == nil || r.norm != nil || o.Groups() > 1 {
		r = f.newRow(o.In)
	}
	r.norm, r.out = o, o.Out
}
