package cpu

import (
	"iter"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// maxPassTokens bounds the memory for activations, whatever the size of a step. Matmuls are compute-bound
// well below this many tokens, so a larger pass would only overflow the CPU's caches.
const maxPassTokens = 256

// pass is the part of a step that goes through the ops together.
type pass struct {
	capacity  int
	placement op.Placement
	rows      []passRow
	tokens    []tokenRef
	scored    []int      // indexes of tokens
	scores    []op.Score // one for each of scored
	// firstScore is where scores begin in the step's.
	firstScore int
}

// passRow is a row of the step, or the chunk of it that a pass has room for.
type passRow struct {
	op.Row
	token int // the index of its first among the pass's
}

// tokenRef identifies a token of a pass by its sequence's slot and its position.
type tokenRef struct {
	slot, position int32
	// choose is set if the next token is sampled here, and store if the slot keeps that sample.
	choose, store bool
}

// count is the number of rows in a value.
func (p *pass) count(rows op.RowSet) int {
	switch rows {
	case op.ScoredTokens:
		return len(p.scored)
	case op.OwnTokens:
		return p.placement.OwnTokens(len(p.tokens))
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
		return p.placement.FirstOwnToken(len(p.tokens)) + row
	default:
		return row
	}
}

// split sizes the result, divides rows into nearly equal passes, and sets p to each of them in turn.
func (p *pass) split(rows []op.Row, result *op.Result) iter.Seq[*pass] {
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
	scored := max(row.Scored-(row.Count-count), 0)
	p.rows = append(p.rows, passRow{op.Row{Slot: row.Slot, Start: row.Start, Count: count, Scored: min(scored, count), Continues: row.Continues}, len(p.tokens)})
	row.Continues = true
	for range count {
		if row.Count <= row.Scored {
			p.scored = append(p.scored, len(p.tokens))
		}
		p.tokens = append(p.tokens, tokenRef{row.Slot, row.Start, row.Chooses(row.Start), row.Sample && row.Count == 1})
		row.Start++
		row.Count--
	}
	return row
}
