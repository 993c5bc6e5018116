package tokenizer

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// mergeSlowly is the definition of BPE.
func mergeSlowly(tokens []int32, merges map[pair]merge) []int32 {
	for {
		at, best := -1, merge{}
		for i := range len(tokens) - 1 {
			if m, ok := merges[pair{tokens[i], tokens[i+1]}]; ok && (at < 0 || m.rank < best.rank) {
				at, best = i, m
			}
		}
		if at < 0 {
			return tokens
		}
		tokens = slices.Replace(tokens, at, at+2, best.id)
	}
}

func TestMergerFollowsTheDefinition(t *testing.T) {
	var work merger
	anyToken := rapid.Int32Range(0, 4)
	rapid.Check(t, func(t *rapid.T) {
		merges := map[pair]merge{}
		for rank := range rapid.Int32Range(0, 20).Draw(t, "merges") {
			merges[pair{anyToken.Draw(t, "left"), anyToken.Draw(t, "right")}] = merge{rank, anyToken.Draw(t, "id")}
		}
		tokens := rapid.SliceOfN(anyToken, 0, 200).Draw(t, "tokens")
		want := mergeSlowly(slices.Clone(tokens), merges)
		var last []int32
		for last = range work.mergeWindows(tokens, merges, rapid.IntRange(1, 20).Draw(t, "window")) { //nolint:revive // only the last counts
		}
		if !slices.Equal(last, want) {
			t.Fatalf("in windows got %v; want %v", last, want)
		}
		if got := tokens[:work.merge(tokens, merges)]; !slices.Equal(got, want) {
			t.Fatalf("got %v; want %v", got, want)
		}
	})
}
