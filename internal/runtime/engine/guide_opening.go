package engine

import (
	"bytes"
	"context"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/text/grammar"
	"github.com/aloft/aloft/internal/text/tokenizer"
)

// A SentencePiece-style decoder drops the space before a text's first word, so that "▁yes" opens a
// reply as "yes". A guide for such a text is compiled with a space in front. A first token that loses
// its space starts before that space, and any other after it.

// wordStarts classifies a vocabulary's tokens by how they decode at the start of a text.
type wordStarts struct {
	space int32 // the token that is only a space, or -1
	// changed has the tokens that decode differently at the start of a text, and unspaced those of them that
	// lose only their leading space.
	changed, unspaced op.Mask
}

func findWordStarts(t *tokenizer.Tokenizer) *wordStarts {
	words := (t.Size() + 31) / 32
	w := &wordStarts{space: -1, changed: make(op.Mask, words), unspaced: make(op.Mask, words)}
	for id := range int32(t.Size()) {
		whole, bare := t.TokenBytes(id), t.BareBytes(id)
		if len(bare) == len(whole) {
			continue
		}
		w.changed[id/32] |= 1 << (id % 32)
		if bytes.Equal(bare, whole[1:]) {
			w.unspaced[id/32] |= 1 << (id % 32)
		}
		if string(whole) == " " && w.space < 0 {
			w.space = id
		}
	}
	return w
}

// openingOf returns the vocabulary's word starts if the request's text drops its first space, and otherwise nil.
func (t *Text) openingOf(r *Request) *wordStarts {
	if t.newStream(r).NewDecoder().DropsSpace() && t.wordStarts().space >= 0 {
		return t.wordStarts()
	}
	return nil
}

// An opening is the extra state that a guide needs to accept the first token of a text.
type opening struct {
	*wordStarts
	beforeSpace grammar.State
}

// open returns g at the start of a grammar that begins with the added space.
func (g guide) open(ctx context.Context, start grammar.State, w *wordStarts) (executor.Guide, error) {
	spaced, err := g.at(ctx, start)
	if err != nil {
		return nil, err
	}
	if g.state, err = start.Next(ctx, w.space); err != nil {
		return nil, g.explain(ctx, err)
	}
	plain, err := g.at(ctx, g.state)
	if err != nil {
		return nil, err
	}
	g.opening, g.mask = &opening{w, start}, make(op.Mask, max(len(spaced.Mask()), len(plain.Mask())))
	for i := range g.mask {
		g.mask[i] = wordOf(plain.Mask(), i)&^wordOf(w.changed, i) | wordOf(spaced.Mask(), i)&wordOf(w.unspaced, i)
	}
	return g, nil
}

func wordOf(mask op.Mask, i int) uint32 {
	if i < len(mask) {
		return mask[i]
	}
	return 0
}
