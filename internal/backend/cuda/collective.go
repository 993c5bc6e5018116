package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// collective is the stage of an op.Collective.
type collective struct {
	*op.Collective
	plan    *plan
	out, in buffer
	copy    kernel[copyParams]
	add     kernel[addParams]

	sends, receives []cu.Transfer
}

const octetBytes = 16

type copyParams struct {
	from, to                     cu.Ptr
	fromStride, toStride, octets int32
}

func (p *plan) emitCollective(o *op.Collective) {
	c := &collective{Collective: o, plan: p, in: p.buffers[o.In], out: p.buffers[o.Out]}
	c.copy = need[copyParams](p, kernelSpec{file: "copy_rows.cu", entry: "copy_rows"}, nil)
	c.add = need[addParams](p, kernelSpec{file: "add_ranks.cu", entry: "add_ranks"}, constants{"MAX_RANKS": maxSameGPURanks})
	if o.Kind == op.AllToAllHeads || o.Kind == op.AllToAllTokens {
		p.workspace.packedBytes = max(p.workspace.packedBytes, ceilDiv(p.maxRows(), len(o.Ranks))*max(c.in.rowBytes, c.out.rowBytes))
	}
	p.stages, p.collectives = append(p.stages, c), append(p.collectives, c)
}

func (c *collective) launch(ps *pass) {
	switch peers := &ps.peers; {
	case peers.sameGPU != nil:
		peers.sameGPU.run(c, ps)
	case peers.host != nil:
		c.throughHost(ps)
	case c.Kind != op.AllReduce:
		c.exchange(ps)
	case ps.rows[c.In.Rows] > 0:
		peers.tensorGroup.AllReduce(ps.stream, c.out.start, c.in.start, ps.rows[c.In.Rows]*c.In.Width, c.plan.config.DType)
	}
	ps.stream.Fence()
	sent, received := c.Regions(c.plan.placement, 0, ps.rows)
	ps.account(c.Kind.String(), 2*len(c.Ranks)*(sent.Size()+received.Size()), 0)
}

// throughHost waits for the stream, so it cannot be part of a graph.
func (c *collective) throughHost(ps *pass) {
	onHost := func(scratch *[]byte, v *op.Value) []byte {
		if v == nil {
			return nil
		}
		*scratch = padded(*scratch, 2*ps.rows[v.Rows]*v.Width)
		return (*scratch)[:2*ps.rows[v.Rows]*v.Width]
	}
	out, in := onHost(&ps.peers.out, c.Out), onHost(&ps.peers.in, c.In)
	if len(in) > 0 {
		ps.stream.Download(in, c.in.start)
	}
	if ps.stream.Wait() != nil {
		return
	}
	if ps.stream.Fail(ps.peers.host.Run(c.Collective, out, in, ps.rows)); len(out) > 0 {
		ps.stream.Upload(c.out.start, out)
	}
}

// rectangle is rows of device memory.
type rectangle struct {
	start                  cu.Ptr
	rows, rowBytes, stride int
}

func (b buffer) rectangle(r op.Region) rectangle {
	return rectangle{b.start.Add(r.Row*b.rowBytes + 2*r.Col), r.Rows, 2 * r.Cols, b.rowBytes}
}

func (r rectangle) bytes() int { return r.rows * r.rowBytes }

// packed returns r if its rows follow each other, as NCCL needs, and otherwise a place for it that
// is the peer's own.
func (c *collective) packed(r rectangle, peer int) rectangle {
	if r.rowBytes == r.stride {
		return r
	}
	return rectangle{c.plan.workspace.packed.Add(peer * r.bytes()), r.rows, r.rowBytes, r.rowBytes}
}

func (c *collective) exchange(ps *pass) {
	place := c.plan.placement
	c.sends, c.receives = c.sends[:0], c.receives[:0]
	for peer, rank := range c.Ranks {
		sent, received := c.Regions(place, peer, ps.rows)
		from, to := c.in.rectangle(sent), c.out.rectangle(received)
		if rank == place.Rank {
			c.copyRows(ps, to, from)
			continue
		}
		if from.bytes() > 0 {
			c.copyRows(ps, c.packed(from, peer), from)
			c.sends = append(c.sends, cu.Transfer{Rank: rank, Bytes: from.bytes(), Start: c.packed(from, peer).start})
		}
		if to.bytes() > 0 {
			c.receives = append(c.receives, cu.Transfer{Rank: rank, Bytes: to.bytes(), Start: c.packed(to, peer).start})
		}
	}
	ps.peers.all.Exchange(ps.stream, c.sends, c.receives)
	for peer, rank := range c.Ranks {
		if _, received := c.Regions(place, peer, ps.rows); rank != place.Rank {
			to := c.out.rectangle(received)
			c.copyRows(ps, to, c.packed(to, peer))
		}
	}
}

func (c *collective) copyRows(ps *pass, to, from rectangle) {
	const threads = 256
	if from.bytes() > 0 && to != from {
		ps.stream.Fence()
		c.copy.launch(ps.stream, cu.Grid{X: from.rows, Threads: threads},
			copyParams{from.start, to.start, int32(from.stride / octetBytes), int32(to.stride / octetBytes), int32(from.rowBytes / octetBytes)})
	}
}
