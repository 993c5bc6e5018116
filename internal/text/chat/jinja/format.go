package jinja

import (
	"regexp"
	"strconv"
	"strings"
)

var conversionPattern = regexp.MustCompile(`^(?s)%(\([^()]*\))?([-+ #0]*)(\*|\d*)(\.\*|\.\d*)?[hlL]?(.?)`)

// formatPercent evaluates layout % values.
func (r *run) formatPercent(layout, values Value) Value {
	pending, isTuple := asTuple(values)
	if !isTuple {
		pending = []Value{values}
	}
	next := func() Value {
		if len(pending) == 0 {
			fail("the format has more fields than there are values")
		}
		value := pending[0]
		pending = pending[1:]
		return value
	}
	var b builder
	for rest := toString(layout); rest != ""; {
		text, _, found := strings.Cut(rest, "%")
		if b.add(text); !found {
			break
		}
		r.step(32)
		m := conversionPattern.FindStringSubmatch(rest[len(text):])
		if rest = rest[len(text)+len(m[0]):]; m[0] == "%%" {
			b.add("%")
			continue
		}
		if m[1] != "" {
			pending = []Value{r.mustGet(asDict(values), m[1][1:len(m[1])-1])}
		}
		s := percentSpec(m[2], m[3], m[4], m[5], next)
		b.add(r.convert(s, next(), isMarkup(layout)))
	}
	// Whatever can be indexed passes for a mapping, which need not be used.
	if len(pending) > 0 && (isTuple || isText(values) || !isSequence(values)) {
		fail("the format has fewer fields than there are values")
	}
	return like(layout, b.String())
}

func (r *run) mustGet(container, key Value) Value {
	value, ok := r.item(container, key)
	if !ok {
		fail("the format's field %.40s has no value", repr(key))
	}
	return value
}

func percentSpec(flags, width, precision, verb string, next func() Value) spec {
	s := spec{fill: " ", align: ">", alternate: strings.Contains(flags, "#"), precision: -1, verb: (verb + "\x00")[0]}
	if width != "*" {
		s.width = parseCount(width)
	} else if s.width = asIndex(next()); s.width < 0 {
		s.width, flags = -s.width, flags+"-"
	}
	if precision == ".*" {
		s.precision = max(asIndex(next()), 0)
		checkText(s.precision)
	} else if precision != "" {
		s.precision = max(parseCount(precision[1:]), 0)
	}
	for _, sign := range []string{" ", "+"} {
		if strings.Contains(flags, sign) {
			s.sign = sign
		}
	}
	if strings.Contains(flags, "-") {
		s.align = "<"
	} else if strings.Contains(flags, "0") && !strings.ContainsAny(verb, "srac") {
		s.fill, s.align = "0", "="
	}
	return s
}

func (r *run) convert(s spec, v Value, safe bool) string {
	switch {
	case s.verb == 's' && safe:
		return s.text(string(escape(like(v, r.toString(v)))))
	case s.verb == 's' || s.verb == 'r' || s.verb == 'a':
		return s.text(operand(markedIf(safe, ""), r.converted(v, s.verb)))
	case safe && isText(v):
	case s.verb == 'd' || s.verb == 'i' || s.verb == 'u':
		return s.integer(asBig(truncate(v)))
	case strings.IndexByte("eEfFgG", s.verb) >= 0:
		return s.float(asFloat(v))
	case safe:
	case s.verb == 'o' || s.verb == 'x' || s.verb == 'X':
		return s.integer(asBig(v))
	case s.verb == 'c':
		s.precision = -1
		return s.text(string(asCharacter(v)))
	}
	fail("the format %q does not apply to %s", "%"+string(s.verb), typeName(v))
	return ""
}

// converted applies str, repr or ascii, by its first letter.
func (r *run) converted(v Value, letter byte) string {
	switch letter {
	case 'r':
		return r.repr(v)
	case 'a':
		return r.ascii(v)
	}
	return r.toString(v)
}

// formatBraces is str.format. named is anything that can be indexed by a string.
func (r *run) formatBraces(layout Value, positional []Value, named Value) Value {
	f := braceFormatter{run: r, positional: r.newTuple(positional...), named: named, safe: isMarkup(layout)}
	return like(layout, f.expand(toString(layout), 0))
}

type braceFormatter struct {
	*run
	positional *List
	named      Value
	safe       bool
	// automatic counts the fields without a name, which cannot be mixed with numbered ones.
	automatic int
	numbered  bool
}

var (
	// A field's specification may hold fields in turn.
	fieldPattern = regexp.MustCompile(`^\{([^.\[{}!:]*)((?:\.[^.\[{}!:]+|\[[^\]]+\])*)(?:!([sra]))?(?::((?:[^{}]|\{[^{}]*\})*))?\}`)
	stepPattern  = regexp.MustCompile(`\.[^.\[]+|\[[^\]]+\]`)
)

func (f *braceFormatter) expand(layout string, depth int) string {
	var b builder
	for {
		at := strings.IndexAny(layout, "{}")
		if at < 0 {
			b.add(layout)
			return b.String()
		}
		b.add(layout[:at])
		if layout = layout[at:]; len(layout) > 1 && layout[1] == layout[0] {
			b.add(layout[:1])
			layout = layout[2:]
			continue
		}
		m := fieldPattern.FindStringSubmatch(layout)
		if m == nil || depth > 1 {
			fail("the format is malformed at %.40q", layout)
		}
		f.step(32 + len(m[0]))
		value := f.field(m[1], m[2])
		if m[3] != "" {
			value = f.converted(value, m[3][0])
		}
		specification := f.expand(m[4], depth+1)
		if f.safe && isMarkup(value) && specification != "" {
			fail("a format does not apply to a string that is marked safe")
		}
		b.add(operand(markedIf(f.safe, ""), like(value, f.formatValue(value, specification))))
		layout = layout[len(m[0]):]
	}
}

func (f *braceFormatter) field(name, path string) Value {
	key := indexOrName(name)
	if name+path == "" {
		key = f.automatic
		f.automatic++
	} else if path == "" && isInteger(key) {
		f.numbered = true
	}
	if f.numbered && f.automatic > 0 {
		fail("a format cannot have both numbered and unnumbered fields")
	}
	source := f.named
	if isInteger(key) {
		source = f.positional
	}
	value := f.mustGet(source, key)
	for _, step := range stepPattern.FindAllString(path, -1) {
		if step[0] == '.' {
			value = f.getAttribute(value, step[1:])
		} else {
			value = f.getItem(value, indexOrName(step[1:len(step)-1]))
		}
	}
	return value
}

// indexOrName makes a number of a string of digits.
func indexOrName(s string) Value {
	if n, err := strconv.ParseUint(s, 10, 31); err == nil {
		return int(n)
	}
	return s
}
