package reply

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/grammar"
)

// The keys are in alphabetical order, since some templates sort them.
const trialKey, trialOtherKey, trialString, trialNumber = "trial_a", "trial_b", "trial_string", "70001"

func trialCallWith(first, second any) Call {
	a, _ := json.Marshal(first) // strings and numbers always can be
	b, _ := json.Marshal(second)
	return Call{ID: trialID, Name: trialName, Arguments: fmt.Sprintf(`{"%s": %s, "%s": %s}`, trialKey, a, trialOtherKey, b)}
}

var (
	sampleCall = trialCallWith(trialString, json.Number(trialNumber))
	sampleJSON = regexp.MustCompile(`\{\s*"` + trialKey + `":\s*"` + trialString + `",\s*"` + trialOtherKey + `":\s*` + trialNumber + `\s*\}`)
)

// printedArguments sets m's notation, and returns the arguments of sampleCall as the template prints them.
func (d *deriver) printedArguments(m *markup) (printed string, ok bool) {
	sample := d.reply("", sampleCall)
	if printed = sampleJSON.FindString(sample); printed != "" {
		return printed, true
	}
	// Each piece of markup is what two trials have in common: one where a member follows it, and one where none does.
	stringFirst := split(sample, trialName, trialKey, trialString, trialOtherKey, trialNumber)
	stringLast := split(d.reply("", trialCallWith(json.Number(trialNumber), trialString)), trialName, trialKey, trialNumber, trialOtherKey, trialString)
	empty := split(d.reply("", Call{ID: trialID, Name: trialName, Arguments: "{}"}), trialName)
	if stringFirst == nil || stringLast == nil || empty == nil {
		return "", false
	}
	n := &m.notation
	n.BeforeName = strings.TrimLeft(strings.TrimPrefix(stringFirst[1], commonStart(stringFirst[1], empty[1])), spaces)
	n.Value = grammar.Brackets{Open: stringLast[2], Close: commonStart(stringLast[3], stringFirst[5])}
	text := grammar.Brackets{Open: stringFirst[2], Close: commonStart(stringFirst[3], stringLast[5])}
	toNextKey := strings.TrimPrefix(stringFirst[3], text.Close)
	n.Separator = strings.TrimSuffix(toNextKey, n.BeforeName)
	switch {
	case trimSpaces(n.Value.Open) == "" || text.Close == "":
		return "", false
	case n.Value.Close != "":
		n.Strings = []grammar.Brackets{text}
		const lines = "trial\n<string" // which a template may protect, as with CDATA
		if other := split(d.reply("", trialCallWith(lines, 0)), trialKey, lines, trialOtherKey); other != nil && other[1] != text.Open {
			n.Strings = slices.Insert(n.Strings, 0, grammar.Brackets{Open: other[1], Close: strings.TrimSuffix(other[2], toNextKey)})
		}
	case text.Close != `"` && text.Close != "'": // which are Python's
		n.Quote = text.Close
	}
	return n.BeforeName + trialKey + stringFirst[2] + trialString + stringFirst[3] + trialOtherKey + stringFirst[4] + trialNumber + n.Value.Close, true
}

// commonStart returns the atoms that both texts start with, without the white space at their end.
func commonStart(x, y string) string {
	xs, ys := atom.FindAllString(x, -1), atom.FindAllString(y, -1)
	n := 0
	for n < min(len(xs), len(ys)) && xs[n] == ys[n] {
		n++
	}
	return strings.TrimRight(strings.Join(xs[:n], ""), spaces)
}
