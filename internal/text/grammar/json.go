package grammar

import (
	"slices"
	"unicode"
	"unicode/utf16"
)

// maxIndent limits indentation, since a model whose preferred tokens are masked tends to emit white space forever.
const maxIndent = 64

var (
	mustEscape   = union(runeSet{{0, 0x1F}}, runesOf(`"\`))
	neverEscaped = runeSet{{' ', '~'}}.minus(mustEscape)
	shortEscapes = map[rune]string{'"': `"`, '\\': `\`, '/': "/", '\b': "b", '\f': "f", '\n': "n", '\r': "r", '\t': "t"}
)

// jsonChar spells characters inside a JSON string. Where only some are allowed, printable ASCII cannot be escaped,
// since an escape could only spell the same characters again.
func (b *builder) jsonChar(set runeSet) *expr {
	b.spend(len(set))
	return b.once("json "+set.key(), func() *expr {
		escaped := set
		if !slices.Equal(set, anyChar) {
			escaped = set.minus(neverEscaped)
		}
		escapes := []*expr{b.then(b.literal("u"), b.utf16(escaped))}
		for r, letter := range shortEscapes {
			if escaped.has(r) {
				escapes = append(escapes, b.literal(letter))
			}
		}
		return b.alt(b.utf8(set.minus(mustEscape)), b.then(b.literal(`\`), b.alt(escapes...)))
	})
}

// utf16 is what follows \u: four hex digits, or the rest of a surrogate pair.
func (b *builder) utf16(set runeSet) *expr {
	hex := func(set runeSet) *expr {
		return b.numeral(set, 4, 4, func(_ int, digit rune) byteSet {
			lower, upper := "0123456789abcdef"[digit], "0123456789ABCDEF"[digit]
			return byteRange(lower, lower).or(byteRange(upper, upper)).and(b.vocabulary.alphabet)
		})
	}
	forms := []*expr{hex(set.and(runeSet{{0, 0xFFFF}}))}
	pair := func(high, low span) {
		forms = append(forms, b.seq(hex(runeSet{high}), b.literal(`\u`), hex(runeSet{low})))
	}
	for _, s := range set.and(runeSet{{0x10000, unicode.MaxRune}}) {
		firstHigh, firstLow := utf16.EncodeRune(s.lo)
		lastHigh, lastLow := utf16.EncodeRune(s.hi)
		if firstHigh == lastHigh {
			pair(span{firstHigh, firstHigh}, span{firstLow, lastLow})
			continue
		}
		pair(span{firstHigh, firstHigh}, span{firstLow, 0xDFFF})
		pair(span{lastHigh, lastHigh}, span{0xDC00, lastLow})
		if firstHigh+1 < lastHigh {
			pair(span{firstHigh + 1, lastHigh - 1}, span{0xDC00, 0xDFFF})
		}
	}
	return b.alt(forms...)
}

func (b *builder) quoted(inside *expr) *expr { return b.seq(b.literal(`"`), inside, b.literal(`"`)) }

// gap is the white space after an opening bracket or a comma, and before a closing bracket.
func (b *builder) gap() *expr {
	return b.once("gap", func() *expr {
		return b.alt(empty, b.literal(" "), b.then(b.literal("\n"), b.repeat(b.utf8(runesOf(" \t")), 0, maxIndent)))
	})
}

func (b *builder) afterComma(x *expr) *expr { return b.seq(b.literal(","), b.gap(), x) }

func (b *builder) member(name, value *expr) *expr {
	if b.notation.Quote == "" {
		name = b.quoted(name)
	}
	return b.seq(name, b.literal(":"), b.optional(b.literal(" ")), value)
}

// A list is the punctuation around items and between them.
type list struct{ open, separator, closeEmpty, close *expr }

func (b *builder) bracketed(opening, closing string) list {
	return list{b.then(b.literal(opening), b.gap()), b.afterComma(empty), b.literal(closing), b.then(b.gap(), b.literal(closing))}
}

// end matches between least and most further items, and then the end of the list. begun says that the list already
// has an item.
func (b *builder) end(l list, begun bool, item *expr, least, most int) *expr {
	if begun {
		return b.then(b.repeat(b.then(l.separator, item), least, most), l.close)
	}
	e := never
	if most > 0 {
		e = b.then(item, b.end(l, true, item, max(least-1, 0), fewer(most, 1)))
	}
	if least == 0 {
		e = b.alt(e, l.closeEmpty)
	}
	return e
}

// listEnd is end for a list of JSON.
func (b *builder) listEnd(begun bool, item *expr, least, most int, closing string) *expr {
	return b.end(b.bracketed("", closing), begun, item, least, most)
}

// anyValue is every JSON value.
func (b *builder) anyValue() *expr {
	return b.once("value", func() *expr {
		rules := newRules(b, "any value", "")
		var value func() *expr
		value = func() *expr {
			return rules.define("value", func() *expr {
				name, text := b.repeat(b.nameChar(anyChar), 0, unbounded), b.quoted(b.repeat(b.jsonChar(anyChar), 0, unbounded))
				if raw := b.quotes(); raw != nil {
					text = b.raw(raw, anyText, anyCount)
				}
				return b.alt(
					b.word("true"), b.word("false"), b.word("null"), b.number(numberRule{}, false), text,
					b.seq(b.literal("["), b.gap(), b.listEnd(false, value(), 0, unbounded, "]")),
					b.seq(b.literal("{"), b.gap(), b.listEnd(false, b.member(name, value()), 0, unbounded, "}")))
			})
		}
		return rules.link(value())
	})
}
