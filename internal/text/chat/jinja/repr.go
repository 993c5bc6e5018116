package jinja

import (
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// toString is Python's str.
func toString(v Value) string {
	switch v := v.(type) {
	case string:
		return v
	case markup:
		return string(v)
	case undefined:
		return ""
	}
	return repr(v)
}

// toString is Python's str, charged to the meter.
func (r *run) toString(v Value) string {
	if isText(v) || isUndefined(v) {
		return toString(v)
	}
	return r.repr(v)
}

func (r *run) repr(v Value) string {
	p := printer{run: r}
	p.print(v)
	r.step(p.Len() / 4)
	r.allocate(p.Len())
	return p.String()
}

// repr is Python's repr.
func repr(v Value) string {
	var p printer
	p.print(v)
	return p.String()
}

type printer struct {
	builder
	run *run // may be nil
	// sortKeys is for pprint.
	sortKeys bool
	// open lists the namespaces that are being printed, as one may hold itself.
	open []*namespace
}

func (p *printer) print(v Value) {
	switch v := v.(type) {
	case nil:
		p.add("None")
	case bool:
		p.add(map[bool]string{false: "False", true: "True"}[v])
	case int:
		p.add(strconv.Itoa(v))
	case *big.Int:
		p.add(v.String())
	case float64:
		p.add(reprFloat(v))
	case string:
		p.quote(v)
	case markup:
		p.add("Markup(")
		p.quote(string(v))
		p.add(")")
	case undefined:
		p.add("Undefined")
	case *List:
		p.list(v)
	case *Dict:
		p.dict(v)
	case *namespace:
		p.namespace(v)
	default:
		p.add("<", p.describe(v), ">")
	}
}

// describe leaves out the address that Python gives for most of these, which differs from run to run.
func (p *printer) describe(v Value) string {
	switch v := v.(type) {
	case *macro:
		if v.name == "" {
			return "Macro anonymous"
		}
		return "Macro " + repr(v.name)
	case *loop:
		if p.run != nil {
			return fmt.Sprintf("LoopContext %d/%d", v.index+1, v.length(p.run))
		}
	case *function:
		if v.receiver != nil {
			return fmt.Sprintf("built-in method %s of %s object", v.name, typeName(v.receiver))
		}
		return "function " + v.name
	case templateSelf:
		return "TemplateReference None"
	}
	return typeName(v) + " object"
}

func (p *printer) list(l *List) {
	opening, closing := l.kind.String()+"([", "])"
	switch kind := l.kind.plain(); {
	case kind == rangeKind && l.bounds[2] == 1:
		p.add(fmt.Sprintf("range(%d, %d)", l.bounds[0], l.bounds[1]))
		return
	case kind == rangeKind:
		p.add(fmt.Sprintf("range(%d, %d, %d)", l.bounds[0], l.bounds[1], l.bounds[2]))
		return
	case kind == listKind:
		opening, closing = "[", "]"
	case kind == tupleKind && len(l.items) == 1:
		opening, closing = "(", ",)"
	case kind == tupleKind:
		opening, closing = "(", ")"
	case kind == setKind && len(l.items) == 0:
		opening, closing = "set(", ")"
	case kind == setKind:
		opening, closing = "{", "}"
	}
	p.add(opening)
	for i, item := range l.items {
		if i > 0 {
			p.add(", ")
		}
		p.print(item)
	}
	p.add(closing)
}

func (p *printer) dict(d *Dict) {
	if p.sortKeys {
		d = p.run.sortedByKey(d, typeThenValue)
	}
	p.add("{")
	for i, key := range d.keys {
		if i > 0 {
			p.add(", ")
		}
		p.print(key)
		p.add(": ")
		p.print(d.values[i])
	}
	p.add("}")
}

// sortedByKey takes what to sort a key by.
func (r *run) sortedByKey(d *Dict, by keyFunc) *Dict {
	sorted := new(Dict)
	for _, key := range r.sorted(d.keys, by, false) {
		value, _ := d.Get(key)
		r.put(sorted, key, value)
	}
	return sorted
}

func (p *printer) namespace(n *namespace) {
	if slices.Contains(p.open, n) {
		p.add("<Namespace {...}>")
		return
	}
	if p.open = append(p.open, n); len(p.open) > maxValueDepth {
		fail("a value is nested more than %d deep", maxValueDepth)
	}
	p.add("<Namespace ")
	p.dict(n.attributes)
	p.add(">")
	p.open = p.open[:len(p.open)-1]
}

func (p *printer) quote(s string) {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	p.add(string(mark))
	p.addEscaped(s, func(r rune) string {
		switch {
		case r == mark || r == '\\':
			return `\` + string(r)
		case r == '\n' || r == '\r' || r == '\t':
			return strings.Trim(strconv.QuoteRune(r), "'")
		case unicode.IsPrint(r):
			return ""
		}
		return escapeRune(r)
	})
	p.add(string(mark))
}

// addEscaped adds s, with each character replaced by what escape returns for it, unless that is empty.
func (b *builder) addEscaped(s string, escape func(rune) string) {
	done := 0
	for i, r := range s {
		if escaped := escape(r); escaped != "" {
			b.add(s[done:i], escaped)
			done = i + len(string(r))
		}
	}
	b.add(s[done:])
}

func escapeRune(r rune) string {
	switch {
	case r <= 0xFF:
		return fmt.Sprintf(`\x%02x`, r)
	case r <= 0xFFFF:
		return fmt.Sprintf(`\u%04x`, r)
	}
	return fmt.Sprintf(`\U%08x`, r)
}

// ascii is Python's function of that name.
func (r *run) ascii(v Value) string {
	var b builder
	b.addEscaped(r.repr(v), func(c rune) string {
		if c > unicode.MaxASCII {
			return escapeRune(c)
		}
		return ""
	})
	return b.String()
}

func reprFloat(f float64) string {
	switch size := math.Abs(f); {
	case !isFinite(f):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	case size != 0 && (size < 1e-4 || size >= 1e16):
		return strconv.FormatFloat(f, 'e', -1, 64)
	case size == math.Trunc(size):
		return strconv.FormatFloat(f, 'f', -1, 64) + ".0"
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}
