package engine

import (
	"cmp"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// A stopPiece is text, or a special token that the text leaves out.
type stopPiece struct {
	Text    string
	Skipped bool
}

// cutAtStop is the definition: grow the text a byte or a skipped token at a time until, beyond the
// first early pieces, a stop string ends what it sees of that. It returns the text up to there.
func cutAtStop(pieces []stopPiece, early int, stops []string) (text, found string) {
	views := make([]string, len(stops))
	for i, piece := range pieces {
		steps := []string{piece.Text}
		if !piece.Skipped {
			steps = strings.Split(piece.Text, "")
		}
		for _, step := range steps {
			if !piece.Skipped {
				text += step
			}
			for j, stop := range stops {
				if piece.Skipped && !strings.Contains(stop, step) {
					continue
				}
				if views[j] += step; i >= early && strings.HasSuffix(views[j], stop) && len(stop) > len(found) {
					found = stop
				}
			}
			if found != "" {
				return text, found
			}
		}
	}
	return text, ""
}

func TestStopFinderIgnoresHowTextIsCut(t *testing.T) {
	letters := rapid.StringOfN(rapid.RuneFrom([]rune("abé龘")), 0, 3, -1)
	special := rapid.SampledFrom([]string{"<x>", "<y>"})
	piece := rapid.OneOf(
		rapid.Map(letters, func(text string) stopPiece { return stopPiece{text, false} }),
		rapid.Map(special, func(text string) stopPiece { return stopPiece{text, true} }))
	stop := rapid.Map(rapid.SliceOfN(rapid.OneOf(letters, special), 1, 3), func(parts []string) string { return cmp.Or(strings.Join(parts, ""), "x") })
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOfN(piece, 0, 30).Draw(t, "pieces")
		finder := stopFinder{stops: rapid.SliceOfN(stop, 0, 3).Draw(t, "stops")}
		var shown, text string
		var found stopMatch
		early := rapid.IntRange(0, len(pieces)).Draw(t, "pieces before min_tokens")
		for i, piece := range pieces {
			if piece.Skipped {
				text, found = finder.skip(piece.Text, i >= early)
			} else {
				text, found = finder.push(piece.Text, i >= early)
			}
			if !utf8.ValidString(text) {
				t.Fatalf("piece %q cuts a character", text)
			}
			if shown += text; found.stop != "" {
				break
			}
		}
		shown += finder.flush()
		want, wantStop := cutAtStop(pieces, early, finder.stops)
		wantCut := strings.NewReplacer("<x>", "", "<y>", "").Replace(wantStop)
		if shown+wantCut != want || found != (stopMatch{wantStop, wantCut}) {
			t.Fatalf("got %q and then %q, want %q with %q", shown, found, want, wantStop)
		}
	})
}

func TestStopFinderHoldsBackOnlyPossibleStarts(t *testing.T) {
	finder := stopFinder{stops: []string{"een bl"}}
	for _, step := range []struct{ piece, want string }{{"red", "red"}, {" green", " gr"}, {" grass", "een grass"}} {
		if got, _ := finder.push(step.piece, true); got != step.want {
			t.Errorf("after %q: got %q, want %q", step.piece, got, step.want)
		}
	}
}
