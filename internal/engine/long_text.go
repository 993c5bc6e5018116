package engine

import (
	"context"

	"golang.org/x/sync/semaphore"
)

const (
	// shortTextBytes is the size up to which a text never waits for others.
	shortTextBytes = 256 << 10
	// longTextBudget is how many bytes of longer texts a process works on at once.
	longTextBudget = 8 << 20
)

// longTexts keeps a burst of requests from exhausting memory, since rendering or tokenizing a
// text takes many times its size.
var longTexts = semaphore.NewWeighted(longTextBudget)

// takeTurn waits until a text of so many bytes may be worked on, and returns the end of its turn.
func takeTurn(ctx context.Context, bytes int) (end func(), err error) {
	if bytes <= shortTextBytes {
		return func() {}, nil
	}
	share := int64(min(bytes, longTextBudget))
	if err := longTexts.Acquire(ctx, share); err != nil {
		return nil, err
	}
	return func() { longTexts.Release(share) }, nil
}
