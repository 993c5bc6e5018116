package chat

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/ardanlabs/jinja"
)

// maxTemplateBytes also bounds how deep the parser can recurse. Real templates
// stay under a tenth of it.
const maxTemplateBytes = 256 << 10

const stringLiteral = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`

var (
	// A tag's groups are its opening, body and closing; a comment has none.
	tag = regexp.MustCompile(`(?s)\{#.*?#\}|` +
		`(\{\{[-+]?)((?:` + stringLiteral + `|[^'"])*?)(-?\}\})|` +
		`(\{%[-+]?)((?:` + stringLiteral + `|[^'"])*?)([-+]?%\})`)
	ourFilter = regexp.MustCompile(`(?s)` + stringLiteral + `|\|\s*(?:tojson|string)\b`)
	newlines  = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// compile compiles source so that it behaves as it does in transformers. The
// library has no hooks and its filters cannot be replaced, so the tags are
// rewritten to call our functions.
func compile(source string) (t *jinja.Template, err error) {
	if len(source) > maxTemplateBytes {
		return nil, fmt.Errorf("chat template: %d bytes is over the limit of %d", len(source), maxTemplateBytes)
	}
	source = strings.TrimSuffix(newlines.Replace(source), "\n") // as Jinja does
	defer recoverAs(&err)
	if t, err = jinja.Compile(tag.ReplaceAllStringFunc(source, rewriteTag)); err != nil {
		return nil, fmt.Errorf("chat template: %w", err)
	}
	return t, nil
}

func rewriteTag(text string) string {
	groups := tag.FindStringSubmatch(text)
	switch {
	case groups[1] != "":
		return groups[1] + " _string(" + renameFilters(groups[2]) + ") " + groups[3]
	case groups[4] != "":
		return groups[4] + rewriteStatement(renameFilters(groups[5])) + groups[6]
	}
	return text
}

func rewriteStatement(body string) string {
	words := strings.Fields(body)
	if len(words) == 0 {
		return body
	}
	switch words[0] {
	case "macro":
		return body + "%}{% set _ = _enter() "
	case "endmacro":
		return " set _ = _leave() %}{%" + body
	case "generation": // marks the assistant's text, for training
		return " if true "
	case "endgeneration":
		return " endif "
	}
	return body
}

func renameFilters(expression string) string {
	return ourFilter.ReplaceAllStringFunc(expression, func(match string) string {
		if name, ok := strings.CutPrefix(match, "|"); ok {
			return "| _" + strings.TrimSpace(name)
		}
		return match
	})
}
