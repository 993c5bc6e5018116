package sched

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// loraSlotState tracks one LoRA slot: the device memory for one adapter. A LoRA slot is taken while a
// running request uses it, and afterwards keeps its adapter until another adapter needs it.
type loraSlotState struct {
	key    op.AdapterKey
	loaded bool
	// lastStart is the value of Scheduler.admissions when a request last took this LoRA slot.
	lastStart int
	taken     bool // as loraSlotFor last saw it
}

// loraSlotFor returns the LoRA slot that holds an adapter, or else the least recently used free one. It
// returns 0 if all are taken.
func (s *Scheduler) loraSlotFor(adapter *op.Adapter) (loraSlot int32) {
	loraSlots := s.loraSlots
	for i := range loraSlots {
		if loraSlots[i].taken = false; loraSlots[i].key == adapter.Key {
			return int32(i + 1)
		}
	}
	for _, r := range s.running {
		if r.loraSlot > 0 {
			loraSlots[r.loraSlot-1].taken = true
		}
	}
	for i, p := range loraSlots {
		if !p.taken && (loraSlot == 0 || p.lastStart < loraSlots[loraSlot-1].lastStart) {
			loraSlot = int32(i + 1)
		}
	}
	return loraSlot
}

// awaitsLoRASlot reports whether a waiting request must be skipped because it has no LoRA slot. So that the
// first such request cannot starve, later ones may only join a LoRA slot that is still in use by a request
// that did not pass it.
func (s *Scheduler) awaitsLoRASlot(r *Request) bool {
	if r.adapter == nil {
		return false
	}
	loraSlot, first := s.loraSlotFor(r.adapter), s.line.lacksLoRASlot
	if first != nil {
		return loraSlot == 0 || !slices.ContainsFunc(s.running, func(other *Request) bool { return other.loraSlot == loraSlot && !other.passed(first) })
	}
	if loraSlot == 0 {
		s.line.lacksLoRASlot = r
		s.turnAway(r)
	}
	return loraSlot == 0
}

// takeLoRASlot assigns a LoRA slot to a request that is being admitted, if it has an adapter.
func (s *Scheduler) takeLoRASlot(r *Request) {
	if r.adapter != nil {
		r.loraSlot = s.loraSlotFor(r.adapter)
		p := &s.loraSlots[r.loraSlot-1]
		*p = loraSlotState{key: r.adapter.Key, loaded: p.loaded && p.key == r.adapter.Key, lastStart: s.admissions}
	}
}

// loadAdapter adds the load of a running request's adapter to the step, unless an earlier step loaded it.
func (s *Scheduler) loadAdapter(r *Request) {
	if r.loraSlot > 0 && !s.loraSlots[r.loraSlot-1].loaded {
		s.loraSlots[r.loraSlot-1].loaded = true
		s.batch.Step.Loads = append(s.batch.Step.Loads, op.Load{LoRASlot: r.loraSlot, Adapter: r.adapter})
	}
}

// cacheSalt keeps different adapters from sharing prefix cache entries. The adapter's key has a fixed length
// and is present even without an adapter, so a user's salt cannot imitate a key.
func (spec *Spec) cacheSalt() string {
	var key op.AdapterKey
	if spec.Adapter != nil {
		key = spec.Adapter.Key
	}
	return string(key[:]) + spec.Salt
}
