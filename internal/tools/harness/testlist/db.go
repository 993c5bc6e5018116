package testlist

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

// Facts describe a machine and a stage of CI, such as "gpu": "H100 PCIe".
type Facts map[string]string

type dbBlock struct {
	Condition condition    `yaml:"condition"`
	Tests     []input.Line `yaml:"tests"`
}

// condition holds if all of its parts do. A part about a fact that is not given is ignored.
type condition struct {
	Ranges    map[string]bounds       `yaml:"ranges"`
	Wildcards map[string]input.Values `yaml:"wildcards"`
	Terms     map[string]input.Values `yaml:"terms"`
}

type bounds struct {
	GT  *float64 `yaml:"gt"`
	GTE *float64 `yaml:"gte"`
	LT  *float64 `yaml:"lt"`
	LTE *float64 `yaml:"lte"`
}

// parseDB joins the tests of the blocks whose conditions hold, in all of the file's contexts.
func parseDB(file input.File, facts Facts) ([]Entry, error) {
	var contexts input.Pairs[input.Later]
	if err := file.DecodeYAML(&contexts); err != nil {
		return nil, err
	}
	l := list{name: file.Name}
	for _, context := range contexts {
		if context.Key == "version" {
			continue
		}
		var blocks []dbBlock
		if err := context.Value.Decode(&blocks); err != nil {
			return nil, file.Explain(err)
		}
		for _, block := range blocks {
			holds, err := block.Condition.holds(facts)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", file.Name, err)
			}
			for _, test := range block.Tests {
				l.add(test.Text, test.Number, holds)
			}
		}
	}
	return l.result()
}

func (c condition) holds(facts Facts) (bool, error) {
	holds := true
	for _, name := range slices.Sorted(maps.Keys(facts)) {
		fact := facts[name]
		if b, tested := c.Ranges[name]; tested {
			x, err := strconv.ParseFloat(fact, 64)
			if err != nil {
				return false, fmt.Errorf("a range is given for %s, which is %q and no number", name, fact)
			}
			holds = holds && (b.GT == nil || x > *b.GT) && (b.GTE == nil || x >= *b.GTE) && (b.LT == nil || x < *b.LT) && (b.LTE == nil || x <= *b.LTE)
		}
		if globs, tested := c.Wildcards[name]; tested {
			holds = holds && slices.ContainsFunc(globs.Texts, func(glob string) bool { return matchesGlob(glob, fact) })
		}
		if terms, tested := c.Terms[name]; tested {
			holds = holds && slices.ContainsFunc(terms.Texts, func(term string) bool { return equalFacts(term, fact) })
		}
	}
	return holds, nil
}

// matchesGlob differs from path.Match in that * crosses a slash, which a GPU's name may hold.
func matchesGlob(glob, text string) bool {
	pattern := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(glob))
	matches, _ := regexp.MatchString("(?is)^"+pattern+"$", text)
	return matches
}

func equalFacts(a, b string) bool {
	x, errA := strconv.ParseFloat(a, 64)
	y, errB := strconv.ParseFloat(b, 64)
	return strings.EqualFold(a, b) || errA == nil && errB == nil && x == y
}
