package sched

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/runtime/kv"
)

// Check verifies all the invariants of the scheduler and its cache, as they hold after Next. It visits every
// request and block, so it is for tests.
func (s *Scheduler) Check() error {
	var tables []*kv.Table
	for _, r := range s.running {
		for _, q := range r.live {
			tables = append(tables, &q.table)
		}
	}
	return errors.Join(s.checkQueue(), s.checkRunning(), s.checkSlots(), s.checkReservations(), s.cache.Check(tables))
}

func (s *Scheduler) checkQueue() error {
	for r := s.queue.first(); r != nil; r = s.queue.after(r) {
		if len(r.live) == 0 || r.follows || slices.ContainsFunc(r.reserved, func(blocks int) bool { return blocks != 0 }) {
			return errors.New("a request in the queue has ended, follows another or has a reservation")
		}
		for _, q := range r.live {
			if q.state != waiting || q.slot != noSlot || q.computed != 0 {
				return fmt.Errorf("a sequence in the queue is %v, with slot %d and %d computed tokens", q.state, q.slot, q.computed)
			}
		}
	}
	return nil
}

func (s *Scheduler) checkRunning() error {
	for i, r := range s.running {
		switch {
		case i > 0 && s.running[i-1].priority < r.priority:
			return errors.New("the running requests are not in order of priority")
		case r.queued != nil:
			return errors.New("a running request is also in the queue")
		case r.adapter != nil && len(r.live) > 0 && s.loraSlots[r.loraSlot-1].key != r.adapter.Key:
			return fmt.Errorf("LoRA slot %d holds another adapter than its request's", r.loraSlot)
		}
		for j, q := range r.live {
			switch {
			case q.state == waiting || q.state == stopped || (q.state == awaitsFork) != (j > 0 && r.awaitsFork()):
				return fmt.Errorf("sequence %d of a running request is %v", q.Index, q.state)
			case q.slot == noSlot && q.isSetUp() || q.slot != noSlot && q.state == held:
				return fmt.Errorf("a sequence is %v with slot %d", q.state, q.slot)
			case q.inFlight < 0 || q.pending() < 0 || q.computed > r.maxPositions:
				return fmt.Errorf("a sequence has computed %d of %d tokens, with %d in flight", q.computed, len(q.Tokens), q.inFlight)
			}
		}
	}
	return nil
}

func (s *Scheduler) checkSlots() error {
	owners, byClient := make([]int, s.config.Slots), map[*client]int{}
	for _, slot := range s.freeSlots {
		owners[slot]++
	}
	for _, r := range s.running {
		for _, q := range r.live {
			if q.slot != noSlot {
				owners[q.slot]++
				byClient[r.client]++
			}
		}
	}
	if slot := slices.IndexFunc(owners, func(count int) bool { return count != 1 }); slot >= 0 {
		return fmt.Errorf("slot %d is free or taken %d times", slot, owners[slot])
	}
	for _, r := range s.running {
		if r.client.slots != byClient[r.client] {
			return fmt.Errorf("a client counts %d slots and has %d", r.client.slots, byClient[r.client])
		}
	}
	return nil
}

func (s *Scheduler) checkReservations() error {
	for g, stats := range s.cache.AppendStats(nil) {
		reserved := 0
		for _, r := range s.running {
			reserved += r.reserved[g]
		}
		lent := 0
		if stats.Recurrent {
			lent = s.lent
		}
		switch {
		case reserved != s.reserved[g]:
			return fmt.Errorf("group %d counts %d reserved blocks, and its requests have %d", g, s.reserved[g], reserved)
		case s.spare(g) < 0:
			return fmt.Errorf("group %d is overbooked by %d blocks", g, -s.spare(g))
		case stats.Used > reserved+lent+s.cache.Borrowed(g):
			return fmt.Errorf("group %d uses %d blocks, with only %d reserved and %d borrowed", g, stats.Used, reserved, s.cache.Borrowed(g))
		}
	}
	return nil
}
