package param

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// A name of at least these lengths, without its underscores, may be one or two edits away from its misspelling.
// Shorter names are that close to too many other words.
const oneEditLength, twoEditsLength = 4, 9

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func letters(name string) string { return separators.Replace(strings.ToLower(name)) }

// misspelled returns the key of f that an unknown key is a near miss of, or "". Case and separators do not count,
// so maxTokens is a near miss of max_tokens. A key that has no effect is not worth correcting to.
func (f Fields) misspelled(key string) (nearest string) {
	given, least := letters(key), 3
	for _, known := range slices.Sorted(maps.Keys(f)) {
		if _, ignored := f[known].(Ignored); ignored {
			continue
		}
		spelling, allowed := letters(known), 0
		if len(spelling) >= twoEditsLength {
			allowed = 2
		} else if len(spelling) >= oneEditLength {
			allowed = 1
		}
		if max(len(given)-len(spelling), len(spelling)-len(given)) > allowed {
			continue
		}
		if distance := edits(given, spelling); distance <= allowed && distance < least {
			nearest, least = known, distance
		}
	}
	return nearest
}

// edits is the Levenshtein distance, except that a swap of two neighbouring letters alone counts as one.
func edits(a, b string) int {
	for i := 1; i < len(a) && len(a) == len(b); i++ {
		if a[i-1] != b[i-1] && a[i-1] == b[i] && a[i] == b[i-1] && a[:i-1] == b[:i-1] && a[i+1:] == b[i+1:] {
			return 1
		}
	}
	return levenshtein.ComputeDistance(a, b)
}
