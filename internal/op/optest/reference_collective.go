package optest

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// collective has every rank send all of its In to the others, and then takes what the op asks for.
func (r *runner) collective(o *op.Collective, p *pass) error {
	shard := func(m matrix, i int) matrix { return m[len(m)*i/len(o.Ranks) : len(m)*(i+1)/len(o.Ranks)] }
	own, all := r.model.Placement.Share, newMatrix(len(p.tokens), 0)
	ins, err := r.tell(o, p.values[o.In], func(peer int) (rows, width int) {
		switch {
		case o.Kind == op.Send:
			return 0, 0
		case o.Kind == op.Receive && o.Out.Rows == op.OwnTokens:
			return r.model.Placement.OwnTokens(len(all)), o.Out.Width
		case o.Kind == op.Receive:
			return len(all), o.Out.Width
		case o.Kind == op.AllGather || o.Kind == op.AllToAllHeads:
			return len(shard(all, peer)), o.In.Width
		}
		return len(p.values[o.In]), o.In.Width
	})
	if err != nil || o.Kind == op.Send {
		return err
	}
	out := ins[0].clone()
	switch o.Kind {
	case op.Send, op.Receive:
	case op.AllReduce:
		for _, in := range ins[1:] {
			for i := range out {
				add(out[i], in[i])
			}
		}
	case op.Keep:
		out = shard(ins[own], own)
	case op.AllGather:
		out = slices.Concat(ins...)
	case op.AllToAllHeads:
		out = slices.Concat(ins...)
		for i, row := range out {
			out[i] = row[own*o.Out.Width:][:o.Out.Width]
		}
	case op.AllToAllTokens:
		for _, in := range ins[1:] {
			for i := range out {
				out[i] = append(out[i], in[i]...)
			}
		}
		out = shard(out, own)
	}
	p.values[o.Out] = out
	return nil
}

// tell sends in to each of the op's ranks, and returns the matrix that each sends back.
func (r *runner) tell(o *op.Collective, in matrix, shape func(peer int) (rows, width int)) ([]matrix, error) {
	numbers := slices.Concat(in...)
	encoded := make([]byte, 4*len(numbers))
	op.F32.Encode(encoded, numbers)
	var sends, receives []op.Message
	for peer, rank := range o.Ranks {
		rows, width := shape(peer)
		sends, receives = append(sends, op.Message{Rank: rank, Data: encoded}), append(receives, op.Message{Rank: rank, Data: make([]byte, 4*rows*width)})
	}
	filled := func(messages []op.Message) []op.Message {
		return slices.DeleteFunc(slices.Clone(messages), func(m op.Message) bool { return len(m.Data) == 0 })
	}
	err := r.config.Link.Exchange(filled(sends), filled(receives))
	var ins []matrix
	for peer, message := range receives {
		ins = append(ins, newMatrix(shape(peer)))
		for i, row := range ins[peer] {
			op.F32.Decode(row, message.Data[4*i*len(row):])
		}
	}
	return ins, err
}
