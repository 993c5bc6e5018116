package jinja

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// asMethod defines a filter that makes its operand a string, and calls a method of that.
func asMethod(signature, name string) *builtin {
	return define(signature, func(r *run, v Value, a arguments) Value { return r.method(v, name, a.values...) })
}

// titleWords is the filter title, whose words, unlike those of the method, run on past an apostrophe.
func titleWords(r *run, v Value) Value {
	separates := func(c rune) bool { return isSpace(c) || strings.ContainsRune("-({[<", c) }
	var b builder
	for rest := r.toString(v); rest != ""; {
		word := strings.TrimLeftFunc(rest, separates)
		b.add(rest[:len(rest)-len(word)])
		rest = strings.TrimLeftFunc(word, func(c rune) bool { return !separates(c) })
		initial := byteOffset(word, 1)
		r.step(4)
		b.add(r.upper(word[:initial]), r.lower(word[initial:len(word)-len(rest)]))
	}
	return b.String()
}

func replaceText(r *run, v Value, a arguments) Value {
	old, replacement, count := a.values[0], a.values[1], a.values[2]
	if count == nil {
		count = -1
	}
	var text Value = r.toString(v)
	if r.autoescape && (isMarkup(v) || isMarkup(old) || isMarkup(replacement)) {
		text = escape(like(v, toString(text)))
	}
	return r.method(text, "replace", r.toString(old), like(replacement, r.toString(replacement)), count)
}

func formatText(r *run, v Value, a arguments) Value {
	var values Value = r.newTuple(a.values...)
	if len(a.named) > 0 {
		if values = r.namedAsDict(a); len(a.values) > 0 {
			fail("format takes positional or named arguments, and not both")
		}
	}
	return r.formatPercent(like(v, r.toString(v)), values)
}

func indent(r *run, v Value, a arguments) Value {
	prefix, first, blank := indentation(a.values[0], v), isTrue(a.values[1]), isTrue(a.values[2])
	var b builder
	for i, line := range r.splitLines(asText(v)+"\n", false) {
		if i > 0 {
			b.add("\n")
		}
		if i == 0 && first || i > 0 && (blank || line != "") {
			b.add(prefix)
		}
		b.add(toString(line))
	}
	return like(v, b.String())
}

func truncateText(r *run, v Value, a arguments) Value {
	limit, anywhere, end, leeway := a.values[0], isTrue(a.values[1]), a.values[2], a.values[3]
	if leeway == nil {
		leeway = 5
	}
	if r.compare("<", limit, r.length(end)) || r.compare("<", leeway, 0) {
		fail("truncate needs room for its ending, and a leeway that is not negative")
	}
	if r.compare("<=", r.length(v), r.operate("+", limit, leeway)) {
		return v
	}
	kept := r.slice(v, nil, r.operate("-", limit, r.length(end)), nil)
	if !anywhere {
		if _, before, found := cut(asText(kept), " ", true); found {
			kept = like(kept, before)
		}
	}
	return r.operate("+", kept, end)
}

// isWordCharacter is \w in Python's regular expressions.
func isWordCharacter(c rune) bool { return c == '_' || isAlphanumeric(c) }

func countWords(r *run, v Value) Value {
	text, count := r.toString(v), 0
	r.step(len(text) / 2)
	for range strings.FieldsFuncSeq(text, func(c rune) bool { return !isWordCharacter(c) }) {
		count++
	}
	return count
}

func wordWrap(r *run, v Value, a arguments) Value {
	newline := a.values[2]
	if newline == nil {
		newline = "\n"
	}
	asText(newline)
	var paragraphs []Value
	for _, line := range r.splitLines(v, false) {
		w := wrapper{run: r, width: asInt(a.values[0]), breakWords: isTrue(a.values[1]), breakAtHyphens: isTrue(a.values[3])}
		chunks := r.chunks(toString(line), a.values[3] == true)
		paragraphs = r.push(paragraphs, r.made(r.join(newline, w.wrap(chunks))))
	}
	return r.join(newline, paragraphs)
}

// chunks splits a line where Python's textwrap may break it: around runs of spaces, and with atHyphens, also
// after a hyphen between letters and around a dash that is written as two hyphens.
func (r *run) chunks(line string, atHyphens bool) (chunks [][]rune) {
	r.allocate(4 * len(line))
	text := []rune(line)
	at := func(i int) rune {
		if i < 0 || i >= len(text) {
			return ' '
		}
		return text[i]
	}
	space := func(i int) bool { return at(i) == ' ' || at(i) == '\t' }
	letter := func(i int) bool { return isWordCharacter(at(i)) && !unicode.IsDigit(at(i)) }
	// dash returns the length of the dash at i, or 0.
	dash := func(i int) (length int) {
		if !isWordCharacter(at(i-1)) && !strings.ContainsRune(`!"'&.,?`, at(i-1)) {
			return 0
		}
		for at(i+length) == '-' {
			length++
		}
		if length < 2 || !isWordCharacter(at(i+length)) {
			return 0
		}
		return length
	}
	hyphen := func(i int) bool {
		return at(i) == '-' && letter(i-1) && (letter(i-2) || at(i-2) == '-' && letter(i-3)) &&
			letter(i+1) && (letter(i+2) || at(i+2) == '-' && letter(i+3))
	}
	for start := 0; start < len(text); {
		end := start + 1
		if atHyphens && dash(start) > 0 {
			end = start + dash(start)
		} else {
			for end < len(text) && space(end) == space(start) && (!atHyphens || dash(end) == 0 && (end-1 == start || !hyphen(end-1))) {
				end++
			}
		}
		r.step(end - start)
		r.allocate(valueBytes)
		chunks, start = append(chunks, text[start:end]), end
	}
	return chunks
}

// wrapper is Python's textwrap.wrap, as Jinja sets it up.
type wrapper struct {
	*run
	width                      int
	breakWords, breakAtHyphens bool
}

func (w wrapper) wrap(chunks [][]rune) (lines []Value) {
	if w.width <= 0 {
		fail("wordwrap's width must be positive")
	}
	isBlank := func(chunk []rune) bool {
		w.step(len(chunk) / 4)
		return strings.TrimFunc(string(chunk), isSpace) == ""
	}
	for len(chunks) > 0 {
		if len(lines) > 0 && isBlank(chunks[0]) {
			chunks = chunks[1:]
		}
		var line, final []rune
		for len(chunks) > 0 && len(line)+len(chunks[0]) <= w.width {
			line, final, chunks = append(line, chunks[0]...), chunks[0], chunks[1:]
		}
		switch {
		case len(chunks) == 0 || len(chunks[0]) <= w.width:
		case w.breakWords:
			final = w.startOf(chunks[0], w.width-len(line))
			line, chunks[0] = append(line, final...), chunks[0][len(final):]
		case len(line) == 0:
			line, final, chunks = chunks[0], chunks[0], chunks[1:]
		}
		if isBlank(final) {
			line = line[:len(line)-len(final)]
		}
		if len(line) > 0 {
			lines = w.push(lines, string(line))
		}
	}
	return lines
}

// startOf returns the part of a long word that goes in the room left on a line.
func (w wrapper) startOf(word []rune, room int) []rune {
	_, before, found := cut(string(word[:room]), "-", true)
	if w.breakAtHyphens && found && strings.Trim(before, "-") != "" {
		room = utf8.RuneCountInString(before) + 1
	}
	return word[:room]
}
