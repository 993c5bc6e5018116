package engine

import (
	"context"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
)

// budgeted is a guide that closes a reply's reasoning once it has used up its tokens. It gives way to the plain guide
// as soon as the reasoning is closed, or the reply turns out to have none.
type budgeted struct {
	executor.Guide
	// unclosed follows the reply for as long as its reasoning is still to come or under way.
	unclosed guide
	left     int
	// closing has a mask for each token of the closing marker that is still to be written.
	closing []op.Mask
	closes  bool
}

// withBudget adds the request's budget of reasoning tokens to its guide, if it has a budget.
func (e *Engine) withBudget(ctx context.Context, r *Request, g executor.Guide, source guideSource) (executor.Guide, error) {
	tokens, unclosed, closing, limited := r.Reply.Budget()
	if !limited {
		return g, nil
	}
	source.spec = unclosed
	tracker, err := e.compileGuide(ctx, source)
	if err != nil {
		return nil, err
	}
	ids := e.Unspaced(closing)
	if ids == nil {
		if ids, err = e.Encode(closing, false); err != nil {
			return nil, invalid.Field("thinking_token_budget", "cannot be used: %v", err)
		}
	}
	b := budgeted{Guide: g, unclosed: tracker.(guide), left: tokens}
	for _, id := range ids {
		mask := make(op.Mask, id/32+1)
		mask[id/32] = 1 << (id % 32)
		b.closing = append(b.closing, mask)
	}
	return b.checked(), nil
}

// checked starts the closing marker if that is due. It waits for the end of the opening marker, or of a character.
func (b budgeted) checked() budgeted {
	b.closes = b.left <= 0 && b.unclosed.state.CanEnd()
	return b
}

func (b budgeted) Mask() op.Mask {
	if b.closes {
		return b.closing[0]
	}
	return b.Guide.Mask()
}

func (b budgeted) Next(ctx context.Context, token int32) (_ executor.Guide, err error) {
	if b.Guide, err = b.Guide.Next(ctx, token); err != nil {
		return nil, err
	}
	switch {
	case b.closes && len(b.closing) > 1:
		b.closing = b.closing[1:]
		return b, nil
	case b.closes || !b.unclosed.Mask().Allows(token):
		return b.Guide, nil
	}
	next, err := b.unclosed.Next(ctx, token)
	if err != nil {
		return nil, err
	}
	b.unclosed, b.left = next.(guide), b.left-1
	return b.checked(), nil
}
