package optest

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// recorder writes a program and draws its parameters.
type recorder struct {
	model   op.Model
	random  *rand.Rand
	tensors int
}

// source serves a matrix as a checkpoint would.
type source struct {
	dtype op.DType
	rows  matrix
}

func (s source) ReadRows(dst []byte, first int) error {
	rowBytes := len(s.rows[0]) * s.dtype.Size()
	count := len(dst) / rowBytes
	if len(dst)%rowBytes != 0 || first < 0 || first+count > len(s.rows) {
		return fmt.Errorf("read of %d bytes from row %d, in %d rows of %d bytes", len(dst), first, len(s.rows), rowBytes)
	}
	for i, row := range s.rows[first : first+count] {
		s.dtype.Encode(dst[i*rowBytes:], row)
	}
	return nil
}

func (r *recorder) tensor(dtype op.DType, rows matrix) *op.Tensor {
	r.tensors++
	return &op.Tensor{
		Name: fmt.Sprint("tensor", r.tensors), DType: dtype, Rows: len(rows), Cols: len(rows[0]), Source: source{dtype, rows},
	}
}

// drawn returns a tensor that the back end draws itself.
func (r *recorder) drawn(dtype op.DType, rows, cols int, mean, deviation float32) *op.Tensor {
	r.tensors++
	return &op.Tensor{
		Name: fmt.Sprint("tensor", r.tensors), DType: dtype, Rows: rows, Cols: cols,
		Random: op.Distribution{Mean: mean, Deviation: deviation, Seed: r.random.Uint64()},
	}
}

func (r *recorder) normal(rows, cols int, mean, deviation float64) matrix {
	m := newMatrix(rows, cols)
	for _, row := range m {
		for i := range row {
			row[i] = float32(mean + deviation*r.random.NormFloat64())
		}
	}
	return m
}

func (r *recorder) gain(dtype op.DType, width int) *op.Tensor {
	return r.tensor(dtype, r.normal(1, width, 1, 0.25))
}

func (r *recorder) bias(dtype op.DType, width int) *op.Tensor {
	return r.tensor(dtype, r.normal(1, width, 0, 0.25))
}

// embeddings returns rows with a deviation near 1, in numbers that every precision holds exactly.
func (r *recorder) embeddings(rows, cols int) matrix {
	m := r.normal(rows, cols, 0, 1)
	for _, row := range m {
		r.plantPeak(row, 1)
	}
	return exact(m)
}

// projection returns a matrix that keeps its input's deviation, in rows that need different scales.
func (r *recorder) projection(outputs, inputs int) matrix {
	m := r.normal(outputs, inputs, 0, 1)
	unit := float32(math.Exp2(math.Round(math.Log2(float64(inputs)) / -2)))
	for _, row := range m {
		r.plantPeak(row, unit/float32(1+r.random.IntN(2)))
	}
	return m
}

// plantPeak scales a row by a power of two and makes its largest magnitude a prime times a power
// of two. Divided by the row's FP8 scale, no 16-bit number is then halfway between two codes, so
// every back end rounds them alike.
func (r *recorder) plantPeak(row []float32, scale float32) {
	primes := []float32{163, 179, 197, 211, 233, 251}
	peak := primes[r.random.IntN(len(primes))] / 64
	row[r.random.IntN(len(row))] = peak * float32(1-2*r.random.IntN(2))
	for i, x := range row {
		row[i] = min(max(x, -peak), peak) * scale
	}
}

// exact rounds m to numbers that float16 and bfloat16 share.
func exact(m matrix) matrix {
	m.round(op.BF16)
	m.round(op.F16)
	return m
}

// oneHot returns rows with a single 1, which moves one column to the right in each row and wraps.
func oneHot(rows, cols int) matrix {
	band := make([]float32, 2*cols)
	band[cols] = 1
	m := make(matrix, rows)
	for i := range m {
		m[i] = band[cols-i%cols:][:cols]
	}
	return m
}

func weightOf(t *op.Tensor, q op.Quantization) *op.Weight {
	return &op.Weight{Parts: []op.Part{{Matrix: t}}, Quantization: q}
}

var unquantized op.Quantization

// quantization returns a format with the group size that aloft would give it.
func quantization(format op.Format) op.Quantization {
	if format.Grouped() {
		return op.Quantization{Format: format, GroupSize: min(op.DefaultGroupSize, format.MaxGroupSize)}
	}
	return op.Quantization{Format: format}
}

// weight draws a matrix with a part for each number of outputs.
func (r *recorder) weight(dtype op.DType, q op.Quantization, biased bool, inputs int, outputs ...int) *op.Weight {
	w := &op.Weight{Quantization: q}
	for _, rows := range outputs {
		part := op.Part{Matrix: r.tensor(dtype, r.projection(rows, inputs))}
		if biased {
			part.Bias = r.bias(dtype, rows)
		}
		w.Parts = append(w.Parts, part)
	}
	return w
}

func (r *recorder) record(o op.Op) { r.model.Main = append(r.model.Main, o) }

// embed looks up the tokens' IDs, unless o.In is another input.
func (r *recorder) embed(o op.Embed) *op.Value {
	o.Out, o.In = &op.Value{Width: o.Table.Cols()}, cmp.Or(o.In, op.TokenIDs.Value())
	r.record(&o)
	return o.Out
}

// lookUp starts a program with the rows of table as they are.
func (r *recorder) lookUp(table matrix) *op.Value {
	return r.embed(op.Embed{Table: weightOf(r.tensor(op.BF16, table), unquantized), Scale: 1})
}

func (r *recorder) norm(o op.Norm) *op.Value {
	o.Out = new(*o.In)
	r.record(&o)
	return o.Out
}

func (r *recorder) add(a, b *op.Value) *op.Value {
	o := &op.Add{Out: new(*a), A: a, B: b}
	r.record(o)
	return o.Out
}

func (r *recorder) mul(o op.Mul) *op.Value {
	o.Out = new(*o.In)
	r.record(&o)
	return o.Out
}

func (r *recorder) linear(o op.Linear) *op.Value {
	o.Out = &op.Value{Width: o.Weight.Rows(), Rows: o.In.Rows}
	if o.Gated {
		o.Out.Width /= 2
	}
	r.record(&o)
	return o.Out
}

// attention adds a layer to the KV group of the given shape, which it makes if there is none.
func (r *recorder) attention(o op.Attention, shape op.StateGroup) *op.Value {
	o.Group = slices.IndexFunc(r.model.Groups, func(g op.StateGroup) bool {
		g.Layers = 0
		return g == shape
	})
	if o.Group < 0 {
		o.Group, r.model.Groups = len(r.model.Groups), append(r.model.Groups, shape)
	}
	o.Layer = r.model.Groups[o.Group].Layers
	r.model.Groups[o.Group].Layers++
	o.Out = &op.Value{Width: o.Heads * shape.HeadDim}
	r.record(&o)
	return o.Out
}

// pick returns the scored rows of v.
func (r *recorder) pick(v *op.Value) *op.Value {
	if v.Rows == op.ScoredTokens {
		return v
	}
	out := &op.Value{Width: v.Width, Rows: op.ScoredTokens}
	r.record(&op.Pick{Out: out, In: v})
	return out
}

func (r *recorder) output(o op.Output) {
	o.In = r.pick(o.In)
	r.record(&o)
}

// expose ends a program with v as its logits.
func (r *recorder) expose(v *op.Value) {
	r.output(op.Output{In: v, Weight: weightOf(r.tensor(op.BF16, oneHot(v.Width, v.Width)), unquantized)})
}
