package chat

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// maxTemplateBytes also bounds how deep the parser can recurse. Real templates
// stay under a tenth of it.
const maxTemplateBytes = 256 << 10

const (
	stringLiteral = `'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"`
	tagBody       = `(?:` + stringLiteral + `|[^'"])*?`
)

var (
	anyTag = regexp.MustCompile(`(?s)` +
		`\{%[-+]?\s*raw\s*(?:-%\}\s*|%\})(.*?)\{%\s*endraw\s*[-+]?%\}|` +
		`\{#.*?#\}|\{\{` + tagBody + `\}\}|\{%` + tagBody + `%\}`)
	tagOpening = regexp.MustCompile(`\{[{%#]`)

	// Literals are matched so that what looks like code inside them is passed over.
	rewritable = regexp.MustCompile(`(?s)` + stringLiteral + `|\|\s*(?:tojson|string)\b|\.items\(\)|\bis\s+(?:not\s+)?sequence\b`)
	escape     = regexp.MustCompile(`(?s)\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8}|.)`)

	newlines    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	intoLiteral = strings.NewReplacer(`\`, `\\`, `'`, `\'`, `"`, `\"`)
)

// compile compiles source so that it behaves as it does in transformers. The
// library has no hooks and its filters cannot be replaced, so wherever it differs
// from Python the source is rewritten, with every line keeping its number.
func compile(source string) (t *jinja.Template, err error) {
	if len(source) > maxTemplateBytes {
		return nil, fmt.Errorf("chat template: %d bytes is over the limit of %d", len(source), maxTemplateBytes)
	}
	defer recoverAs(&err)
	if source, err = rewrite(strings.TrimSuffix(newlines.Replace(source), "\n")); err == nil {
		t, err = jinja.Compile(source)
	}
	if err != nil {
		return nil, fmt.Errorf("chat template: %w", err)
	}
	return t, nil
}

// A tag is {{ ... }}, {% ... %} or {# ... #}. The zero tag is a template's edge.
type tag struct {
	kind        byte // its second character
	left, right byte // the whitespace mark on each side: '-', '+' or 0
	body        string
}

func parseTag(text string) tag {
	t := tag{kind: text[1], body: text[2 : len(text)-2]}
	if strings.IndexAny(t.body, "-+") == 0 {
		t.left, t.body = t.body[0], t.body[1:]
	}
	if last := len(t.body) - 1; last >= 0 && strings.LastIndexAny(t.body, "-+") == last {
		t.right, t.body = t.body[last], t.body[:last]
	}
	return t
}

func (t tag) isBlock() bool { return t.kind == '%' || t.kind == '#' }

func rewrite(source string) (string, error) {
	var out strings.Builder
	var previous tag
	done := 0
	writeTextUpTo := func(end int, next tag) error {
		text := source[done:end]
		if at := tagOpening.FindStringIndex(text); at != nil {
			return fmt.Errorf("the tag on line %d is not closed", 1+strings.Count(source[:done+at[0]], "\n"))
		}
		out.WriteString(asOutput(trimBetween(previous, text, next), text))
		return nil
	}
	for _, at := range anyTag.FindAllStringSubmatchIndex(source, -1) {
		text := source[at[0]:at[1]]
		t := parseTag(text)
		if err := writeTextUpTo(at[0], t); err != nil {
			return "", err
		}
		switch {
		case at[2] >= 0: // the text of a raw block
			out.WriteString(asOutput(trimBetween(tag{kind: '{'}, source[at[2]:at[3]], tag{kind: '%'}), text))
		case t.kind == '{':
			out.WriteString("{{ _string(" + rewriteExpression(t.body) + ") }}")
		case t.kind == '%':
			out.WriteString("{% " + rewriteStatement(rewriteExpression(t.body)) + " %}")
		default:
			out.WriteString(text)
		}
		previous, done = t, at[1]
	}
	err := writeTextUpTo(len(source), tag{})
	return out.String(), err
}

// trimBetween applies Jinja's whitespace control, with trim_blocks and
// lstrip_blocks on. The library's own reaches past a neighbouring tag.
func trimBetween(previous tag, text string, next tag) string {
	lineStart := strings.LastIndexByte(text, '\n') + 1
	beginsLine := (lineStart > 0 || previous.kind == 0) && strings.TrimSpace(text[lineStart:]) == ""
	if next.left == '-' {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	} else if next.left == 0 && next.isBlock() && beginsLine {
		text = text[:lineStart]
	}
	if previous.right == '-' {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	} else if previous.right == 0 && previous.isBlock() {
		text = strings.TrimPrefix(text, "\n")
	}
	return text
}

// asOutput writes text as a literal, which the library will not trim again, over
// as many lines as original had.
func asOutput(text, original string) string {
	padding := strings.Repeat("\n", strings.Count(original, "\n")-strings.Count(text, "\n"))
	return "{{ '" + intoLiteral.Replace(text) + "'" + padding + " }}"
}

func rewriteStatement(body string) string {
	words := strings.Fields(body)
	if len(words) == 0 {
		return body
	}
	switch words[0] {
	case "macro":
		return body + " %}{% set _ = _enter()"
	case "endmacro":
		return "set _ = _leave() %}{% " + body
	case "generation": // marks the assistant's text, for training
		return "if true"
	case "endgeneration":
		return "endif"
	}
	return body
}

func rewriteExpression(code string) string {
	return rewritable.ReplaceAllStringFunc(code, func(match string) string {
		switch match[0] {
		case '|':
			return "| _" + strings.TrimSpace(match[1:])
		case '.': // the library would find the key "items", which array schemas have
			return " | items"
		case 'i': // strings and objects are sequences in Python
			return strings.TrimSuffix(match, "sequence") + "iterable"
		}
		return escape.ReplaceAllStringFunc(match, resolveEscape)
	})
}

// resolveEscape writes out the escapes that the library lacks, such as \r and \u00e9.
func resolveEscape(sequence string) string {
	r, _, _, err := strconv.UnquoteChar(sequence, 0)
	if err != nil || r == '\n' {
		return sequence
	}
	return intoLiteral.Replace(string(r))
}
