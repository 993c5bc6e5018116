package model

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/op"
)

// ScaleKVCache gives each attention layer the scales of an FP8 KV cache, and refuses a model that such a
// cache would ruin.
//
// The scales need no calibration data. Keys and values are projections of a norm's output, whose length is
// fixed, so the weights bound them for every input. That bound is mapped to the top of FP8's range. Typical
// values are about √width times smaller, and FP8 keeps its full precision down to 2⁻¹⁴ of the bound.
func ScaleKVCache(ctx context.Context, m *op.Model) error {
	writer := map[*op.Value]op.Op{}
	for _, o := range m.Main {
		for _, v := range op.Writes(o) {
			writer[v] = o
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	var readers []*op.Attention
	writers := map[op.State]*op.Attention{}
	for _, o := range m.Main {
		if a, ok := o.(*op.Attention); ok && !a.WritesKV() {
			readers = append(readers, a)
		} else if ok {
			writers[a.State] = a
			group.Go(func() error {
				if a.HeadNorm != nil && a.HeadNorm.Values {
					headDim := m.Groups[a.Group].HeadDim
					return setExponents(a, headDim, 0, math.Sqrt(float64(headDim)))
				}
				p, ok := findProjections(a, writer, m.Placement)
				if !ok {
					return errors.New("the model's keys and values are not projections of a norm, so nothing bounds them")
				}
				if err := context.Cause(ctx); err != nil {
					return err
				}
				return p.scale(a, m.Groups[a.Group].HeadDim)
			})
		}
	}
	err := group.Wait()
	for _, a := range readers {
		a.KeyExponent, a.ValueExponent = writers[a.State].KeyExponent, writers[a.State].ValueExponent
	}
	return err
}

// findProjections follows q, k and v back to the parts of the weight that compute them.
func findProjections(a *op.Attention, writer map[*op.Value]op.Op, at op.Placement) (p projections, ok bool) {
	for _, v := range []*op.Value{a.Q, a.K, a.V} {
		source, row := writer[v.Whole()], v.Col
		if allToAll, ok := source.(*op.Collective); ok {
			source, row = writer[allToAll.In], row+at.Share*allToAll.Out.Width
		}
		if joint, ok := source.(*op.JointNorm); ok {
			p.joint, source, row = joint, writer[joint.In.Whole()], row+joint.In.Col
		}
		linear, ok := source.(*op.Linear)
		if !ok {
			return p, false
		}
		if p.norm, ok = writer[linear.In].(*op.Norm); !ok {
			return p, false
		}
		for _, part := range linear.Weight.Decoded(op.F32).Parts {
			if row == 0 && part.Matrix.Rows == v.Width {
				p.parts = append(p.parts, part)
			}
			row -= part.Matrix.Rows
		}
	}
	return p, len(p.parts) == 3
}

// projections are a layer's q, k and v, and the norm that they read.
type projections struct {
	parts []op.Part
	norm  *op.Norm
	joint *op.JointNorm // of q and k, or nil
}

// channel describes one output of a projection: offset + spread × (a coordinate of the normalized input).
type channel struct{ offset, spread float64 }

func (p projections) scale(a *op.Attention, headDim int) error {
	keys, err := p.channels(p.parts[1])
	if err != nil {
		return err
	}
	values, err := p.channels(p.parts[2])
	if err != nil {
		return err
	}
	if p.joint != nil {
		gain, err := readVector(p.joint.KGain, len(keys))
		if err != nil {
			return err
		}
		return setExponents(a, headDim, normBound(gain, len(keys)*max(p.joint.ShardCount, 1)), p.bound(values))
	}
	if a.HeadNorm == nil && slices.ContainsFunc(keys, func(k channel) bool { return math.Abs(k.offset) > biasFactor*k.spread }) {
		if err := p.checkKeyBiases(a, keys, headDim); err != nil {
			return err
		}
	}
	return setExponents(a, headDim, p.bound(keys), p.bound(values))
}

// setExponents takes the bounds of k before QK norm and RoPE, and of v as it is cached.
func setExponents(a *op.Attention, headDim int, keyBound, valueBound float64) error {
	if a.HeadNorm != nil {
		gain, err := readVector(a.HeadNorm.KGain, headDim)
		if err != nil {
			return err
		}
		keyBound = normBound(gain, headDim)
	}
	if a.Rope != nil {
		keyBound *= math.Sqrt2 * float64(a.Rope.Gain)
	}
	a.KeyExponent, a.ValueExponent = exponentFor(keyBound), exponentFor(valueBound)
	return nil
}

// normBound bounds the results of an RMSNorm over so many numbers.
func normBound(gain []float32, width int) float64 {
	return math.Sqrt(float64(width)) * float64(max(slices.Max(gain), -slices.Min(gain)))
}

func (p projections) bound(channels []channel) (bound float64) {
	for _, c := range channels {
		bound = max(bound, math.Abs(c.offset)+c.spread*math.Sqrt(float64(p.norm.Out.Width)))
	}
	return bound
}

// exponentFor returns the exponent of the scale for a bound. The scale is a power of two, so that it adds no
// rounding error. The headroom allows for weight quantization and LoRA adapters.
func exponentFor(bound float64) int {
	const headroom, limit = 1.25, 60
	_, exponent := math.Frexp(headroom * bound / op.MaxFP8)
	return min(max(exponent, -limit), limit)
}

// FP8 rounds a key to 4 significant bits whatever its scale. If a large bias uses those up, little is left
// for the part that tells one token from another. A head is refused when the rounding moves its attention
// logits by more than maxScoreError, and by biasFactor times as much as without the bias.
const (
	maxScoreError = 1
	biasFactor    = 4
)

func (p projections) checkKeyBiases(a *op.Attention, keys []channel, headDim int) error {
	const rounding = 0.026 // FP8's relative error, as a root mean square
	queries, err := p.channels(p.parts[0])
	if err != nil {
		return err
	}
	for head := range a.Heads {
		kvHead := head / (a.Heads * headDim / len(keys))
		var fromBias, fromRest float64
		for i, k := range keys[kvHead*headDim:][:headDim] {
			q := queries[head*headDim+i]
			weight := math.Hypot(q.offset, q.spread) * float64(a.Scale) * rounding
			fromBias, fromRest = math.Hypot(fromBias, weight*k.offset), math.Hypot(fromRest, weight*k.spread)
		}
		if fromBias > maxScoreError && fromBias > biasFactor*fromRest {
			layer, _, _ := strings.Cut(p.parts[1].Matrix.Name, ".qkv")
			return fmt.Errorf("the keys of %s have biases so large that FP8 would move attention logits by about %.1f: keep this model's cache in 16 bits",
				layer, fromBias)
		}
	}
	return nil
}

// channels reads a projection's weights a few rows at a time.
func (p projections) channels(part op.Part) ([]channel, error) {
	matrix := part.Matrix
	gain, err := readVector(p.norm.Gain, matrix.Cols)
	if err != nil {
		return nil, err
	}
	shift, err := readVector(p.norm.Bias, matrix.Cols)
	if err != nil {
		return nil, err
	}
	bias, err := readVector(part.Bias, matrix.Rows)
	if err != nil {
		return nil, err
	}
	describe := func(row []float32) channel {
		var offset, squares float64
		for i, w := range row {
			scaled := float64(w) * float64(gain[i])
			offset, squares = offset+float64(w*shift[i]), squares+scaled*scaled
		}
		return channel{offset, math.Sqrt(squares)}
	}
	if matrix.Source == nil {
		row, _ := readVector(matrix, matrix.Cols) // a random tensor reads no file, so this cannot fail
		return slices.Repeat([]channel{{spread: describe(row).spread}}, matrix.Rows), nil
	}

	const rowsAtOnce = 64
	channels := make([]channel, 0, matrix.Rows)
	raw, row := make([]byte, rowsAtOnce*matrix.RowBytes()), make([]float32, matrix.Cols)
	for first := 0; first < matrix.Rows; first += rowsAtOnce {
		rows := raw[:min(rowsAtOnce, matrix.Rows-first)*matrix.RowBytes()]
		if err := matrix.Source.ReadRows(rows, first); err != nil {
			return nil, fmt.Errorf("reading %s: %w", matrix.Name, err)
		}
		for encoded := range slices.Chunk(rows, matrix.RowBytes()) {
			matrix.DType.Decode(row, encoded)
			c := describe(row)
			c.offset += float64(bias[len(channels)])
			channels = append(channels, c)
		}
	}
	return channels, nil
}

// readVector returns a vector's values. It returns zeros for nil, and for a random tensor repeats the root
// mean square of its distribution.
func readVector(t *op.Tensor, length int) ([]float32, error) {
	switch {
	case t == nil:
		return make([]float32, length), nil
	case t.Source == nil:
		return slices.Repeat([]float32{float32(math.Hypot(float64(t.Random.Mean), float64(t.Random.Deviation)))}, length), nil
	}
	raw, numbers := make([]byte, t.RowBytes()), make([]float32, length)
	if err := t.Source.ReadRows(raw, 0); err != nil {
		return nil, fmt.Errorf("reading %s: %w", t.Name, err)
	}
	t.DType.Decode(numbers, raw)
	return numbers, nil
}
