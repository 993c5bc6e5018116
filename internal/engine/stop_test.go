package engine

import (
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

// cutAtStop is the definition: grow the text until it ends with a stop string, beyond its first early bytes.
func cutAtStop(text string, early int, stops []string, keep bool) (shown, found string) {
	for end := early + 1; end <= len(text); end++ {
		for _, stop := range stops {
			if strings.HasSuffix(text[:end], stop) && len(stop) > len(found) {
				found = stop
			}
		}
		if found != "" && keep {
			return text[:end], found
		}
		if found != "" {
			return text[:end-len(found)], found
		}
	}
	return text, ""
}

func TestStopFinderIgnoresHowTextIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		letters := rapid.RuneFrom([]rune("abé龘"))
		pieces := rapid.SliceOf(rapid.StringOfN(letters, 0, 4, -1)).Draw(t, "pieces")
		finder := stopFinder{
			stops: rapid.SliceOfN(rapid.StringOfN(letters, 1, 4, -1), 0, 3).Draw(t, "stops"),
			keep:  rapid.Bool().Draw(t, "keep"),
		}
		var shown, text, found string
		early := rapid.IntRange(0, len(pieces)).Draw(t, "pieces before min_tokens")
		for i, piece := range pieces {
			text, found = finder.push(piece, i >= early)
			if !utf8.ValidString(text) {
				t.Fatalf("piece %q cuts a character", text)
			}
			if shown += text; found != "" {
				break
			}
		}
		shown += finder.flush()
		wantShown, wantFound := cutAtStop(strings.Join(pieces, ""), len(strings.Join(pieces[:early], "")), finder.stops, finder.keep)
		if shown != wantShown || found != wantFound {
			t.Fatalf("got %q up to %q, want %q up to %q", shown, found, wantShown, wantFound)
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
