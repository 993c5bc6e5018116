package sched

import (
	"fmt"
	"strings"
	"testing"
)

func TestPlantedFaultsTripTheChecks(t *testing.T) {
	// a and b are decoding, and queued waits for a slot.
	type scene struct {
		*Scheduler
		a, b, queued *Sequence
	}
	for name, c := range map[string]struct {
		plant func(scene)
		want  string
	}{
		"none":                              {func(scene) {}, "<nil>"},
		"two sequences share a slot":        {func(s scene) { s.a.slot = s.b.slot }, "is free or taken"},
		"a slot is lost and not the state":  {func(s scene) { s.a.slot = noSlot }, "is inSync with slot -1"},
		"a client's slots are miscounted":   {func(s scene) { s.a.Request.client.slots++ }, "counts 2 slots"},
		"a reservation leaks":               {func(s scene) { s.reserved[0]++ }, "reserved blocks"},
		"blocks are held unreserved":        {func(s scene) { s.unreserve(s.a.Request) }, "uses 6 blocks"},
		"a pool is overbooked":              {func(s scene) { s.a.Request.maxPositions *= 2; s.reserve(s.a.Request) }, "overbooked"},
		"a request ends with its blocks":    {func(s scene) { s.a.Request.live = nil }, "holders"},
		"a queued sequence has a state":     {func(s scene) { s.queued.become(needsSetup) }, "in the queue is needsSetup"},
		"priorities are out of order":       {func(s scene) { s.b.Request.priority++ }, "order of priority"},
		"a row is committed twice":          {func(s scene) { s.a.Commit() }, "no row in flight"},
		"a draft is accepted without a row": {func(s scene) { s.a.Accept() }, "no row has run"},
		"a row runs past the known tokens":  {func(s scene) { s.run(s.a, 2) }, "not known"},
		"a stopped sequence is held":        {func(s scene) { s.run(s.a, 1); s.Stop(s.a); s.Hold(s.a) }, "from stopped to held"},
		"a stopped sequence is abandoned":   {func(s scene) { s.Stop(s.a); s.Abandon(s.batch) }, "already published"},
	} {
		s := scriptWith(t, "slots=2 blocks=12")
		var sequences []*Sequence
		for _, name := range []string{"a", "b", "c"} {
			s.add(t, name+" prompt=9 max=9")
			sequences = append(sequences, &s.last.Sequences[0])
		}
		s.run(2, false)
		got := func() (failure any) {
			defer func() {
				if cause := recover(); cause != nil {
					failure = cause
				}
			}()
			c.plant(scene{s.Scheduler, sequences[0], sequences[1], sequences[2]})
			return s.Check()
		}()
		if !strings.Contains(fmt.Sprint(got), c.want) {
			t.Errorf("%s: got %v, want %q", name, got, c.want)
		}
	}
}
