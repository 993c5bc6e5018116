package world

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// cut divides a step into at most n that, one after another, do the same. They have nearly equal
// numbers of tokens, so a long row may span several. None is Masked.
func cut(step *op.Step, n int) []op.Step {
	tokens := 0
	for _, row := range step.Rows {
		tokens += int(row.Count)
	}
	n = max(min(n, tokens), 1)
	pieces := make([]op.Step, n)
	pieces[0] = op.Step{Loads: step.Loads, Moves: step.Moves, Setups: step.Setups, Tokens: slices.Clip(step.Tokens), Mappings: step.Mappings}
	piece, taken := 0, 0
	for _, row := range step.Rows {
		for row.Count > 0 {
			end := tokens * (piece + 1) / n
			head := row
			head.Count = min(row.Count, int32(end-taken))
			row.Start, row.Count = row.Start+head.Count, row.Count-head.Count
			row.Scored = min(row.Scored, row.Count)
			head.Scored, head.Sample = head.Scored-row.Scored, head.Sample && row.Count == 0
			pieces[piece].Rows = append(pieces[piece].Rows, head)
			if taken += int(head.Count); taken == end {
				piece++
			}
		}
	}
	return pieces
}
