package cpu

import (
	"math"
	"reflect"

	"github.com/aloft/aloft/internal/op"
)

// ropeTable holds the RoPE cosines and sines of a pass's tokens, for all layers with the same RoPE settings.
type ropeTable struct {
	*op.Rope
	m      *machine
	cosSin value // a token's cosines, then its sines
	task   task
}

// ropeTable returns the table for rope, and adds the node that fills it if the table is new.
func (m *machine) ropeTable(rope *op.Rope) *ropeTable {
	if rope == nil {
		return nil
	}
	for _, t := range m.ropes {
		if reflect.DeepEqual(t.Rope, rope) {
			return t
		}
	}
	t := &ropeTable{Rope: rope, m: m, cosSin: value{width: 2 * len(rope.Frequencies)}}
	t.task = t.fill
	reserve(&m.scratchMemory, &t.cosSin.numbers, m.pass.capacity*t.cosSin.width)
	m.ropes, m.nodes = append(m.ropes, t), append(m.nodes, t)
	return t
}

func (*ropeTable) name() string { return "rope table" }

func (t *ropeTable) run() { t.m.pool.run(t.task, len(t.m.pass.tokens), atLeast(16)) }

func (t *ropeTable) cost() (bytes, flops int) { return 4 * len(t.m.pass.tokens) * t.cosSin.width, 0 }

func (t *ropeTable) fill(_, from, to int) {
	for token := from; token < to; token++ {
		position, cosSin := float32(t.m.pass.tokens[token].position), t.cosSin.row(token)
		for pair, frequency := range t.Frequencies {
			sin, cos := math.Sincos(float64(float32(position * frequency)))
			cosSin[pair], cosSin[len(t.Frequencies)+pair] = float32(cos)*t.Gain, float32(sin)*t.Gain
		}
	}
}

func (t *ropeTable) rotate(head []float32, token int) {
	pairs := len(t.Frequencies)
	cosines, sines := t.cosSin.row(token)[:pairs], t.cosSin.row(token)[pairs:][:pairs]
	if t.Interleaved {
		for i, cos := range cosines {
			x, y := head[2*i], head[2*i+1]
			head[2*i], head[2*i+1] = x*cos-y*sines[i], x*sines[i]+y*cos
		}
		return
	}
	xs, ys := head[:pairs], head[pairs:][:pairs]
	for i, cos := range cosines {
		x, y := xs[i], ys[i]
		xs[i], ys[i] = x*cos-y*sines[i], x*sines[i]+y*cos
	}
}
