package executor

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// Guide is how far a sequence has come in the text that it must write. It never changes, and its
// methods may be called from any goroutine.
type Guide interface {
	// Mask allows the tokens that may come next, end tokens included. An error fails the request.
	Mask() (op.Mask, error)
	// Next is the guide after a token. Where the text cannot go on with that, its Mask fails.
	Next(token int32) (next Guide, allowed bool)
	// Complete reports whether the text is whole, and nothing can follow it.
	Complete() bool
}

// nothing is the mask of a guide that cannot go on. The commit of its position ends the sequence.
var nothing = op.Mask{0}

func maskOf(guide Guide) op.Mask {
	if mask, err := guide.Mask(); err == nil {
		return mask
	}
	return nothing
}

// whyNoToken explains a guided position without a choice. It is no error if the text is complete, as
// when min_tokens bans the end token that alone could follow.
func whyNoToken(guide Guide) error {
	if _, err := guide.Mask(); err != nil || guide.Complete() {
		return err
	}
	return ErrNoToken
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
					guide, _ = guide.Next(q.Drafts[position-1])
				}
				chosen[position] = maskOf(guide)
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
		var ok bool
		if guide, ok = guide.Next(token); !ok {
			return tokens[:i]
		}
	}
	return tokens
}
