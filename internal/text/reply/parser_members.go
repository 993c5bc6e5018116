package reply

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"
)

// These states read arguments that are not written in JSON, and pass them on as JSON.

const maxKeyBytes = 256

func (p *Parser) atMember() state {
	s := p.plan.syntax
	for _, tail := range []pattern{s.next, s.last} {
		switch _, _, found := p.matchAt(0, tail); found {
		case undecided:
			return nil
		case yes:
			p.addArguments([]byte("}"))
			return p.afterArguments
		}
	}
	before := s.nextMember
	if p.call.members == 0 {
		before = s.firstMember
	}
	p.unfinished = false
	_, start, found := p.matchAt(0, before)
	if found != yes {
		return p.malformed(found)
	}
	if s.notation.Value.Close == "" {
		start += leading(p.unread()[start:], spaces, maxSpaces)
	}
	rest := p.unread()[start:]
	endOfName, _ := utf8.DecodeRuneInString(s.notation.Value.Open)
	length := bytes.IndexRune(rest[:min(len(rest), maxKeyBytes)], endOfName)
	if length < 0 {
		return p.malformed(p.settle(undecidedIf(len(rest) < maxKeyBytes)))
	}
	form, end, found := p.matchAt(start+length, s.afterName)
	if found != yes {
		return p.malformed(found)
	}
	p.read += end
	if p.call.members++; p.call.members > 1 {
		p.addArguments([]byte(", "))
	}
	p.addArguments(append(appendString(nil, rest[:length]), ": "...))

	switch brackets := s.valueForms()[form]; {
	case brackets.Close == "":
		return p.inLiteral(&literal{quote: s.notation.Quote})
	case brackets == s.notation.Value:
		return p.inValue(brackets.Close, p.call.tool.typesOf(string(rest[:length])))
	default:
		return p.inValue(brackets.Close, stringType)
	}
}

// malformed is the state after markup that does not match, or does not yet.
func (p *Parser) malformed(found verdict) state {
	if found == undecided || p.unfinished {
		return p.needMore()
	}
	return p.notACall
}

// inLiteral reads a value that shows its own type and its own end.
func (p *Parser) inLiteral(l *literal) state {
	return func() state {
		p.read += l.read(p.unread())
		if p.addArguments(l.take()); !l.done {
			return p.needMore()
		}
		return p.atMember
	}
}

// inValue reads a value up to its closing markup. It is a string unless it spells a value of another of the types.
func (p *Parser) inValue(closing string, types typeSet) state {
	marker := strings.TrimLeft(closing, spaces)
	lead := []byte(strings.TrimSuffix(closing, marker))
	var value []byte
	var isString bool
	var l literal
	scanned := 0 // the bytes of value that l has read
	return func() state {
		text, found := p.readUntil(len(lead), marker)
		if value = append(value, text...); found != "" {
			value = append(value, bytes.TrimSuffix(p.readThrough(marker), lead)...)
		}
		if !isString && (types == stringType || types&^(nullType|booleanType) == stringType && len(value) > len("false")) {
			isString = true
			p.addArguments([]byte(`"`))
		}
		if isString {
			p.addArguments(appendEscaped(nil, value))
			value = value[:0]
		}
		switch {
		case found == "":
			return p.needMore()
		case isString:
			p.addArguments([]byte(`"`))
			return p.atMember
		}
		if scanned += l.read(value[scanned:]); l.closing != "" && types&stringType == 0 { // the marker is part of a string
			value = append(value, marker...)
			return p.state
		}
		scanned += l.read(slices.Concat(value[scanned:], []byte(" "))) // the space ends a word
		if typed := l.take(); l.done && trimSpaces(string(value[min(scanned, len(value)):])) == "" && json.Valid(typed) && typeOf(typed)&types&^stringType != 0 {
			p.addArguments(typed)
		} else {
			p.addArguments(appendString(nil, value))
		}
		return p.atMember
	}
}
