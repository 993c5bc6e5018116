package reply

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/text/grammar"
)

// A pattern is a piece of markup in each of the ways that a model writes it, of which the first is the usual one.
// The parser and the guide both follow it, and both let white space vary where it has no meaning.
type pattern []spelling

type spelling struct {
	text  string
	parts []string // literals, slots and gaps
}

// In the text of a spelling, these stand for what varies.
const (
	idSlot    = "\x00"
	indexSlot = "\x01"
	// anySlot is any text up to the next literal. A guide does not allow a spelling that has it.
	anySlot = "\x02"
	slots   = idSlot + indexSlot + anySlot
	gapPart = " "

	maxSlotBytes = 128
)

// A tag is a marker such as <tool_call> or [ARGS]. An atom is the unit in which markup is cut and compared.
var (
	tag  = regexp.MustCompile(`<[^<>\s\x00-\x02]+>|\[/?[A-Z][A-Z_ ]+\]`)
	atom = regexp.MustCompile(tag.String() + `|\w+|\s+|(?s:.)`)
)

func newPattern(texts ...string) (p pattern) {
	for _, text := range texts {
		if !slices.ContainsFunc(p, func(s spelling) bool { return s.text == text }) {
			p = append(p, spelling{text, splitParts(text)})
		}
	}
	return p
}

// splitParts puts a gap wherever text has white space, and around JSON's punctuation.
func splitParts(text string) (parts []string) {
	add := func(part string) {
		switch last := len(parts) - 1; {
		case last >= 0 && part == gapPart && parts[last] == gapPart:
		case last >= 0 && isLiteral(part) && isLiteral(parts[last]):
			parts[last] += part
		default:
			parts = append(parts, part)
		}
	}
	previous := ""
	for _, a := range atom.FindAllString(text, -1) {
		switch {
		case trimSpaces(a) == "":
			add(gapPart)
		case len(a) == 1 && strings.ContainsAny(a, "{}[],"), a == ":" && previous == `"`:
			add(gapPart)
			add(a)
			add(gapPart)
		default:
			add(a)
		}
		previous = a
	}
	return parts
}

func isLiteral(part string) bool { return part != gapPart && !strings.Contains(slots, part) }

func trimSpaces(text string) string { return strings.Trim(text, spaces) }

func (p pattern) texts() (texts []string) {
	for _, s := range p {
		texts = append(texts, s.text)
	}
	return texts
}

// write returns the usual spelling, with the id and the index of a call in its slots.
func (p pattern) write(call Call) string {
	return strings.NewReplacer(idSlot, call.ID, indexSlot, strconv.Itoa(call.Index)).Replace(p[0].text)
}

// match returns the length of the spelling at the start of text. White space may come first. Of the white space that
// follows, it takes only what the spelling ends with, since the rest may belong to a value.
func (s spelling) match(text []byte, ended bool) (length int, found verdict) {
	rest, afterGap, afterAny := text, true, false
	for _, part := range s.parts {
		if part == gapPart || part == anySlot {
			afterGap, afterAny = afterGap || part == gapPart, afterAny || part == anySlot
			continue
		}
		skip := 0
		if afterAny {
			if skip = bytes.Index(rest[:min(len(rest), maxSlotBytes)], []byte(part)); skip < 0 {
				return 0, undecidedIf(len(rest) < maxSlotBytes)
			}
		} else if afterGap {
			if skip = leading(rest, spaces, maxSpaces+1); skip > maxSpaces {
				return 0, no
			}
		}
		rest, afterGap, afterAny = rest[skip:], false, false
		n := len(part)
		if !isLiteral(part) {
			if n = leading(rest, idBytes, maxSlotBytes); n == 0 || n == len(rest) {
				return 0, undecidedIf(n == len(rest))
			}
		} else if !bytes.HasPrefix(rest, []byte(part)) {
			return 0, undecidedIf(len(rest) < n && part[:len(rest)] == string(rest))
		}
		rest = rest[n:]
	}
	trailing := s.text[len(strings.TrimRight(s.text, spaces)):]
	for ; trailing != "" && len(rest) > 0 && rest[0] == trailing[0]; rest = rest[1:] {
		trailing = trailing[1:]
	}
	if trailing != "" && len(rest) == 0 && !ended {
		return 0, undecided
	}
	return len(text) - len(rest), yes
}

const (
	idBytes   = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
	nameBytes = idBytes + ".:/"
)

// leading counts the bytes of set that text starts with, up to most.
func leading(text []byte, set string, most int) int {
	text = text[:min(len(text), most)]
	return len(text) - len(bytes.TrimLeft(text, set))
}

var partSpecs = map[string]grammar.Spec{
	gapPart:   grammar.Regex(`( |\n{1,2} {0,16})?`),
	idSlot:    grammar.Regex(`[\w-]{1,40}`),
	indexSlot: grammar.Regex(`\d{1,4}`),
}

// spec returns the guide of the pattern.
func (p pattern) spec() grammar.Spec {
	var options []grammar.Spec
	for _, s := range p {
		if !strings.ContainsAny(s.text, slots) { // a special token may span several parts
			options = append(options, grammar.Literal(s.text))
		}
		if len(s.parts) < 2 && !strings.ContainsAny(s.text, slots+spaces) || strings.Contains(s.text, anySlot) {
			continue
		}
		parts := make([]grammar.Spec, len(s.parts))
		for i, part := range s.parts {
			if parts[i] = partSpecs[part]; isLiteral(part) {
				parts[i] = grammar.Literal(part)
			}
		}
		options = append(options, grammar.Sequence(parts...))
	}
	return grammar.AnyOf(options...)
}
