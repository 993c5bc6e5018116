package tokenizer

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/rangetable"
)

// The parts of Hugging Face's tokenizers each know another version of Unicode: patterns 16,
// normalization 9, and Digits and Punctuation those of unicode_tables.go. This file gives their
// results whichever version Go has, from 15 on.
var (
	inUnicode9  = rangetable.Assigned("9.0.0")
	inUnicode15 = rangetable.Assigned("15.0.0")
)

// A standInRange names an older character with the category of some that are new since Unicode 15.
type standInRange struct{ first, last, standIn rune }

// standIn returns a character that Go's tables class as Unicode 16 classes r.
func standIn(r rune) rune {
	if r < standIns[0].first || unicode.Is(inUnicode15, r) {
		return r
	}
	i, _ := slices.BinarySearchFunc(standIns, r, func(s standInRange, r rune) int { return cmp.Compare(s.last, r) })
	switch {
	case i < len(standIns) && standIns[i].first <= r:
		return standIns[i].standIn
	case unicode.IsGraphic(r): // newer still
		return unicode.MaxRune
	}
	return r
}

// isWord is \w as Unicode defines it for regular expressions.
func isWord(r rune) bool {
	return unicode.In(standIn(r), unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc,
		unicode.Other_Alphabetic, unicode.Join_Control)
}

func isNewerThan9(r rune) bool { return r >= utf8.RuneSelf && !unicode.Is(inUnicode9, r) }

// normalForm is a form of Unicode 9. Package norm knows newer characters too, and it breaks up a run
// of over 30 combining marks with a grapheme joiner, so it serves only where neither matters.
func normalForm(form norm.Form) normalizer {
	decomposed := map[norm.Form]norm.Form{norm.NFC: norm.NFD, norm.NFD: norm.NFD, norm.NFKC: norm.NFKD, norm.NFKD: norm.NFKD}[form]
	return func(text string) string {
		out := form.String(text)
		if out == text || !strings.Contains(out, norm.GraphemeJoiner) && !strings.ContainsFunc(text, isNewerThan9) {
			return out
		}
		chars := decompose(text, decomposed)
		if form != decomposed {
			chars = compose(chars)
		}
		var joined strings.Builder
		for _, c := range chars {
			joined.WriteRune(c.r)
		}
		return joined.String()
	}
}

// A char has its canonical combining class, which is 0 for a starter.
type char struct {
	r     rune
	class uint8
}

// decompose replaces each character with its parts, and sorts each run of marks by class.
func decompose(text string, form norm.Form) []char {
	chars := make([]char, 0, utf8.RuneCountInString(text))
	for _, r := range text {
		if r < utf8.RuneSelf || isNewerThan9(r) {
			chars = append(chars, char{r, 0})
			continue
		}
		parts := form.String(string(r))
		for at, part := range parts {
			chars = append(chars, char{part, form.PropertiesString(parts[at:]).CCC()})
		}
	}
	start := 0
	for end := range len(chars) + 1 {
		if end == len(chars) || chars[end].class == 0 {
			slices.SortStableFunc(chars[start:end], func(a, b char) int { return cmp.Compare(a.class, b.class) })
			start = end + 1
		}
	}
	return chars
}

// compose joins each starter with the characters after it that no other blocks.
func compose(chars []char) []char {
	out, starter := chars[:0], -1
	for _, c := range chars {
		if starter >= 0 && c.r >= utf8.RuneSelf && (starter == len(out)-1 || out[len(out)-1].class < c.class) {
			pair := norm.NFC.String(string([]rune{out[starter].r, c.r}))
			if joined, size := utf8.DecodeRuneInString(pair); size == len(pair) && !isNewerThan9(joined) {
				out[starter].r = joined
				continue
			}
		}
		if c.class == 0 {
			starter = len(out)
		}
		out = append(out, c)
	}
	return out
}
