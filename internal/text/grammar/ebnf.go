package grammar

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A phrase is a parsed part of a rule. It is built once all rules are known.
type phrase func() *expr

// An ebnfParser reads GBNF. A rule ends where the next begins, so line breaks are only space.
type ebnfParser struct {
	*rules
	source string
	at     int
	bodies map[string]phrase
	uses   []ruleUse
}

type ruleUse struct {
	name string
	at   int
}

var (
	ebnfSpace  = regexp.MustCompile(`^(?:\s+|#[^\r\n]*)*`)
	ebnfName   = regexp.MustCompile(`^[\w][\w.-]*`)
	ebnfCounts = regexp.MustCompile(`^\{\s*(\d{0,9})\s*(,?)\s*(\d{0,9})\s*\}`)
	ebnfEscape = regexp.MustCompile(`^\\(?:x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|U[[:xdigit:]]{8})`)

	ebnfControls = map[rune]rune{'0': 0, 'a': '\a', 'b': '\b', 'e': 0x1B, 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t', 'v': '\v'}
)

func (b *builder) ebnf(source string) *expr {
	p := &ebnfParser{rules: newRules(b, specEBNF, source), source: strings.TrimPrefix(source, byteOrderMark), bodies: map[string]phrase{}}
	for p.skipSpace(); p.rest() != ""; {
		name, start := ebnfName.FindString(p.rest()), p.at
		if p.at += len(name); name == "" || !p.take("::=") {
			p.fail("expected a rule, as in name ::= ..., and found %.16q", p.source[start:])
		}
		if p.bodies[name] != nil {
			p.at = start
			p.fail("rule %s is defined twice", name)
		}
		p.bodies[name] = p.alternatives(0)
	}
	for _, use := range p.uses {
		if p.bodies[use.name] == nil {
			p.at = use.at
			p.fail("rule %s is not defined", use.name)
		}
	}
	if p.bodies["root"] == nil {
		fail("there is no rule named root")
	}
	return p.link(p.define("root", p.bodies["root"]))
}

func (p *ebnfParser) rest() string { return p.source[p.at:] }
func (p *ebnfParser) skipSpace()   { p.at += len(ebnfSpace.FindString(p.rest())) }

// take consumes text, if that comes next after any space.
func (p *ebnfParser) take(text string) bool {
	p.skipSpace()
	return p.takeHere(text)
}

func (p *ebnfParser) takeHere(text string) bool {
	found := strings.HasPrefix(p.rest(), text)
	if found {
		p.at += len(text)
	}
	return found
}

func (p *ebnfParser) fail(format string, args ...any) {
	before := p.source[:p.at]
	column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:]) + 1
	fail("line %d, column %d: %s", strings.Count(before, "\n")+1, column, fmt.Sprintf(format, args...))
}

func (p *ebnfParser) alternatives(depth int) phrase {
	checkDepth(depth)
	var options []phrase
	for ok := true; ok; ok = p.take("|") {
		var parts []phrase
		for part := p.atom(depth); part != nil; part = p.atom(depth) {
			parts = append(parts, p.repeated(part, depth))
		}
		options = append(options, combine(p.seq, parts))
	}
	return combine(p.alt, options)
}

func combine(join func(...*expr) *expr, phrases []phrase) phrase {
	return func() *expr {
		parts := make([]*expr, len(phrases))
		for i, build := range phrases {
			parts[i] = build()
		}
		return join(parts...)
	}
}

func (p *ebnfParser) repeated(part phrase, depth int) phrase {
	checkDepth(depth)
	least, most := 0, unbounded
	switch {
	case p.take("*"):
	case p.take("+"):
		least = 1
	case p.take("?"):
		most = 1
	case strings.HasPrefix(p.rest(), "{"):
		counts := ebnfCounts.FindStringSubmatch(p.rest())
		if counts == nil || counts[2] == "" && (counts[1] == "" || counts[3] != "") {
			p.fail("expected counts, as in {3}, {3,} or {3,5}")
		}
		if least, _ = strconv.Atoi(counts[1]); counts[2] == "" {
			most = least
		} else if counts[3] != "" {
			most, _ = strconv.Atoi(counts[3])
		}
		if least > most {
			p.fail("the counts %s are in the wrong order", counts[0])
		}
		p.at += len(counts[0])
	default:
		return part
	}
	p.spend(1)
	return p.repeated(func() *expr { return p.repeat(part(), least, most) }, depth+1)
}

// atom returns nil at the end of a sequence.
func (p *ebnfParser) atom(depth int) phrase {
	p.spend(1)
	var e *expr
	switch {
	case p.take("(="):
		// XGrammar's look-ahead assertion is only a hint, so it is parsed and dropped.
		p.group(depth)
		e = empty
	case p.take("("):
		return p.group(depth)
	case p.take("."):
		e = p.utf8(anyChar)
	case p.take("["):
		e = p.utf8(p.class())
	case p.take(`"`):
		var text []rune
		for !p.takeHere(`"`) {
			text = append(text, p.char("string"))
		}
		e = p.literal(string(text))
	default:
		return p.reference()
	}
	return func() *expr { return e }
}

func (p *ebnfParser) group(depth int) phrase {
	inside := p.alternatives(depth + 1)
	if !p.take(")") {
		p.fail("expected )")
	}
	return inside
}

func (p *ebnfParser) reference() phrase {
	name, start := ebnfName.FindString(p.rest()), p.at
	if p.at += len(name); name == "" || p.take("::=") {
		p.at = start
		return nil
	}
	p.uses = append(p.uses, ruleUse{name, start})
	return func() *expr { return p.define(name, p.bodies[name]) }
}

func (p *ebnfParser) class() runeSet {
	negated := p.takeHere("^")
	var spans runeSet
	for !p.takeHere("]") {
		lo := p.char("class")
		hi := lo
		if !strings.HasPrefix(p.rest(), "-]") && p.takeHere("-") {
			if hi = p.char("class"); hi < lo {
				p.fail("the range %q-%q is in the wrong order", lo, hi)
			}
		}
		spans = append(spans, span{lo, hi})
	}
	if negated {
		return anyChar.minus(union(spans))
	}
	return union(spans)
}

func (p *ebnfParser) char(within string) rune {
	if escape := ebnfEscape.FindString(p.rest()); escape != "" {
		code, _ := strconv.ParseUint(escape[2:], 16, 32)
		if code > utf8.MaxRune || within == "string" && !utf8.ValidRune(rune(code)) {
			p.fail("%s is not a character", escape)
		}
		p.at += len(escape)
		return rune(code)
	}
	escaped := p.takeHere(`\`)
	r, size := utf8.DecodeRuneInString(p.rest())
	if size == 0 || r == '\n' || r == '\r' {
		p.fail("the %s is not closed", within)
	}
	if control, ok := ebnfControls[r]; escaped && ok {
		r = control
	} else if escaped && ebnfName.MatchString(string(r)) {
		p.fail(`\%c is not an escape`, r)
	}
	p.at += size
	return r
}
