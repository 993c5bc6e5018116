package optest

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// A recurrent block has two rows for each layer.
const (
	convState = iota
	matrixState
)

// scan calls step for each token in turn, with its sequence's state, and stores what each row leaves.
func (r *runner) scan(at op.State, part, size int, p *pass, step func(token int, state []float32)) error {
	c, index := r.caches[at.Group], 2*at.Layer+part
	states, firsts, token := make(matrix, len(p.rows)), make([]int, len(p.rows)), 0
	for i, row := range p.rows {
		firsts[i], token, states[i] = token, token+int(row.Count), make([]float32, size)
		if row.Start > 0 {
			from := c.device[c.tables[tableEntry{row.Slot, row.StateEntry()}]]
			if from == nil || from[index] == nil {
				return fmt.Errorf("the state of slot %d was never written", row.Slot)
			}
			copy(states[i], from[index])
		}
	}
	parallel(len(p.rows), func(i int) {
		for token := range int(p.rows[i].Count) {
			step(firsts[i]+token, states[i])
		}
	})
	for i, row := range p.rows {
		to := &c.device[c.tables[tableEntry{row.Slot, op.WriteEntry}]]
		if *to == nil {
			*to = make(block, 2*c.Layers)
		}
		(*to)[index] = states[i]
	}
	return nil
}

func (r *runner) conv(o *op.Conv, p *pass) (matrix, error) {
	in, width, kernel := p.view(o.In), o.In.Width, r.vectors[o.Kernel]
	out := newMatrix(len(in), width)
	return out, r.scan(o.State, convState, (o.Taps()-1)*width, p, func(token int, earlier []float32) {
		inputs := slices.Concat(earlier, in[token])
		add(out[token], r.vectors[o.Bias])
		for col, bias := range out[token] {
			sum := float64(bias)
			for i := col; i < len(inputs); i += width {
				sum += float64(kernel[i]) * float64(inputs[i])
			}
			out[token][col] = float32(activate(op.SiLU, sum))
		}
		copy(earlier, inputs[width:])
	})
}

func (r *runner) recurrence(o *op.Recurrence, p *pass) (matrix, error) {
	q, k, v, steps := p.view(o.Q), p.view(o.K), p.view(o.V), p.view(o.Step)
	var betas matrix
	if o.Beta != nil {
		betas = p.view(o.Beta)
	}
	keyDim, valueDim, out := o.KeyDim(), o.ValueDim(), newMatrix(len(v), o.Out.Width)
	return out, r.scan(o.State, matrixState, keyDim*o.V.Width, p, func(token int, state []float32) {
		rates, decays := r.vectors[o.Rate], make([]float64, keyDim)
		for head := range o.Heads() {
			keyHead := head / (o.Heads() / o.KeyHeads)
			q, k := q[token][keyHead*keyDim:][:keyDim], k[token][keyHead*keyDim:][:keyDim]
			qScale, kScale := 1.0, 1.0
			if betas != nil {
				qScale, kScale = 1/math.Sqrt((dot(q, q)+op.UnitEpsilon)*float64(keyDim)), 1/math.Sqrt(dot(k, k)+op.UnitEpsilon)
			}
			delta := math.Log1p(math.Exp(float64(steps[token][head]) + float64(r.vectors[o.StepBias][head])))
			for key := range decays {
				decays[key] = math.Exp(-delta * float64(rates[(key*o.Heads()+head)%len(rates)]))
			}
			for col := head * valueDim; col < (head+1)*valueDim; col++ {
				s, value := state[col*keyDim:][:keyDim], float64(v[token][col])
				u := delta * value
				if betas != nil {
					u = activate(op.Sigmoid, float64(betas[token][head])) * (value - decays[0]*kScale*dot(s, k))
				}
				for i := range s {
					s[i] = float32(decays[i]*float64(s[i]) + kScale*float64(k[i])*u)
				}
				y := qScale * dot(s, q)
				if o.Skip != nil {
					y += float64(r.vectors[o.Skip][head]) * value
				}
				out[token][col] = float32(y)
			}
		}
	})
}

func (r *runner) gatedNorm(o *op.GatedNorm, in, gate matrix) matrix {
	out := in.clone()
	if o.GateFirst {
		out = gated(op.SiLU, gate, out)
	}
	for _, row := range out {
		for first := 0; first < len(row); first += o.GroupSize {
			normalize(row[first:][:o.GroupSize], false, o.Epsilon, r.vectors[o.Gain][first:])
		}
	}
	if o.GateFirst {
		return out
	}
	return gated(op.SiLU, gate, out)
}

// validateStates checks that the rows' recurrent blocks are mapped, and that only its writer uses a block.
func (c *cache) validateStates(rows []op.Row) error {
	writers := map[int32]int32{}
	for _, entry := range []int32{op.WriteEntry, op.ReadEntry} {
		for _, row := range rows {
			if entry == op.ReadEntry && (row.Start == 0 || row.Continues) {
				continue
			}
			id, mapped := c.tables[tableEntry{row.Slot, entry}]
			if !mapped {
				return fmt.Errorf("slot %d has no block at index %d", row.Slot, entry)
			}
			if writer, written := writers[id]; written && writer != row.Slot {
				return fmt.Errorf("block %d is written by slot %d while slot %d has it at index %d", id, writer, row.Slot, entry)
			}
			if entry == op.WriteEntry {
				writers[id] = row.Slot
			}
		}
	}
	return nil
}

func recurrentShapesAgree(m *op.Model, o op.Op) bool {
	stateAgrees := func(at op.State, size func(op.RecurrentShape) bool) bool {
		return within(int32(at.Group), len(m.Groups)) && within(int32(at.Layer), m.Groups[at.Group].Layers) && size(m.Groups[at.Group].Recurrent)
	}
	all := func(v *op.Value, width int) bool { return isView(v, width, op.AllTokens) }
	switch o := o.(type) {
	case *op.Conv:
		width := o.In.Width
		return *o.Out == op.Value{Width: width} && all(o.In, width) && o.Taps() >= 2 && o.Taps() <= op.MaxTaps &&
			isVector(o.Kernel, o.Taps()*width) && (o.Bias == nil || isVector(o.Bias, width)) &&
			stateAgrees(o.State, func(s op.RecurrentShape) bool { return s.Conv == (o.Taps()-1)*width })
	case *op.Recurrence:
		heads, rates := o.Heads(), o.Heads()
		if o.KeyHeads == 1 && o.ValueDim() == 1 && o.Beta == nil && o.Skip != nil && o.Selective() {
			rates *= o.KeyDim()
		}
		return heads%o.KeyHeads == 0 && all(o.Q, o.KeyHeads*o.KeyDim()) && all(o.K, o.Q.Width) && all(o.V, heads*o.ValueDim()) &&
			all(o.Step, heads) && (o.Beta == nil || all(o.Beta, heads)) && *o.Out == op.Value{Width: o.V.Width} &&
			isVector(o.StepBias, heads) && isVector(o.Rate, rates) && (o.Skip == nil || isVector(o.Skip, heads)) &&
			stateAgrees(o.State, func(s op.RecurrentShape) bool { return s.Matrices == o.KeyDim()*o.V.Width })
	case *op.GatedNorm:
		return *o.Out == *o.In && isView(o.Gate, o.In.Width, o.In.Rows) && isVector(o.Gain, o.In.Width) && o.In.Width%o.GroupSize == 0
	}
	return false
}
