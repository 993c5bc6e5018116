package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// stepProfile times the launches of one step with an event after each. That keeps the kernels from
// overlapping, so small ones look slower than they are in a step that is not profiled.
type stepProfile struct {
	events   []cu.Event
	launches []op.OpStats
}

// account ends the time of what was launched since its last call.
func (ps *pass) account(name string, bytes, flops int) {
	p := ps.profile
	if p == nil {
		return
	}
	if len(p.events) == len(p.launches) {
		p.events = append(p.events, ps.stream.NewEvent())
	}
	ps.stream.Record(p.events[len(p.launches)])
	p.launches = append(p.launches, op.OpStats{Name: name, Bytes: int64(bytes), FLOPs: int64(flops)})
}

// collect adds the launches of a finished step, which began at start, to stats.
func (p *stepProfile) collect(stream *cu.Stream, start cu.Event, stats *op.Stats) {
	for i, launch := range p.launches {
		launch.Time = stream.Between(start, p.events[i])
		stats.Record(launch)
		start = p.events[i]
	}
	p.launches = p.launches[:0]
}
