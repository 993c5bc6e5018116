package cpu

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestPoolDoesEachItemOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := newPool(rapid.IntRange(1, 5).Draw(t, "threads"))
		defer p.close()
		s := rapid.SampledFrom([]grain{oneByOne, atLeast(0), atLeast(7), atLeast(1 << 20)}).Draw(t, "share")
		var callers sync.WaitGroup
		for _, items := range rapid.SliceOfN(rapid.IntRange(0, 300), 1, 3).Draw(t, "jobs") {
			callers.Go(func() {
				done, busy := make([]int, items), make([]atomic.Bool, p.threads)
				p.run(func(worker, from, to int) {
					if busy[worker].Swap(true) {
						t.Errorf("two tasks run as worker %d", worker)
					}
					for item := from; item < to; item++ {
						done[item]++
					}
					busy[worker].Store(false)
				}, items, s)
				for item, times := range done {
					if times != 1 {
						t.Errorf("item %d of %d was done %d times", item, items, times)
					}
				}
			})
		}
		callers.Wait()
	})
}

func TestIdleWorkersSleepAndWake(t *testing.T) {
	const threads = 4
	p := newPool(threads)
	defer p.close()
	for range 3 {
		for deadline := time.Now().Add(time.Minute); p.offered.sleepers.Load() < threads-1; time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatal("an idle worker still spins")
			}
		}
		// No task returns until every worker has one.
		var together sync.WaitGroup
		together.Add(threads)
		p.run(func(_, _, _ int) {
			together.Done()
			together.Wait()
		}, threads, oneByOne)
	}
}
