package executor

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// Guide is how far a sequence has come in the text that it must write. It never changes, and its
// methods may be called from any goroutine.
type Guide interface {
	// Mask allows the tokens that may come next, end tokens included.
	Mask() op.Mask
	// Next is the guide after a token, or nil if the text cannot go on with it.
	Next(token int32) Guide
	// Complete reports whether the text may end here.
	Complete() bool
}

// mask gives the oldest step its masks. Every token before it has been committed by now, and the
// device is at work on its forward pass.
func (l *loop) mask() error {
	f := &l.flights[l.oldest]
	if l.inFlight == 0 || !f.unmasked {
		return nil
	}
	f.unmasked = false
	scored := f.Step.Scored()
	f.masks = slices.Grow(f.masks[:0], scored)[:scored]
	clear(f.masks)
	masks := f.masks
	for i, row := range f.Step.Rows {
		q := f.Sequences[i]
		if j := q.Request.Owner.(*job); j.guides != nil && j.result.Outputs[q.Index].Finish == NotFinished {
			guide, chosen := j.guides[q.Index], masks[int(row.Scored)-choices(row):row.Scored]
			for position := range chosen {
				if position > 0 {
					guide = guide.Next(q.Drafts[position-1])
				}
				chosen[position] = guide.Mask()
			}
		}
		masks = masks[row.Scored:]
	}
	return l.runner.Mask(f.masks)
}

// choices is how many of a row's last Scores hold a chosen token.
func choices(row op.Row) int {
	switch {
	case row.Verify:
		return int(row.Scored)
	case row.Sample:
		return 1
	}
	return 0
}

// allowed returns as many of tokens as can follow a guide.
func allowed(guide Guide, tokens []int32) []int32 {
	for i, token := range tokens {
		if guide = guide.Next(token); guide == nil {
			return tokens[:i]
		}
	}
	return tokens
}
