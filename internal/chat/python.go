package chat

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/ardanlabs/jinja"
)

// A notation writes values as Python does. Models were trained on that text, to
// the last space and escape.
type notation struct {
	none, yes, no string
	quote         func(string) string
	comma, colon  string
	newline       string // before each item, or "" to stay on one line
	indent        string
	sortKeys      bool
	room          int // in bytes
}

var (
	reprNotation = notation{none: "None", yes: "True", no: "False", quote: reprString, comma: ", ", colon: ": "}
	jsonNotation = notation{none: "null", yes: "true", no: "false", quote: jsonString, comma: ", ", colon: ": "}
)

// A writer counts the bytes of the values that one rendering has written.
type writer struct{ written int }

func (w *writer) format(n notation, v jinja.Value) (jinja.Value, error) {
	var out strings.Builder
	n.room = maxWrittenBytes - w.written
	err := n.write(&out, v, 0)
	w.written += out.Len()
	return jinja.NewString(out.String()), err
}

func (n *notation) write(out *strings.Builder, v jinja.Value, depth int) error {
	switch {
	case depth > 2*maxNesting: // only a template can build this, by putting a list in itself
		return fmt.Errorf("a value is nested more than %d deep", 2*maxNesting)
	case out.Len() > n.room:
		return fmt.Errorf("the values come to more text than the limit of %d MiB", maxWrittenBytes>>20)
	case v.IsNone():
		out.WriteString(n.none)
	case v.IsBool() && v.AsBool():
		out.WriteString(n.yes)
	case v.IsBool():
		out.WriteString(n.no)
	case v.IsInt():
		out.WriteString(strconv.FormatInt(v.AsInt(), 10))
	case v.IsFloat():
		out.WriteString(reprFloat(v.AsFloat()))
	case v.IsString():
		out.WriteString(n.quote(v.AsString()))
	case v.IsList():
		items := v.AsList().Items
		return n.writeItems(out, "[]", len(items), depth, func(i int) jinja.Value { return items[i] })
	case v.IsDict():
		keys := v.AsDict().Keys
		if n.sortKeys {
			keys = slices.Sorted(slices.Values(keys))
		}
		return n.writeItems(out, "{}", len(keys), depth, func(i int) jinja.Value {
			out.WriteString(n.quote(keys[i]) + n.colon)
			return v.AsDict().Data[keys[i]]
		})
	default:
		return fmt.Errorf("cannot write %s as text", v)
	}
	return nil
}

// writeItems calls begin for each item, which writes any key and returns the value.
func (n *notation) writeItems(out *strings.Builder, brackets string, count, depth int, begin func(i int) jinja.Value) error {
	out.WriteByte(brackets[0])
	for i := range count {
		if i > 0 {
			out.WriteString(n.comma)
		}
		out.WriteString(n.newline + strings.Repeat(n.indent, depth+1))
		if err := n.write(out, begin(i), depth+1); err != nil {
			return err
		}
	}
	if count > 0 {
		out.WriteString(n.newline + strings.Repeat(n.indent, depth))
	}
	out.WriteByte(brackets[1])
	return nil
}

func reprFloat(f float64) string {
	if size := math.Abs(f); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}

func reprString(s string) string {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	return quote(s, mark, "\n\r\t", func(r rune) string {
		switch {
		case unicode.IsPrint(r):
			return ""
		case r <= 0xFF:
			return fmt.Sprintf(`\x%02x`, r)
		case r <= 0xFFFF:
			return fmt.Sprintf(`\u%04x`, r)
		}
		return fmt.Sprintf(`\U%08x`, r)
	})
}

func jsonString(s string) string { return jsonStringUpTo(s, unicode.MaxRune) }

func asciiJSONString(s string) string { return jsonStringUpTo(s, '~') }

func jsonStringUpTo(s string, lastPlain rune) string {
	return quote(s, '"', "\n\r\t\b\f", func(r rune) (escaped string) {
		if r < ' ' || r > lastPlain {
			for _, unit := range utf16.AppendRune(nil, r) {
				escaped += fmt.Sprintf(`\u%04x`, unit)
			}
		}
		return escaped
	})
}

// quote puts s between marks. The control characters in lettered get escapes such
// as \n; any other character gets what escape returns, or stays if that is "".
func quote(s string, mark rune, lettered string, escape func(rune) string) string {
	var out strings.Builder
	out.WriteRune(mark)
	for _, r := range s {
		if r == mark || r == '\\' {
			out.WriteString(`\` + string(r))
		} else if strings.ContainsRune(lettered, r) {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else if escaped := escape(r); escaped != "" {
			out.WriteString(escaped)
		} else {
			out.WriteRune(r)
		}
	}
	out.WriteRune(mark)
	return out.String()
}
