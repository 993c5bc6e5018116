package sched

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// adapterPlace is the runner's room for one adapter. It is taken while a running request names it,
// and keeps its adapter afterwards until another needs the room.
type adapterPlace struct {
	key    op.AdapterKey
	loaded bool
	// lastStart is the count of admissions when a request last took the place.
	lastStart int
	taken     bool // as placeFor last saw it
}

// placeFor returns the place that has an adapter, or else the free one that was wanted longest ago, or else 0.
func (s *Scheduler) placeFor(adapter *op.Adapter) (place int32) {
	places := s.places
	for i := range places {
		if places[i].taken = false; places[i].key == adapter.Key {
			return int32(i + 1)
		}
	}
	for _, r := range s.running {
		if r.place > 0 {
			places[r.place-1].taken = true
		}
	}
	for i, p := range places {
		if !p.taken && (place == 0 || p.lastStart < places[place-1].lastStart) {
			place = int32(i + 1)
		}
	}
	return place
}

// awaitsPlace reports whether a waiting request must be passed over for want of a place. Behind the
// first such request, others may only join a place that it would have to wait for anyway.
func (s *Scheduler) awaitsPlace(r *Request) bool {
	if r.adapter == nil {
		return false
	}
	place, first := s.placeFor(r.adapter), s.line.lacksPlace
	if first != nil {
		return place == 0 || !slices.ContainsFunc(s.running, func(other *Request) bool { return other.place == place && !other.passed(first) })
	}
	if place == 0 {
		s.line.lacksPlace = r
		s.turnAway(r)
	}
	return place == 0
}

// takePlace gives a request that starts the place that it may need.
func (s *Scheduler) takePlace(r *Request) {
	if r.adapter != nil {
		r.place = s.placeFor(r.adapter)
		p := &s.places[r.place-1]
		*p = adapterPlace{key: r.adapter.Key, loaded: p.loaded && p.key == r.adapter.Key, lastStart: s.admissions}
	}
}

// loadAdapter has the step bring a running request's adapter, unless an earlier one did.
func (s *Scheduler) loadAdapter(r *Request) {
	if r.place > 0 && !s.places[r.place-1].loaded {
		s.places[r.place-1].loaded = true
		s.batch.Step.Loads = append(s.batch.Step.Loads, op.Load{LoRASlot: r.place, Adapter: r.adapter})
	}
}

// cacheSalt keeps apart the prefixes of different adapters. The key has a fixed length and is there
// even without an adapter, so no salt can pass for one.
func (spec *Spec) cacheSalt() string {
	var key op.AdapterKey
	if spec.Adapter != nil {
		key = spec.Adapter.Key
	}
	return string(key[:]) + spec.Salt
}
