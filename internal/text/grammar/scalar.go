package grammar

import (
	"fmt"
	"math/big"
)

// maxFractionChars bounds a fraction that has to differ from other numbers. With at most 15 digits, two numbers
// that differ still do so once a JSON parser has rounded them to float64.
const maxFractionChars = 16

// numbers is those of t, without the excluded values.
func (c *schemaCompiler) numbers(t term, types typeSet, excluded []*value) *expr {
	var rule numberRule
	for _, s := range t.schemas {
		rule.bounds, rule.divisors = append(rule.bounds, s.number.bounds...), append(rule.divisors, s.number.divisors...)
	}
	var holes []*big.Rat
	for _, v := range excluded {
		if v.kind == typeNumber {
			holes = append(holes, v.number())
		}
	}
	condition, integer := c.forType(t.condition, types), types == typeInteger
	if condition == no {
		return never
	} else if condition == yes && holes == nil && (integer || c.inSet == nil) {
		return c.number(rule, integer)
	}
	var forms []*expr
	write := func(syntax string, most int) {
		a := c.numerals(syntax, rule, integer)
		for _, hole := range holes {
			a = c.without(a, c.intersect(c.within(decimal(hole), false), c.within(decimal(hole), true)))
		}
		for _, part := range c.sift(a, condition, c.numberMeaning) {
			forms = append(forms, c.machine(part, c.utf8, 0, most))
		}
	}
	if write(integerSyntax, unbounded); !integer {
		write(integerSyntax+`\.\d+`, maxFractionChars)
	}
	return c.alt(forms...)
}

// numberMeaning leaves it open whether 1.0 is an integer, since the drafts disagree.
func (c *schemaCompiler) numberMeaning(atom *schema) (sure, possible automaton) {
	possible = anyText
	for _, b := range atom.number.bounds {
		if b.exclusive {
			possible = c.without(possible, c.within(decimal(b.limit), !b.upper))
		} else {
			possible = c.intersect(possible, c.within(decimal(b.limit), b.upper))
		}
	}
	for _, divisor := range atom.number.divisors {
		possible = c.intersect(possible, c.multiples(divisor))
	}
	if atom.types&typeFraction != 0 {
		return possible, possible
	}
	return c.intersect(possible, c.pattern(integerSyntax, wholeText)), c.intersect(possible, c.multiples(big.NewRat(1, 1)))
}

func lengthLimits(s *schema) counts { return s.length }

func (t term) patterns() (patterns []string) {
	for _, s := range t.schemas {
		patterns = append(patterns, s.patterns...)
	}
	return patterns
}

// text is the inside of a JSON string that satisfies t and is not excluded.
func (c *schemaCompiler) text(t term, excluded []*value) *expr {
	write := func(a automaton, length counts) *expr { return c.machine(a, c.jsonChar, length.least, length.most) }
	if c.forType(t.condition, typeString) != yes || len(textsIn(excluded)) > 0 {
		return c.texts(t, nil, excluded, write)
	}
	length, patterns := t.size(lengthLimits), t.patterns()
	if len(patterns) == 0 {
		return c.repeat(c.jsonChar(anyChar), length.least, length.most)
	}
	name := fmt.Sprintf("text %v %q", length, patterns)
	c.spend(len(name) / 16)
	return c.once(name, func() *expr { return write(c.matching(patterns), length) })
}

// texts writes the strings of t that are not excluded, and that among accepts unless it is nil.
func (c *schemaCompiler) texts(t term, among automaton, excluded []*value, write func(automaton, counts) *expr) *expr {
	ranges := c.bySize(c.forType(t.condition, typeString), t.size(lengthLimits), lengthLimits)
	if len(ranges) == 0 {
		return never
	}
	a := c.matching(t.patterns())
	if among != nil {
		a = c.intersect(among, a)
	}
	if holes := textsIn(excluded); len(holes) > 0 {
		a = c.without(a, c.words(holes))
	}
	var forms []*expr
	for _, r := range ranges {
		for _, part := range c.sift(a, r.formula, c.textMeaning) {
			forms = append(forms, write(part, r.counts))
		}
	}
	return c.alt(forms...)
}

func textsIn(values []*value) (texts []string) {
	for _, v := range values {
		if v.kind == typeString {
			texts = append(texts, v.text)
		}
	}
	return texts
}

func (c *schemaCompiler) textMeaning(atom *schema) (sure, possible automaton) {
	if len(atom.patterns) == 0 {
		return nil, nil
	}
	possible = c.widest(atom.patterns[0])
	for _, pattern := range atom.patterns[1:] {
		possible = c.intersect(possible, c.widest(pattern))
	}
	return c.matching(atom.patterns), possible
}

func (c *schemaCompiler) matching(patterns []string) automaton {
	if len(patterns) == 0 {
		return anyText
	}
	a := c.automata[patterns[0]]
	for _, pattern := range patterns[1:] {
		a = c.intersect(a, c.automata[pattern])
	}
	return a
}

// widest returns the automaton of a pattern or, if that is a format's, of all that a validator may take for the format.
func (c *schemaCompiler) widest(pattern string) automaton {
	if outline, ok := c.outlines[pattern]; ok {
		pattern = c.readPattern(outline, c.root)
	}
	return c.automata[pattern]
}
