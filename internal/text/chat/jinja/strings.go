package jinja

import (
	"html"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var stringMethods, markupMethods map[string]*builtin

func init() {
	stringMethods = map[string]*builtin{
		"lower":      recasing((*run).lower),
		"upper":      recasing((*run).upper),
		"capitalize": recasing((*run).capitalize),
		"title":      recasing((*run).title),
		"swapcase":   recasing((*run).swapCase),
		"casefold":   recasing((*run).foldCase),

		"isalnum":     everyCharacter(isAlphanumeric),
		"isalpha":     everyCharacter(unicode.IsLetter),
		"isdecimal":   everyCharacter(unicode.IsDigit),
		"isdigit":     everyCharacter(isDigit),
		"isnumeric":   everyCharacter(isNumeric),
		"isspace":     everyCharacter(isSpace),
		"isascii":     stringTest(isASCII),
		"isprintable": stringTest(func(s string) bool { return strings.TrimFunc(s, unicode.IsPrint) == "" }),
		"islower":     stringTest(func(s string) bool { return allCased(s, isLower) }),
		"isupper":     stringTest(func(s string) bool { return allCased(s, isUpper) }),
		"istitle":     stringTest(isTitled),
		"isidentifier": stringTest(func(s string) bool {
			return strings.IndexFunc(s, startsName) == 0 && strings.TrimFunc(s, continuesName) == ""
		}),

		"strip":        stripping(strings.TrimFunc),
		"lstrip":       stripping(strings.TrimLeftFunc),
		"rstrip":       stripping(strings.TrimRightFunc),
		"removeprefix": removing(strings.TrimPrefix),
		"removesuffix": removing(strings.TrimSuffix),

		"find":       searching(strings.Index, false),
		"rfind":      searching(strings.LastIndex, false),
		"index":      searching(strings.Index, true),
		"rindex":     searching(strings.LastIndex, true),
		"startswith": affixTest(strings.HasPrefix),
		"endswith":   affixTest(strings.HasSuffix),
		"count":      define("sub start=null end=null /", countSubstring),

		"split":      splitting(false),
		"rsplit":     splitting(true),
		"partition":  partitioning(false),
		"rpartition": partitioning(true),
		"splitlines": define("keepends=false", func(r *run, v Value, a arguments) Value {
			return r.newList(r.splitLines(v, asInt(a.values[0]) != 0))
		}),
		"join": define("iterable /", func(r *run, v Value, a arguments) Value {
			items := r.items(a.values[0])
			for _, item := range items {
				if !isMarkup(v) {
					asText(item)
				}
			}
			return r.join(v, items)
		}),

		"replace": define("old new count=-1 /", func(_ *run, v Value, a arguments) Value {
			return like(v, replace(toString(v), asText(a.values[0]), operand(v, a.values[1]), asIndex(a.values[2])))
		}),
		"ljust":      padding('<'),
		"rjust":      padding('>'),
		"center":     padding('^'),
		"zfill":      define("width /", zeroFill),
		"expandtabs": define("tabsize=8", expandTabs),
		"maketrans":  define("x y=null z=null /", makeTranslation),
		"translate":  define("table /", translate),
		"encode":     notSupported("encode"),

		"format": define("*", func(r *run, v Value, a arguments) Value {
			return r.formatBraces(v, a.values, r.namedAsDict(a))
		}),
		"format_map": define("mapping /", func(r *run, v Value, a arguments) Value {
			return r.formatBraces(v, nil, a.values[0])
		}),
	}
	markupMethods = maps.Clone(stringMethods)
	markupMethods["escape"] = define("s /", func(_ *run, _ Value, a arguments) Value { return escape(a.values[0]) })
	markupMethods["unescape"] = define("", func(_ *run, v Value, _ arguments) Value { return html.UnescapeString(toString(v)) })
	markupMethods["striptags"] = define("", stripTags)
}

// operand returns text that is to become part of receiver, escaped if that is marked safe.
func operand(receiver, v Value) string {
	if isMarkup(receiver) {
		return string(escape(v))
	}
	return asText(v)
}

// method calls a string's method on a value that a filter has made a string.
func (r *run) method(v Value, name string, values ...Value) Value {
	f := function{name: name, builtin: stringMethods[name], receiver: like(v, r.toString(v))}
	return f.call(r, arguments{values: values})
}

func recasing(change func(*run, string) string) *builtin {
	return define("", func(r *run, v Value, _ arguments) Value { return like(v, change(r, toString(v))) })
}

func stringTest(test func(string) bool) *builtin {
	return define("", func(r *run, v Value, _ arguments) Value {
		r.step(len(toString(v)) / 2)
		return test(toString(v))
	})
}

func everyCharacter(class func(rune) bool) *builtin {
	return stringTest(func(s string) bool { return s != "" && strings.TrimLeftFunc(s, class) == "" })
}

func stripping(trim func(string, func(rune) bool) string) *builtin {
	return define("chars=null /", func(r *run, v Value, a arguments) Value {
		if a.values[0] == nil {
			return like(v, trim(toString(v), isSpace))
		}
		set := asText(a.values[0])
		return like(v, trim(toString(v), func(c rune) bool {
			r.step(len(set) / bytesPerStep)
			return strings.ContainsRune(set, c)
		}))
	})
}

func removing(trim func(s, affix string) string) *builtin {
	return define("affix /", func(_ *run, v Value, a arguments) Value { return like(v, trim(toString(v), asText(a.values[0]))) })
}

// window returns the part of s that a search covers and the index where it starts. It reports false if the
// part starts after it ends, in which case even an empty string is not found.
func window(s string, start, end Value) (part string, from int, ok bool) {
	if start == nil && end == nil {
		return s, 0, true
	}
	length := utf8.RuneCountInString(s)
	from, to, _ := sliceBounds(length, start, end, nil)
	if from > to || start != nil && asIndex(start) > length {
		return "", 0, false
	}
	return s[byteOffset(s, from):byteOffset(s, to)], from, true
}

func searching(index func(s, sub string) int, mustFind bool) *builtin {
	return define("sub start=null end=null /", func(_ *run, v Value, a arguments) Value {
		part, from, ok := window(toString(v), a.values[1], a.values[2])
		if at := index(part, asText(a.values[0])); ok && at >= 0 {
			return from + utf8.RuneCountInString(part[:at])
		}
		if mustFind {
			fail("the substring was not found")
		}
		return -1
	})
}

func countSubstring(_ *run, v Value, a arguments) Value {
	sub := asText(a.values[0])
	if part, _, ok := window(toString(v), a.values[1], a.values[2]); ok {
		return strings.Count(part, sub)
	}
	return 0
}

func affixTest(has func(s, affix string) bool) *builtin {
	return define("affix start=null end=null /", func(r *run, v Value, a arguments) Value {
		part, _, ok := window(toString(v), a.values[1], a.values[2])
		affixes, isTuple := asTuple(a.values[0])
		if r.scan(a.values[0]); !isTuple {
			affixes = a.values[:1]
		}
		return slices.ContainsFunc(affixes, func(affix Value) bool { return has(part, asText(affix)) && ok })
	})
}

func asSeparator(v Value) string {
	if asText(v) == "" {
		fail("the separator is empty")
	}
	return toString(v)
}

// cut is strings.Cut, from either end. near is the part on that end.
func cut(s, separator string, fromRight bool) (near, far string, found bool) {
	if !fromRight {
		return strings.Cut(s, separator)
	}
	if at := strings.LastIndex(s, separator); at >= 0 {
		return s[at+len(separator):], s[:at], true
	}
	return s, "", false
}

func partitioning(fromRight bool) *builtin {
	return define("sep /", func(r *run, v Value, a arguments) Value {
		separator := asSeparator(a.values[0])
		near, far, found := cut(toString(v), separator, fromRight)
		if !found {
			separator = ""
		}
		if fromRight {
			near, far = far, near
		}
		return r.newTuple(like(v, near), like(v, separator), like(v, far))
	})
}

func splitting(fromRight bool) *builtin {
	trim := strings.TrimLeftFunc
	if fromRight {
		trim = strings.TrimRightFunc
	}
	return define("sep=null maxsplit=-1", func(r *run, v Value, a arguments) Value {
		rest, limit := toString(v), asInt(a.values[1])
		var parts []Value
		for more := true; more; limit-- {
			var part string
			if a.values[0] != nil {
				if separator := asSeparator(a.values[0]); limit == 0 {
					part, more = rest, false
				} else {
					part, rest, more = cut(rest, separator, fromRight)
				}
			} else if rest = trim(rest, isSpace); rest == "" {
				break
			} else if limit == 0 {
				part, more = rest, false
			} else if after := trim(rest, func(c rune) bool { return !isSpace(c) }); fromRight {
				part, rest = rest[len(after):], after
			} else {
				part, rest = rest[:len(rest)-len(after)], after
			}
			parts = r.push(parts, like(v, part))
		}
		if fromRight {
			slices.Reverse(parts)
		}
		return r.newList(parts)
	})
}

func (r *run) splitLines(v Value, keepEnds bool) (lines []Value) {
	rest := asText(v)
	for r.step(len(rest) / 4); rest != ""; {
		end, next := len(rest), len(rest)
		if at := strings.IndexFunc(rest, isLineBreak); at >= 0 {
			end, next = at, at+byteOffset(rest[at:], 1)
		}
		if strings.HasPrefix(rest[end:], "\r\n") {
			next++
		}
		if keepEnds {
			end = next
		}
		lines, rest = r.push(lines, like(v, rest[:end])), rest[next:]
	}
	return lines
}

// join turns the items into strings, and escapes them if the separator is marked safe.
func (r *run) join(separator Value, items []Value) Value {
	var b builder
	for i, item := range items {
		if i > 0 {
			b.add(toString(separator))
		}
		b.add(operand(separator, like(item, r.toString(item))))
	}
	return like(separator, b.String())
}

func replace(s, old, replacement string, limit int) string {
	count := strings.Count(s, old)
	if limit >= 0 {
		count = min(count, limit)
	}
	checkText(len(s) + count*(len(replacement)-len(old)))
	return strings.Replace(s, old, replacement, count)
}

// pad brings s to a width. align is one of <, > and ^, as in a format specification.
func pad(s string, width int, fill string, align byte) string {
	missing := width - utf8.RuneCountInString(s)
	left := map[byte]int{'>': missing, '^': missing / 2}[align]
	return repeat(fill, left) + s + repeat(fill, missing-left)
}

func padding(align byte) *builtin {
	return define(`width fillchar="\u0020" /`, func(_ *run, v Value, a arguments) Value {
		s, width, fill := toString(v), max(asInt(a.values[0]), 0), operand(v, a.values[1])
		if utf8.RuneCountInString(fill) != 1 {
			fail("the fill must be one character")
		}
		// Unlike a format, center gives the odd character to the left if the width is odd.
		if length := utf8.RuneCountInString(s); align == '^' && width > length && width%2 == 1 && length%2 == 0 {
			s = fill + s
		}
		return like(v, pad(s, width, fill, align))
	})
}

func zeroFill(_ *run, v Value, a arguments) Value {
	s, sign := toString(v), ""
	if strings.IndexAny(s, "+-") == 0 {
		sign, s = s[:1], s[1:]
	}
	return like(v, sign+pad(s, max(asInt(a.values[0]), 0)-len(sign), "0", '>'))
}

func expandTabs(r *run, v Value, a arguments) Value {
	var b builder
	size, column := asInt(a.values[0]), 0
	for _, c := range toString(v) {
		text, width := string(c), 1
		if c == '\t' {
			text = repeat(" ", size-column%max(size, 1))
			width = len(text)
		}
		if column += width; c == '\n' || c == '\r' {
			column = 0
		}
		r.step(1)
		b.add(text)
	}
	return like(v, b.String())
}

func makeTranslation(r *run, _ Value, a arguments) Value {
	table := new(Dict)
	if a.values[1] == nil {
		for key, value := range asDict(a.values[0]).All() {
			if !isInteger(key) {
				key = int(asCharacter(key))
			}
			r.put(table, key, value)
		}
		return table
	}
	from, to := r.items(asText(a.values[0])), r.items(asText(a.values[1]))
	if len(from) != len(to) {
		fail("the first two arguments of maketrans must be equally long")
	}
	for i, c := range from {
		r.put(table, int(asCharacter(c)), int(asCharacter(to[i])))
	}
	if a.values[2] != nil {
		for _, c := range asText(a.values[2]) {
			r.put(table, int(c), nil)
		}
	}
	return table
}

func translate(r *run, v Value, a arguments) Value {
	var b builder
	for _, c := range toString(v) {
		if table := a.values[0]; !isSequence(table) {
			mismatch(table, "a table")
		}
		switch to, found := r.item(a.values[0], int(c)); {
		case !found:
			b.add(string(c))
		case isInteger(to):
			b.add(string(asCharacter(to)))
		case to != nil:
			b.add(asText(to))
		}
	}
	return like(v, b.String())
}

// asCharacter takes a string of one character, or a code point.
func asCharacter(v Value) rune {
	if isInteger(v) {
		if code := asIndex(v); code == int(rune(code)) && utf8.ValidRune(rune(code)) {
			return rune(code)
		}
	} else if c, size := utf8.DecodeRuneInString(asText(v)); size > 0 && size == len(toString(v)) {
		return c
	}
	fail("%.40s is not a character", repr(v))
	return 0
}
