package sched

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cockroachdb/datadriven"
)

const (
	trafficSlots  = 8
	trafficBlocks = 160
	// smallTokens is the longest output of a small request.
	smallTokens = 12
)

// traffic is a scheduler with a seeded stream of small requests.
type traffic struct {
	script
	*testing.T
	random *rand.Rand
	steps  int
}

func eachSeed(t *testing.T, test func(c *traffic)) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			c := &traffic{T: t, random: rand.New(rand.NewPCG(seed, 0))}
			_, args, _ := datadriven.ParseLine(fmt.Sprintf("new slots=%d blocks=%d adapters=1 capacity=%s chunking=%s",
				trafficSlots, trafficBlocks, c.pick(string(NoEvict), string(MaxUtilization)), c.pick(string(ShortPassLong), string(EqualProgress))))
			c.script = newScript(t, &datadriven.TestData{CmdArgs: args})
			test(c)
		})
	}
}

func (c *traffic) pick(choices ...string) string { return choices[c.random.IntN(len(choices))] }

func (c *traffic) submit(format string, args ...any) *Request {
	c.add(c.T, fmt.Sprintf(format, args...)+fmt.Sprint(" salt=", c.random.Uint64()))
	return c.last
}

func (c *traffic) small(more string) *Request {
	return c.submit("small prompt=%d max=%d %s", 2+c.random.IntN(6), 1+c.random.IntN(smallTokens), more)
}

func (c *traffic) step() {
	c.run(1, false)
	c.steps++
}

func ended(r *Request) bool { return len(r.live) == 0 }

func TestNoStreamOfSmallRequestsStarvesALargeOne(t *testing.T) {
	eachSeed(t, func(c *traffic) {
		first := c.submit("first prompt=200 max=%d adapter=x %s", 1+c.random.IntN(60), c.pick("n=1", "n=4"))
		c.step()
		large := c.submit("large %s", c.pick("prompt=9 max=9 n=8", "prompt=630 max=2", "prompt=2 adapter=y", "prompt=561 max=2 n=8 adapter=y"))
		var smalls []*Request
		for sinceFirst := 0; !ended(large); {
			if ended(first) {
				sinceFirst++
			}
			// The large request may wait for the first one, and then for the small ones that passed it. After
			// that it must start.
			if c.steps > 500 || large.admission == 0 && sinceFirst > 3*smallTokens {
				c.Fatalf("after %d steps, %d sequence(s) with %d tokens have not ended (still queued: %v)", c.steps, len(large.live), large.promptLen, large.queued != nil)
			}
			for smalls = slices.DeleteFunc(smalls, ended); len(smalls) < 2*trafficSlots; {
				smalls = append(smalls, c.small(c.pick("", "n=2", "adapter=x")))
			}
			c.step()
		}
	})
}

func TestASmallRequestStartsAtOnceBesideLargeOnes(t *testing.T) {
	eachSeed(t, func(c *traffic) {
		c.submit("first prompt=20 max=200 adapter=x")
		for range 1 + c.random.IntN(2) {
			switch large := c.pick("list", "prompt=2 max=16 n=8", "prompt=630 max=2", "prompt=2 adapter=y"); large {
			case "list":
				c.submit("list prompt=2 max=16")
				for range 30 {
					c.submit("list prompt=2 max=16 follows")
				}
			default:
				c.submit("large %s", large)
			}
		}
		for c.step(); c.steps < 60; {
			r, arrived := c.small(c.pick("", "adapter=x")), c.steps
			for ; !ended(r); c.step() {
				if waited := c.steps - arrived; waited > len(r.Sequences[0].Output())+2 {
					c.Fatalf("at step %d the small request has %d tokens after %d steps", c.steps, len(r.Sequences[0].Output()), waited)
				}
			}
		}
	})
}

func TestSequencesThatShareSlotsAdvanceEvenly(t *testing.T) {
	s := newScript(t, &datadriven.TestData{})
	s.add(t, "other prompt=2 max=900")
	s.add(t, "wide prompt=2 max=300 n=8")
	s.run(300, false)
	for _, q := range s.last.Sequences {
		if got := len(q.Output()); got < 300*7/8-maxLead-2 {
			t.Errorf("sequence %d has %d tokens", q.Index, got)
		}
	}
}
