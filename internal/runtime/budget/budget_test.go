package budget

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"
)

func used(b *Budget) int64 {
	bytes, _ := b.Usage()
	return bytes
}

func TestAFloodOfOneSizeLeavesRoomForSmallerRequests(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		limit := rapid.Int64Range(64*mib, 1024*mib).Draw(r, "limit")
		b, size := New(limit), rapid.Int64Range(2*smallBytes, limit/2).Draw(r, "size")
		flood := func(bytes int64) (admitted int) {
			for ; ; admitted++ {
				ctx, _ := b.Open(t.Context())
				if err := Charge(ctx, bytes); errors.Is(err, ErrFull) {
					return admitted
				} else if err != nil {
					r.Fatal(err)
				}
			}
		}
		if large, small := flood(size), flood(smallBytes); large == 0 || small < 10 || used(b) > limit {
			r.Errorf("%d large requests and then %d small ones hold %d bytes", large, small, used(b))
		}
	})
}

func TestWhatCanNeverFitIsToldSoHoweverFullTheBudgetIs(t *testing.T) {
	b := New(100 * mib)
	other, _ := b.Open(t.Context())
	ctx, _ := b.Open(t.Context())
	if err := errors.Join(Charge(other, 50*mib), Charge(ctx, 10*mib)); err != nil {
		t.Fatal(err)
	}
	if err := Charge(ctx, 65*mib); !errors.Is(err, ErrFull) {
		t.Errorf("the most that one request may take got %v", err)
	}
	if err := Charge(ctx, 70*mib); err == nil || err.Error() != "the request needs 80 MiB of host memory, and one request may take 75 MiB" || used(b) != 60*mib {
		t.Errorf("more got %v, with %d bytes charged", err, used(b))
	}
}

func TestWhatIsKeptCountsButBarsNoRequestForGood(t *testing.T) {
	b := New(80 * mib)
	b.Keep(b.KeepLimit())
	other, release := b.Open(t.Context())
	ctx, _ := b.Open(t.Context())
	if err := errors.Join(Charge(other, mib), Charge(ctx, 55*mib)); !errors.Is(err, ErrFull) {
		t.Errorf("beside another request: got %v", err)
	}
	release()
	if err := Charge(ctx, 60*mib); err != nil || used(b) != 70*mib {
		t.Errorf("alone: got %v, with %d bytes charged", err, used(b))
	}
}

func TestTheLastHolderRefundsTheAccount(t *testing.T) {
	b := New(mib)
	ctx, release := b.Open(t.Context())
	Of(ctx).Adjust(2 * mib)
	held := Of(ctx).Hold()
	release()
	release()
	if used(b) != 2*mib {
		t.Errorf("%d bytes are charged while the account is held", used(b))
	}
	held()
	if Of(ctx).Adjust(5); used(b) != 0 {
		t.Errorf("%d bytes are charged after the end", used(b))
	}
}

func TestAWaitingAccountWaitsForRoomOrItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(100 * mib)
		first, release := b.Open(t.Context())
		Of(first).Adjust(70 * mib)
		leaving, leave := context.WithCancel(t.Context())
		errs := make(chan error, 2)
		for _, ctx := range []context.Context{t.Context(), leaving} {
			ctx, _ := b.OpenWaiting(ctx)
			go func() { errs <- Charge(ctx, 50*mib) }()
		}
		synctest.Wait()
		leave()
		if err := <-errs; !errors.Is(err, context.Canceled) {
			t.Errorf("the one that left got %v", err)
		}
		release()
		if err := <-errs; err != nil || used(b) != 50*mib {
			t.Errorf("the one that stayed got %v, with %d bytes charged", err, used(b))
		}
	})
}

func TestWaitingAccountsDoNotWaitForEachOtherForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which fails on a deadlock
		b := New(100 * mib)
		var callers sync.WaitGroup
		for range 7 {
			ctx, release := b.OpenWaiting(t.Context())
			Of(ctx).Adjust(10 * mib)
			callers.Go(func() {
				defer release()
				time.Sleep(time.Second)
				if err := Charge(ctx, 20*mib); err != nil || used(b) > 90*mib {
					t.Errorf("got %v, with %d bytes charged", err, used(b))
				}
				time.Sleep(time.Second)
			})
		}
		callers.Wait()
	})
}

func TestCheckRefusesAWaitingAccountOnlyWhatCouldNeverFit(t *testing.T) {
	b := New(100)
	other, release := b.Open(t.Context())
	defer release()
	waiting, releaseWaiting := b.OpenWaiting(t.Context())
	defer releaseWaiting()
	Of(other).Adjust(90)
	if err := Of(waiting).Check(50); err != nil {
		t.Errorf("what would fit later gave %v", err)
	}
	if _, ok := errors.AsType[*TooLargeError](Of(waiting).Check(101)); !ok {
		t.Error("what could never fit passed")
	}
}
