package cpu

import (
	"math"
	"reflect"

	"github.com/aloft/aloft/internal/op"
)

// ropeTable holds the turns of a pass's tokens, for all the layers that rotate alike.
type ropeTable struct {
	*op.Rope
	m     *machine
	turns value // a token's cosines, then its sines
	task  task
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
	t := &ropeTable{Rope: rope, m: m, turns: value{width: 2 * len(rope.Frequencies)}}
	t.task = t.fill
	reserve(&m.scratchMemory, &t.turns.numbers, m.pass.capacity*t.turns.width)
	m.ropes, m.nodes = append(m.ropes, t), append(m.nodes, t)
	return t
}

func (*ropeTable) name() string { return "rope table" }

func (t *ropeTable) run() { t.m.pool.run(t.task, len(t.m.pass.tokens), atLeast(16)) }

func (t *ropeTable) cost() (bytes, flops int) { return 4 * len(t.m.pass.tokens) * t.turns.width, 0 }

func (t *ropeTable) fill(_, from, to int) {
	for token := from; token < to; token++ {
		position, turns := float32(t.m.pass.tokens[token].position), t.turns.row(token)
		for pair, frequency := range t.Frequencies {
			sin, cos := math.Sincos(float64(float32(position * frequency)))
			turns[pair], turns[len(t.Frequencies)+pair] = float32(cos)*t.Gain, float32(sin)*t.Gain
		}
	}
}

func (t *ropeTable) rotate(head []float32, token int) {
	pairs := len(t.Frequencies)
	cosines, sines := t.turns.row(token)[:pairs], t.turns.row(token)[pairs:][:pairs]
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
