package cpu

import (
	"iter"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// maxPassTokens bounds the activations, whatever the size of a step. Products are limited by
// arithmetic well before this, so larger passes would only leave the cache.
const maxPassTokens = 256

// pass is the part of a step that goes through the ops together.
type pass struct {
	capacity int
	place    op.Placement
	rows     []op.Row // of the step, or pieces of them
	tokens   []place
	scored   []int      // indexes of tokens
	scores   []op.Score // one for each of scored
	// firstScore is where scores begin in the step's.
	firstScore int
}

// place says where a token stands.
type place struct {
	slot, position int32
	// choose is set if the token that follows is to be chosen, and store if the slot keeps that choice.
	choose, store bool
}

// count is the number of rows in a value.
func (p *pass) count(rows op.RowSet) int {
	switch rows {
	case op.ScoredTokens:
		return len(p.scored)
	case op.OwnTokens:
		return p.place.OwnTokens(len(p.tokens))
	default:
		return len(p.tokens)
	}
}

// token returns the index among the pass's tokens of a value's row.
func (p *pass) token(set op.RowSet, row int) int {
	switch set {
	case op.ScoredTokens:
		return p.scored[row]
	case op.OwnTokens:
		return p.place.FirstOwnToken(len(p.tokens)) + row
	default:
		return row
	}
}

// cut sizes the result, and sets p to each of the nearly equal passes over rows in turn.
func (p *pass) cut(rows []op.Row, result *op.Result) iter.Seq[*pass] {
	return func(yield func(*pass) bool) {
		var tokens, scored int
		for _, row := range rows {
			tokens, scored = tokens+int(row.Count), scored+int(row.Scored)
		}
		result.Scores = slices.Grow(result.Scores[:0], scored)[:scored]
		size, scores := evenCut(tokens, p.capacity), result.Scores

		p.rows, p.tokens, p.scored = p.rows[:0], p.tokens[:0], p.scored[:0]
		for _, row := range rows {
			for row.Count > 0 {
				before := len(p.tokens)
				row = p.take(row, int32(size-before))
				if tokens -= len(p.tokens) - before; len(p.tokens) < size && tokens > 0 {
					continue
				}
				p.firstScore = len(result.Scores) - len(scores)
				p.scores, scores = scores[:len(p.scored)], scores[len(p.scored):]
				if !yield(p) {
					return
				}
				p.rows, p.tokens, p.scored = p.rows[:0], p.tokens[:0], p.scored[:0]
			}
		}
	}
}

// take adds at most room tokens of row to the pass, and returns the rest of the row.
func (p *pass) take(row op.Row, room int32) op.Row {
	count := min(row.Count, room)
	p.rows = append(p.rows, op.Row{Slot: row.Slot, Start: row.Start, Count: count})
	for range count {
		if row.Count <= row.Scored {
			p.scored = append(p.scored, len(p.tokens))
		}
		p.tokens = append(p.tokens, place{row.Slot, row.Start, row.Chooses(row.Start), row.Sample && row.Count == 1})
		row.Start++
		row.Count--
	}
	return row
}
