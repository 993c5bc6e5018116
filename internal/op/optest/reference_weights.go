package optest

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// parameters holds a program's numbers as float32, with their quantization applied and undone.
type parameters struct {
	weights map[*op.Weight]weight
	vectors map[*op.Tensor][]float32
}

type weight struct {
	rows matrix
	bias []float32
}

func loadParameters(ctx context.Context, p *op.Model, precision op.DType, progress func(done, total int64)) (parameters, error) {
	loaded := parameters{map[*op.Weight]weight{}, map[*op.Tensor][]float32{}}
	for _, t := range p.Vectors() {
		rows, err := readTensor(t)
		if err != nil {
			return parameters{}, err
		}
		if !slices.ContainsFunc(p.Main, func(o op.Op) bool { route, ok := o.(*op.Route); return ok && route.Bias == t }) {
			rows.round(precision)
		}
		loaded.vectors[t] = rows[0]
	}

	var done, total int64
	for _, w := range p.Weights() {
		total += sourceBytes(w)
	}
	for _, w := range p.Weights() {
		if err := ctx.Err(); err != nil {
			return parameters{}, err
		}
		var stacked weight
		for _, part := range w.Parts {
			rows, err := readPart(part, w.Quantization)
			if err != nil {
				return parameters{}, err
			}
			bias := make([]float32, len(rows))
			add(bias, loaded.vectors[part.Bias])
			stacked = weight{append(stacked.rows, rows...), append(stacked.bias, bias...)}
		}
		stacked.rows.round(precision)
		loaded.weights[w] = stacked
		if done += sourceBytes(w); progress != nil {
			progress(done, total)
		}
	}
	return loaded, nil
}

func readPart(part op.Part, q op.Quantization) (matrix, error) {
	if part.Stored != nil {
		return readStored(part, q)
	}
	rows, err := readTensor(part.Matrix)
	parallel(len(rows), func(i int) { quantize(rows[i], q) })
	return rows, err
}

// readStored returns the numbers that a part's stored codes stand for.
func readStored(part op.Part, q op.Quantization) (matrix, error) {
	rows, scales := newMatrix(part.Matrix.Rows, part.Matrix.Cols), make([]float32, part.Stored.Scales.Cols)
	order := part.Stored.Order
	var stored op.StoredRows
	for i, row := range rows {
		if err := part.Stored.Read(&stored, i, 1); err != nil {
			return nil, err
		}
		part.Stored.Scales.DType.Decode(scales, stored.Scales)
		tensorScale := []float32{1}
		if q.Format.TensorScale {
			op.F32.Decode(tensorScale, stored.TensorScales)
		}
		for col := range order.Cols(len(row)) {
			input, bits, group := col, q.Format.Bits(), col/cmp.Or(q.GroupSize, len(row))
			if order != nil {
				input = int(order[col])
			}
			if input == op.NoInput {
				continue
			}
			code := int(stored.Codes[col*bits/8]) >> (col * bits % 8) & (1<<bits - 1)
			switch q.Format.Code {
			case op.E4M3:
				op.FP8.Decode(row[input:][:1], stored.Codes[col:])
				row[input] *= scales[group]
			case op.E2M1:
				row[input] = e2m1(code) * scales[group] * tensorScale[0]
			default:
				row[input] = op.Group{Scale: scales[group], Zero: stored.Zeros[group]}.Value(uint8(code))
			}
		}
	}
	return rows, nil
}

// e2m1 decodes a sign, two bits of exponent with a bias of 1, and one bit of mantissa.
func e2m1(code int) float32 {
	sign, exponent, fraction := float64(1-code>>3*2), code>>1&3, float64(code&1)/2
	if exponent == 0 {
		return float32(sign * fraction)
	}
	return float32(sign * math.Ldexp(1+fraction, exponent-1))
}

func readTensor(t *op.Tensor) (matrix, error) {
	rows := newMatrix(t.Rows, t.Cols)
	if t.Source == nil {
		random := rand.New(rand.NewPCG(t.Random.Seed, 0))
		for _, row := range rows {
			for i := range row {
				row[i] = t.DType.Round(t.Random.Mean + t.Random.Deviation*float32(random.NormFloat64()))
			}
		}
		return rows, nil
	}
	encoded := make([]byte, t.RowBytes())
	for i, row := range rows {
		if err := t.Source.ReadRows(encoded, i); err != nil {
			return nil, fmt.Errorf("reading %s: %w", t.Name, err)
		}
		t.DType.Decode(row, encoded)
	}
	return rows, nil
}

// quantize replaces each number of row by the one that its code stands for.
func quantize(row []float32, q op.Quantization) {
	switch q.Format {
	case op.Unquantized:
	case op.FormatFP8:
		scale := op.FP8Scale(row)
		for i, x := range row {
			row[i] = op.FP8.Round(x/scale) * scale
		}
	case op.FormatInt8, op.FormatInt4:
		codes := make([]uint8, q.GroupSize)
		for weights := range slices.Chunk(row, q.GroupSize) {
			group := q.Format.QuantizeGroup(codes, weights)
			for i := range weights {
				weights[i] = group.Value(codes[i])
			}
		}
	}
}

func sourceBytes(w *op.Weight) (bytes int64) {
	for _, part := range w.Parts {
		bytes += int64(part.Matrix.Rows) * int64(part.Matrix.RowBytes())
	}
	return bytes
}
