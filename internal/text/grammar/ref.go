package grammar

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

var oldDraft = regexp.MustCompile(`/draft-0\d/`)

func (c *schemaCompiler) isBefore2019() bool {
	draft := c.root.fields["$schema"]
	return draft != nil && oldDraft.MatchString(draft.text)
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

// resolve follows a $ref. It can only point into the same source, so nothing is ever fetched.
func (c *schemaCompiler) resolve(ref *value) *value {
	// A pointer starts from the nearest schema that has an address of its own.
	at := ref.parent
	for at.parent != nil && (at.fields["$id"] == nil || at.fields["$id"].kind != typeString || strings.HasPrefix(at.fields["$id"].text, "#")) {
		at = at.parent
	}
	if text := ref.as("string").text; text != "#" && !strings.HasPrefix(text, "#/") {
		ref.fail(`%q is not a pointer into this schema, such as "#/$defs/Name"`, text)
	}
	for _, step := range strings.Split(ref.text, "/")[1:] {
		if decoded, err := url.PathUnescape(step); err == nil {
			step = decoded
		}
		if i, err := strconv.ParseUint(step, 10, 31); err == nil && int(i) < len(at.items) {
			at = at.items[i]
		} else if at = at.fields[unescapePointer.Replace(step)]; at == nil {
			ref.fail("%q points to nothing", ref.text)
		}
	}
	return at
}

// checkCycles refuses a schema that is defined by itself, with no array or object in between.
func (s *schema) checkCycles(done map[*schema]bool) {
	if finished, seen := done[s]; finished || s == nil {
		return
	} else if seen {
		s.source.fail("$ref leads back here without entering an array or object")
	}
	done[s] = false
	for _, part := range s.all {
		part.checkCycles(done)
	}
	for _, choice := range s.choices {
		for _, branch := range choice.branches {
			branch.checkCycles(done)
		}
	}
	for _, rule := range s.conditionals {
		for _, part := range []*schema{rule.test, rule.then, rule.otherwise} {
			part.checkCycles(done)
		}
	}
	done[s] = true
}
