package jinja

import (
	"strings"
	"unicode/utf8"
)

const prettyWidth = 80

// prettyPrinter is Python's pprint.pformat: a repr with sorted keys, in which a container or a string
// that does not fit its line is spread over several.
type prettyPrinter struct {
	builder
	run *run
}

func prettyPrint(r *run, v Value) Value {
	p := prettyPrinter{run: r}
	p.print(v, 0, 0)
	return p.String()
}

// typeThenValue orders keys of any types, as pprint does.
func typeThenValue(key Value) Value {
	name := typeName(key)
	if isNumber(key) {
		name = "int"
	}
	return NewList([]Value{name, key})
}

func (p *prettyPrinter) oneLine(v Value) (text string, width int) {
	defer p.run.release(p.run.temporaryBytes)
	line := printer{run: p.run, sortKeys: true}
	line.print(v)
	p.run.step(8 + line.Len()/4)
	return line.String(), utf8.RuneCountInString(line.String())
}

// print starts at a column, and leaves room at the end for what closes the containers around v.
func (p *prettyPrinter) print(v Value, column, room int) {
	text, width := p.oneLine(v)
	l, isList := v.(*List)
	switch {
	case column+width+room <= prettyWidth:
		p.add(text)
	case is[string](v) && v != "":
		p.text(toString(v), column, room)
	case is[*Dict](v):
		d := p.run.sortedByKey(asDict(v), typeThenValue)
		p.container("{", "}", d.Len(), column, room, func(i, room int) {
			key, width := p.oneLine(d.keys[i])
			p.add(key, ": ")
			p.print(d.values[i], column+1+width+2, room)
		})
	case isList && (l.kind == listKind || l.kind == tupleKind):
		closing := text[len(text)-1:]
		if l.kind == tupleKind && len(l.items) == 1 {
			closing = ",)"
		}
		p.container(text[:1], closing, len(l.items), column, room, func(i, room int) { p.print(l.items[i], column+1, room) })
	default:
		p.add(text)
	}
}

func (p *prettyPrinter) container(opening, closing string, count, column, room int, item func(i, room int)) {
	p.add(opening)
	for i := range count - 1 {
		item(i, len(","))
		p.add(",\n", repeat(" ", column+1))
	}
	if count > 0 {
		item(count-1, room+len(closing))
	}
	p.add(closing)
}

// text writes a string as several literals, cut after its line ends and, where need be, its spaces.
func (p *prettyPrinter) text(s string, column, room int) {
	outermost := column == 0
	if outermost {
		column, room = 1, 1
	}
	var literals []string
	lines := p.run.splitLines(s, true)
	for i, line := range lines {
		start, end, text := 0, 0, toString(line)
		for end < len(text) {
			next := len(text) - len(strings.TrimLeftFunc(strings.TrimLeftFunc(text[end:], func(c rune) bool { return !isSpace(c) }), isSpace))
			_, width := p.oneLine(text[start:next])
			if i == len(lines)-1 && next == len(text) {
				width += room
			}
			if column+width > prettyWidth && end > start {
				literals, start = append(literals, p.run.repr(text[start:end])), end
			}
			end = next
		}
		literals = append(literals, p.run.repr(text[start:]))
	}
	if outermost && len(literals) > 1 {
		p.add("(")
		defer p.add(")")
	}
	for i, literal := range literals {
		if i > 0 {
			p.add("\n", repeat(" ", column))
		}
		p.add(literal)
	}
}
