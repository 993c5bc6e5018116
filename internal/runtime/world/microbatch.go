package world

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// splitStep divides a step into at most n micro-batches, which in order have the same effect as the
// step. They have nearly equal numbers of tokens, so a long row may span several. None is Masked.
func splitStep(step *op.Step, n int) []op.Step {
	tokens := 0
	for _, row := range step.Rows {
		tokens += int(row.Count)
	}
	n = max(min(n, tokens), 1)
	parts := make([]op.Step, n)
	parts[0] = op.Step{Loads: step.Loads, Moves: step.Moves, Setups: step.Setups, Tokens: slices.Clip(step.Tokens), Mappings: step.Mappings}
	part, taken := 0, 0
	for _, row := range step.Rows {
		for row.Count > 0 {
			end := tokens * (part + 1) / n
			head := row
			head.Count = min(row.Count, int32(end-taken))
			row.Start, row.Count, row.Continues = row.Start+head.Count, row.Count-head.Count, true
			row.Scored = min(row.Scored, row.Count)
			head.Scored, head.Sample = head.Scored-row.Scored, head.Sample && row.Count == 0
			parts[part].Rows = append(parts[part].Rows, head)
			if taken += int(head.Count); taken == end {
				part++
			}
		}
	}
	return parts
}
