// Package budget counts the host memory that requests hold, so that a process refuses a request
// before it would run out. Each request has an Account, which travels in its context. Whatever is
// about to allocate for the request charges the account first.
package budget

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/dustin/go-humanize"
)

const (
	// smallBytes is the size of an ordinary request. Only requests up to this size may fill the whole
	// budget.
	smallBytes = 128 << 10
	// largeFraction is the fraction of a budget that the largest requests may fill.
	largeFraction = 0.75
	// LeastShare is the least that Account.Share can be.
	LeastShare = largeFraction
)

// ErrFull refuses a charge that would fit if other requests held less.
var ErrFull = errors.New("the memory for requests is in use")

// TooLargeError refuses a charge that would not fit even if no other request were open.
type TooLargeError struct{ NeedBytes, MostBytes int64 }

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the request needs %s of host memory, and one request may take %s", humanize.IBytes(uint64(e.NeedBytes)), humanize.IBytes(uint64(e.MostBytes)))
}

// Budget is the bytes that all requests may hold together. It is safe for concurrent use, as are
// its accounts.
type Budget struct {
	mu          sync.Mutex
	limit, used int64
	// waitingBytes is the part of used that is held by accounts that are waiting for room.
	waitingBytes int64
	// keptBytes is the part of used that belongs to no account.
	keptBytes int64
	// freed is closed when there may be more room. It is nil while nobody waits.
	freed chan struct{}
}

// New returns a budget of so many bytes.
func New(limitBytes int64) *Budget { return &Budget{limit: limitBytes} }

// Usage returns the bytes that are charged, and the most that may be.
func (b *Budget) Usage() (usedBytes, limitBytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used, b.limit
}

// SetLimit applies to later charges. What is charged already stays.
func (b *Budget) SetLimit(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = bytes
	b.wake()
}

// Keep charges for memory that stays when requests end, or refunds it if bytes is negative. It checks nothing, so the
// caller must keep no more than KeepLimit in all.
func (b *Budget) Keep(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used, b.keptBytes = b.used+bytes, b.keptBytes+bytes
	b.wake()
}

// KeepLimit is half of what the largest requests leave free, so that one of them and small ones still fit beside it.
func (b *Budget) KeepLimit() int64 {
	_, limit := b.Usage()
	return int64((1 - largeFraction) / 2 * float64(limit))
}

func (b *Budget) wake() {
	if b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

// fraction is how much of the budget an account of this size may fill. It falls by the same amount with each
// doubling of the size, so a flood of requests of any one size leaves room for all smaller ones.
func (b *Budget) fraction(bytes int64) float64 {
	if bytes <= smallBytes {
		return 1
	}
	doublings, most := math.Log2(float64(bytes)/smallBytes), math.Log2(max(largeFraction*float64(b.limit)/smallBytes, 1))
	return 1 - (1-largeFraction)*min(doublings/most, 1)
}

// Account is the charges of one request. The methods of a nil Account count nothing and refuse nothing.
type Account struct {
	budget *Budget
	waits  bool
	// The budget's lock guards these.
	bytes   int64
	holders int
}

type accountKey struct{}

// Open returns a context with a new account, whose charges fail with ErrFull while the budget has no room.
// All charges are refunded once release, and the release function of every Hold, have been called.
func (b *Budget) Open(ctx context.Context) (_ context.Context, release func()) {
	return (&Account{budget: b}).open(ctx)
}

// OpenWaiting is like Open, but its charges wait for room. It is for callers with no client to refuse.
func (b *Budget) OpenWaiting(ctx context.Context) (_ context.Context, release func()) {
	return (&Account{budget: b, waits: true}).open(ctx)
}

func (a *Account) open(ctx context.Context) (context.Context, func()) {
	return context.WithValue(ctx, accountKey{}, a), a.Hold()
}

// Of returns the account in a context, or nil.
func Of(ctx context.Context) *Account {
	a, _ := ctx.Value(accountKey{}).(*Account)
	return a
}

// Charge adds bytes to the context's account. It fails with a *TooLargeError, ErrFull or the context's cause.
func Charge(ctx context.Context, bytes int64) error {
	a := Of(ctx)
	if a == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	err := a.check(bytes)
	for a.waits && errors.Is(err, ErrFull) {
		if b.used == b.keptBytes+b.waitingBytes+a.bytes { // All other accounts wait too, so overdraw to avoid a deadlock.
			err = nil
		} else if err = a.wait(ctx); err == nil {
			err = a.check(bytes)
		}
	}
	if err == nil {
		a.add(bytes)
	}
	return err
}

// wait gives up the budget's lock until there may be more room.
func (a *Account) wait(ctx context.Context) error {
	b := a.budget
	if b.freed == nil {
		b.freed = make(chan struct{})
	}
	freed, held := b.freed, a.bytes
	b.waitingBytes += held
	b.mu.Unlock()
	select {
	case <-freed:
	case <-ctx.Done():
	}
	b.mu.Lock()
	b.waitingBytes -= held
	return context.Cause(ctx)
}

// Check returns the error that a charge would fail with now, and neither charges nor waits.
func (a *Account) Check(bytes int64) error {
	if a == nil {
		return nil
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if err := a.check(bytes); !a.waits || !errors.Is(err, ErrFull) {
		return err
	}
	return nil
}

func (a *Account) check(bytes int64) error {
	b, need := a.budget, a.bytes+bytes
	switch room := int64(b.fraction(need) * float64(b.limit)); {
	case need > room:
		return &TooLargeError{need, room}
	case b.used+bytes > room && b.used > b.keptBytes+a.bytes: // with no other request open, a retry would not help
		return ErrFull
	}
	return nil
}

// Adjust changes the account with no check: up for memory that is already allocated, or down as a refund.
func (a *Account) Adjust(bytes int64) {
	if a == nil {
		return
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.add(bytes)
}

func (a *Account) add(bytes int64) {
	if a.holders == 0 { // the account is closed, so a late charge would never be refunded
		return
	}
	a.bytes += bytes
	if a.budget.used += bytes; bytes < 0 {
		a.budget.wake()
	}
}

// Hold keeps the account's charges until release is called, for memory that can outlive the request's caller.
func (a *Account) Hold() (release func()) {
	if a == nil {
		return func() {}
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	a.holders++
	return sync.OnceFunc(func() {
		a.budget.mu.Lock()
		defer a.budget.mu.Unlock()
		if a.holders == 1 {
			a.add(-a.bytes)
		}
		a.holders--
	})
}

// Share is the fraction of the budget, or of another limit such as the queue's length, that a request of
// this account's size may fill: 1 for an ordinary request, and less for a larger one.
func (a *Account) Share() float64 {
	if a == nil {
		return 1
	}
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	return a.budget.fraction(a.bytes)
}
