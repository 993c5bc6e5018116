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
// text takes up to 60 times its size.
var longTexts = semaphore.NewWeighted(longTextBudget)

// takeTurn waits until a text of so many bytes may be worked on, and returns the end of its turn.
func takeTurn(bytes int) (end func()) {
	if bytes <= shortTextBytes {
		return func() {}
	}
	share := int64(min(bytes, longTextBudget))
	_ = longTexts.Acquire(context.Background(), share) // only a context's end fails it
	return func() { longTexts.Release(share) }
}
