package optest

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/op"
)

func (r *runner) execute(o op.Op, p *pass) (err error) {
	switch o := o.(type) {
	case *op.Embed:
		p.values[o.Out], err = r.embed(o, p.tokens)
	case *op.Norm:
		p.values[o.Out] = r.norm(o, p.values[o.In])
	case *op.Linear:
		p.values[o.Out] = r.linear(o, p)
	case *op.Add:
		p.values[o.Out] = r.scaledSum(o, p.values[o.A], p.values[o.B])
	case *op.Mul:
		p.values[o.Out] = gated(o.Activation, p.view(o.Gate), p.values[o.In])
	case *op.Route:
		p.values[o.IDs], p.values[o.Weights] = route(o, p.values[o.Scores], r.vectors[o.Bias])
	case *op.Experts:
		p.values[o.Out] = r.experts(o, p.values[o.In], p.values[o.IDs], p.values[o.Weights])
	case *op.Attention:
		p.values[o.Out], err = r.attention(o, p.view(o.Q), p.view(o.K), p.view(o.V), p.tokensOf(o.Q.Rows))
	case *op.Conv:
		p.values[o.Out], err = r.conv(o, p)
	case *op.Recurrence:
		p.values[o.Out], err = r.recurrence(o, p)
	case *op.GatedNorm:
		p.values[o.Out] = r.gatedNorm(o, p.values[o.In], p.view(o.Gate))
	case *op.LatentAttention:
		p.values[o.Out], err = r.latentAttention(o, p)
	case *op.ShardRMS:
		p.values[o.Out] = shardRMS(o, p.view(o.In))
	case *op.JointNorm:
		p.values[o.Out] = r.jointNorm(o, p.view(o.In), p.values[o.Shards])
	case *op.Pick:
		for _, token := range p.scored {
			p.values[o.Out] = append(p.values[o.Out], p.values[o.In][token])
		}
	case *op.Output:
		r.output(o, p)
	case *op.Collective:
		err = r.collective(o, p)
	}
	for _, v := range op.Writes(o) {
		if v.DType == 0 {
			p.values[v].round(r.precision)
		}
	}
	return err
}

// tokensOf lists AllTokens or ScoredTokens.
func (p *pass) tokensOf(rows op.RowSet) (tokens []tokenRef) {
	if rows == op.AllTokens {
		return p.tokens
	}
	for _, token := range p.scored {
		tokens = append(tokens, p.tokens[token])
	}
	return tokens
}

// view returns the numbers of a value that may be some of another's columns.
func (p *pass) view(v *op.Value) (rows matrix) {
	if v == nil {
		return nil
	}
	for _, row := range p.values[v.Whole()] {
		rows = append(rows, row[v.Col:][:v.Width])
	}
	return rows
}

func opName(o op.Op) string {
	switch o := o.(type) {
	case *op.Linear:
		return fmt.Sprintf("linear %dx%d", o.Weight.Cols(), o.Weight.Rows())
	case *op.Collective:
		return o.Kind.String()
	default:
		return strings.ToLower(reflect.TypeOf(o).Elem().Name())
	}
}

func (r *runner) embed(o *op.Embed, tokens []tokenRef) (matrix, error) {
	out := newMatrix(len(tokens), o.Out.Width)
	for i, at := range tokens {
		index := at.position
		if o.In.Input == op.TokenIDs {
			index = r.slots[at.slot].tokens[at.position]
		}
		if !within(index, o.Table.Rows()) {
			return nil, fmt.Errorf("%v %d has no embedding", o.In.Input, index)
		}
		for col, x := range r.weights[o.Table].rows[index] {
			out[i][col] = x * o.Scale
		}
	}
	return out, nil
}

func sum(a, b matrix) matrix {
	out := a.clone()
	for i, row := range b {
		add(out[i], row)
	}
	return out
}

func (r *runner) scaledSum(o *op.Add, a, b matrix) matrix {
	out := sum(a, b)
	for _, row := range out {
		for col := range row {
			row[col] *= r.scaleOf(o.Scale, 0)
		}
	}
	return out
}

// scaleOf returns one number of an optional vector of scales.
func (r *runner) scaleOf(scales *op.Tensor, index int) float32 {
	if scales == nil {
		return 1
	}
	return r.vectors[scales][index]
}

func gated(activation op.Activation, gate, in matrix) matrix {
	out := in.clone()
	for i, row := range out {
		for col, x := range row {
			row[col] = float32(activate(activation, float64(gate[i][col%len(gate[i])])) * float64(x))
		}
	}
	return out
}

func (r *runner) norm(o *op.Norm, in matrix) matrix {
	out := in.clone()
	for _, row := range out {
		for group := range slices.Chunk(row, o.Gain.Cols) {
			normalize(group, o.Centered, o.Epsilon, r.vectors[o.Gain])
			add(group, r.vectors[o.Bias])
		}
	}
	return out
}

func normalize(row []float32, centered bool, epsilon float32, gain []float32) {
	var mean, variance float64
	if centered {
		for _, x := range row {
			mean += float64(x) / float64(len(row))
		}
	}
	for _, x := range row {
		deviation := float64(x) - mean
		variance += deviation * deviation / float64(len(row))
	}
	for i, x := range row {
		row[i] = float32((float64(x) - mean) / math.Sqrt(variance+float64(epsilon)) * float64(gain[i]))
	}
}

func (r *runner) linear(o *op.Linear, p *pass) matrix {
	out := r.project(p.values[o.In], o.Weight)
	r.adapt(o, p, out)
	for i, row := range out {
		for col := range o.Out.Width {
			if o.Gated {
				row[col] = float32(activateGated(o.Activation, float64(row[col]), float64(row[o.Out.Width+col])))
			} else {
				row[col] = float32(activate(o.Activation, float64(row[col])))
			}
		}
		out[i] = row[:o.Out.Width]
	}
	return out
}

// project returns in × wᵀ + bias.
func (r *runner) project(in matrix, w *op.Weight) matrix {
	if w.Quantization.Format == op.FormatFP8 {
		in = in.clone()
		for _, row := range in {
			quantize(row, w.Quantization)
		}
	}
	out := matmul(in, r.weights[w].rows)
	for _, row := range out {
		add(row, r.weights[w].bias)
	}
	return out
}

func activateGated(activation op.Activation, gate, up float64) float64 {
	if activation != op.ClampedSwiGLU {
		return activate(activation, gate) * up
	}
	gate, up = min(gate, 7), min(max(up, -7), 7)
	return (up + 1) * gate / (1 + math.Exp(-1.702*gate))
}

func activate(activation op.Activation, x float64) float64 {
	switch activation {
	case op.SiLU:
		return x / (1 + math.Exp(-x))
	case op.Sigmoid:
		return 1 / (1 + math.Exp(-x))
	case op.GELU:
		return x / 2 * (1 + math.Erf(x/math.Sqrt2))
	case op.GELUTanh:
		return x / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(x+0.044715*x*x*x)))
	case op.SquaredReLU:
		return max(x, 0) * max(x, 0)
	case op.ReLU:
		return max(x, 0)
	default:
		return x
	}
}

func (r *runner) output(o *op.Output, p *pass) {
	const tileRows = 64
	for tile := range slices.Chunk(p.values[o.In], tileRows) {
		for _, logits := range r.project(tile, o.Weight) {
			for token, logit := range logits {
				logits[token] = r.precision.Round(float32(softCap(float64(logit), o.SoftCap)))
			}
			at := p.tokens[p.scored[len(p.result.Scores)]]
			p.result.Scores = append(p.result.Scores, r.score(at, logits))
		}
	}
}

func softCap(x float64, limit float32) float64 {
	if limit == 0 {
		return x
	}
	return float64(limit) * math.Tanh(x/float64(limit))
}
