package grammar

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A user does jobs in which a slice of steps takes a millisecond of the fake clock.
type user struct {
	*Compiler
	account account
	worked  *atomic.Int64 // slices, of all users
}

func (u *user) work(ctx context.Context, slices int) error {
	return (&call{Compiler: u.Compiler, ctx: ctx, account: &u.account}).build(math.MaxInt, nil, func(b *builder) {
		for range slices {
			b.spend(sliceSteps + 1)
			time.Sleep(time.Millisecond)
			u.worked.Add(1)
		}
	})
}

// besideSlowGuides runs f while ten users for each lane do one job after another.
func besideSlowGuides(t *testing.T, modelRuns bool, f func(t *testing.T, u *user)) {
	synctest.Test(t, func(t *testing.T) {
		c, worked := NewCompiler(testWords, len(testWords), Options{ModelRuns: func() bool { return modelRuns }, Cores: 0.25}), new(atomic.Int64)
		busy, stop := context.WithCancel(ctx)
		var group sync.WaitGroup
		for i := range 30 {
			group.Go(func() {
				u := &user{Compiler: c, worked: worked}
				for !errors.Is(u.work(busy, []int{5, 50, 500}[i%3]), context.Canceled) {
					runtime.Gosched()
				}
			})
		}
		time.Sleep(10 * time.Second)
		f(t, &user{Compiler: c, worked: worked})
		stop()
		group.Wait()
		for i := range c.lanes {
			if lane := &c.lanes[i]; lane.taken || len(lane.waiting) > 0 {
				t.Errorf("lane %d is still in use", i)
			}
		}
	})
}

func TestSlowGuidesKeepToTheirCoresWhileTheModelRuns(t *testing.T) {
	for modelRuns, want := range map[bool][2]float64{true: {0.2, 0.26}, false: {1, 3.1}} {
		besideSlowGuides(t, modelRuns, func(t *testing.T, u *user) {
			before := u.worked.Load()
			time.Sleep(10 * time.Second)
			if cores := float64(u.worked.Load()-before) / 10_000; cores < want[0] || cores > want[1] {
				t.Errorf("with the model running: %v, they take %.2f cores", modelRuns, cores)
			}
		})
	}
}

// A round of the first lane's thirty users takes over a second, and one of their jobs up to 64 ms.
func TestAQuickGuideDoesNotWaitForARound(t *testing.T) {
	besideSlowGuides(t, true, func(t *testing.T, u *user) {
		for range 20 {
			began := time.Now()
			if err := u.work(ctx, 1); err != nil || time.Since(began) > 150*time.Millisecond {
				t.Errorf("a millisecond of work took %v: %v", time.Since(began), err)
			}
			time.Sleep(300 * time.Millisecond)
		}
	})
}

func TestNewcomersStarveNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, worked := newTestCompiler(), new(atomic.Int64)
		flood, stop := context.WithTimeout(ctx, time.Minute)
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() {
				for (&user{Compiler: c, worked: worked}).work(flood, 5) == nil {
					runtime.Gosched()
				}
			})
		}
		regular := &user{Compiler: c, worked: worked}
		for range 100 {
			if err := regular.work(flood, 5); err != nil {
				t.Fatal(err)
			}
		}
		stop()
		group.Wait()
	})
}
