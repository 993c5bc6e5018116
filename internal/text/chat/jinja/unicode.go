package jinja

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
	"golang.org/x/text/unicode/norm"
	"golang.org/x/text/unicode/runenames"
)

// Python's classes of characters, and its case mappings, differ from Go's.

func isSpace(r rune) bool { return unicode.IsSpace(r) || 0x1c <= r && r <= 0x1f }

func isLineBreak(r rune) bool {
	return strings.ContainsRune("\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029", r)
}

func isLower(r rune) bool { return unicode.In(r, unicode.Ll, unicode.Other_Lowercase) }

func isUpper(r rune) bool { return unicode.In(r, unicode.Lu, unicode.Other_Uppercase) }

func isCased(r rune) bool { return isLower(r) || isUpper(r) || unicode.IsTitle(r) }

func isAlphanumeric(r rune) bool { return unicode.In(r, unicode.L, unicode.N) }

// isDigit also takes single digits that are raised, circled or the like.
func isDigit(r rune) bool {
	if !unicode.Is(unicode.No, r) {
		return unicode.IsDigit(r)
	}
	plain := strings.Trim(norm.NFKC.String(string(r)), "().,")
	return len(plain) == 1 || strings.Contains(runenames.Name(r), "DIGIT ")
}

// hanNumerals are the ideographs that have a numeric value in Unicode's database.
const hanNumerals = "㐅㒃㠪㭍一七万三九二五亿什仟仨伍佰億兆兩八六十千卄卅卌叁参參叄四壱壹幺廾廿弌弍弎弐拾捌柒漆玖百肆萬貮貳贰阡陆陌陸零"

func isNumeric(r rune) bool { return unicode.IsNumber(r) || strings.ContainsRune(hanNumerals, r) }

// allCased reports whether s has a cased character, and all such are in the class.
func allCased(s string, class func(rune) bool) bool {
	return strings.ContainsFunc(s, class) && !strings.ContainsFunc(s, func(r rune) bool { return isCased(r) && !class(r) })
}

func isTitled(s string) bool {
	afterCased := false
	for _, r := range s {
		if isCased(r) && isLower(r) != afterCased {
			return false
		}
		afterCased = isCased(r)
	}
	return strings.ContainsFunc(s, isCased)
}

func isASCII(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return r > unicode.MaxASCII })
}

type letterCase int

const (
	lowerCase letterCase = iota
	upperCase
	titleCase
)

// recase puts each character in the case that choose returns for it. previous is -1 for the first.
func (r *run) recase(s string, choose func(previous, c rune) letterCase) string {
	r.step(len(s) / 2)
	var b builder
	var casers []cases.Caser
	previous := rune(-1)
	for i, c := range s {
		switch to := choose(previous, c); {
		case c <= unicode.MaxASCII && to == lowerCase:
			b.WriteRune(unicode.ToLower(c))
		case c <= unicode.MaxASCII:
			b.WriteRune(unicode.ToUpper(c))
		case c == 'Σ' && to == lowerCase && endsWord(s[:i], s[i+len("Σ"):]):
			b.add("ς")
		default: // one character may become several, as ß does
			if r.step(8); casers == nil {
				casers = []cases.Caser{cases.Lower(language.Und), cases.Upper(language.Und), cases.Title(language.Und)}
			}
			b.add(casers[to].String(string(c)))
		}
		previous = c
	}
	return b.String()
}

// endsWord is Unicode's condition for a final sigma.
func endsWord(before, after string) bool {
	ignorable := func(r rune) bool {
		return unicode.In(r, unicode.Mn, unicode.Me, unicode.Cf, unicode.Lm, unicode.Sk) || strings.ContainsRune("'.:·‘’․‧", r)
	}
	last, _ := utf8.DecodeLastRuneInString(strings.TrimRightFunc(before, ignorable))
	next, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(after, ignorable))
	return isCased(last) && !isCased(next)
}

func (r *run) lower(s string) string {
	if r.scan(s); isASCII(s) {
		return strings.ToLower(s)
	}
	return r.recase(s, func(_, _ rune) letterCase { return lowerCase })
}

func (r *run) upper(s string) string {
	return r.recase(s, func(_, _ rune) letterCase { return upperCase })
}

func (r *run) capitalize(s string) string {
	return r.recase(s, func(previous, _ rune) letterCase {
		if previous < 0 {
			return titleCase
		}
		return lowerCase
	})
}

func (r *run) title(s string) string {
	return r.recase(s, func(previous, _ rune) letterCase {
		if isCased(previous) {
			return lowerCase
		}
		return titleCase
	})
}

func (r *run) swapCase(s string) string {
	return r.recase(s, func(_, c rune) letterCase {
		if isLower(c) {
			return upperCase
		}
		return lowerCase
	})
}

func (r *run) foldCase(s string) string {
	r.step(len(s) / 2)
	return cases.Fold().String(s)
}
