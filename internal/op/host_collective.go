package op

import "slices"

// HostCollective runs collectives on values in host memory. It keeps its buffers from one to the next.
type HostCollective struct {
	Link      Link
	Placement Placement
	DType     DType

	sends, receives []Message
	targets         []Region // of receives
	buffers         [][]byte
	sums, addends   []float32
}

// Run fills out from every rank's in. An all-reduce adds in float32 and in the order of the ranks, so every
// rank gets the same bits, whatever else is in the step.
func (c *HostCollective) Run(o *Collective, out, in []byte, rows [RowSets]int) error {
	c.sends, c.receives, c.targets = c.sends[:0], c.receives[:0], c.targets[:0]
	for peer, rank := range o.Ranks {
		sent, received := o.Regions(c.Placement, peer, rows)
		if sent.Size() > 0 {
			data := c.buffer(sent)
			for row := range sent.Rows {
				copy(data[row*sent.Cols*c.DType.Size():], c.line(in, o.In, sent, row))
			}
			c.sends = append(c.sends, Message{rank, data})
		}
		if received.Size() > 0 {
			c.receives, c.targets = append(c.receives, Message{rank, c.buffer(received)}), append(c.targets, received)
		}
	}
	if err := c.Link.Exchange(c.sends, c.receives); err != nil || len(c.receives) == 0 {
		return err
	}
	if o.Kind == AllReduce {
		c.sum(out)
		return nil
	}
	for i, target := range c.targets {
		for row := range target.Rows {
			copy(c.line(out, o.Out, target, row), c.receives[i].Data[row*target.Cols*c.DType.Size():])
		}
	}
	return nil
}

// buffer returns room for the next message.
func (c *HostCollective) buffer(r Region) []byte {
	i := len(c.sends) + len(c.receives)
	if i == len(c.buffers) {
		c.buffers = append(c.buffers, nil)
	}
	c.buffers[i] = resized(c.buffers[i], r.Size()*c.DType.Size())
	return c.buffers[i]
}

// line returns one row of a region of v, whose elements are data.
func (c *HostCollective) line(data []byte, v *Value, r Region, row int) []byte {
	return data[((r.Row+row)*v.Width+r.Col)*c.DType.Size():][:r.Cols*c.DType.Size()]
}

func (c *HostCollective) sum(out []byte) {
	c.sums, c.addends = resized(c.sums, c.targets[0].Size()), resized(c.addends, c.targets[0].Size())
	clear(c.sums)
	for _, message := range c.receives {
		c.DType.Decode(c.addends, message.Data)
		for i, x := range c.addends {
			c.sums[i] += x
		}
	}
	c.DType.Encode(out, c.sums)
}

func resized[T any](scratch []T, n int) []T { return slices.Grow(scratch[:0], n)[:n] }
