package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// maxSameGPURanks keeps a pointer to each rank within a kernel's parameters.
const maxSameGPURanks = 32

// sameGPU joins ranks that are all in one process and on one GPU, and so have one context. A rank
// reads the others' buffers in place. Events order the streams, and no host waits for the device.
type sameGPU struct {
	ready cu.Event
	taken []cu.Event // by rank

	lent, borrowed  []loan // by peer
	sends, receives []op.Message
}

// loan lets another rank read rows once ready is reached. That rank records taken when it has.
type loan struct {
	rectangle
	ready, taken cu.Event
}

type addParams struct {
	from          [maxSameGPURanks]cu.Ptr
	to            cu.Ptr
	ranks, octets int32
}

func newSameGPU(stream *cu.Stream, ranks int) *sameGPU {
	o := &sameGPU{ready: stream.NewEvent(), lent: make([]loan, ranks), borrowed: make([]loan, ranks)}
	for range ranks {
		o.taken = append(o.taken, stream.NewEvent())
	}
	return o
}

func (o *sameGPU) destroy(stream *cu.Stream) {
	for _, event := range append(o.taken, o.ready) {
		stream.DestroyEvent(event)
	}
}

// run meets the other ranks' hosts, so it cannot be part of a graph.
func (o *sameGPU) run(c *collective, ps *pass) {
	stream, link := ps.stream, c.plan.config.Link
	o.sends, o.receives = o.sends[:0], o.receives[:0]
	clear(o.borrowed)
	for peer, rank := range c.Ranks {
		sent, received := c.Regions(c.plan.placement, peer, ps.rows)
		if sent.Size() > 0 {
			o.lent[peer] = loan{c.in.rectangle(sent), o.ready, o.taken[rank]}
			o.sends = append(o.sends, op.Message{Rank: rank, Data: cu.Bytes(o.lent[peer : peer+1])})
		}
		if received.Size() > 0 {
			o.receives = append(o.receives, op.Message{Rank: rank, Data: cu.Bytes(o.borrowed[peer : peer+1])})
		}
	}
	stream.Record(o.ready)
	if stream.Fail(link.Exchange(o.sends, o.receives)); stream.Err() != nil {
		return
	}
	o.eachBorrowed(func(_ int, l loan) { stream.After(l.ready) })
	o.read(c, ps)
	o.eachBorrowed(func(_ int, l loan) { stream.Record(l.taken) })

	// An event can be awaited only once it has been recorded, so the loans go back first.
	stream.Fail(link.Exchange(o.receives, o.sends))
	for _, message := range o.sends {
		stream.After(o.taken[message.Rank])
	}
}

func (o *sameGPU) eachBorrowed(visit func(peer int, l loan)) {
	for peer, l := range o.borrowed {
		if l.bytes() > 0 {
			visit(peer, l)
		}
	}
}

func (o *sameGPU) read(c *collective, ps *pass) {
	if c.Kind != op.AllReduce {
		o.eachBorrowed(func(peer int, l loan) {
			_, received := c.Regions(c.plan.placement, peer, ps.rows)
			c.copyRows(ps, c.out.rectangle(received), l.rectangle)
		})
		return
	}
	if octets := o.borrowed[0].bytes() / octetBytes; octets > 0 {
		const threads = 256
		params := addParams{to: c.out.start, ranks: int32(len(c.Ranks)), octets: int32(octets)}
		o.eachBorrowed(func(peer int, l loan) { params.from[peer] = l.start })
		ps.stream.Fence()
		c.add.launch(ps.stream, cu.Grid{X: ceilDiv(octets, threads), Threads: threads}, params)
	}
}
