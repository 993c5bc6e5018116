package jinja

import (
	"fmt"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// escape is MarkupSafe's, which leaves alone what is already marked safe.
func escape(v Value) markup {
	if safe, ok := v.(markup); ok {
		return safe
	}
	text := toString(v)
	checkText(len(text) + 3*(strings.Count(text, "<")+strings.Count(text, ">")) + 4*(strings.Count(text, "&")+strings.Count(text, `"`)+strings.Count(text, "'")))
	return markup(html.EscapeString(text))
}

func stripTags(r *run, v Value, _ arguments) Value {
	var b builder
	rest := r.toString(v)
	r.step(len(rest) / 4)
	for {
		before, tag, opened := strings.Cut(rest, "<")
		closing := ">"
		if comment, isComment := strings.CutPrefix(tag, "!--"); isComment {
			tag, closing = comment, "-->"
		}
		_, after, closed := strings.Cut(tag, closing)
		if !opened || !closed {
			break
		}
		b.add(before)
		rest = after
	}
	return html.UnescapeString(toString(r.join(" ", r.items(r.method(b.String()+rest, "split")))))
}

func urlEncode(r *run, v Value) Value {
	quote := func(v Value) string {
		r.allocate(3 * len(r.toString(v)))
		return url.QueryEscape(r.toString(v))
	}
	if isText(v) || !isIterable(v) {
		return strings.NewReplacer("+", "%20", "%2F", "/").Replace(quote(v))
	}
	if d, ok := v.(*Dict); ok {
		v = r.newList(r.pairs(d))
	}
	fields := r.items(v)
	for i, field := range fields {
		pair := r.unpack(field, 2)
		fields[i] = quote(pair[0]) + "=" + quote(pair[1])
	}
	return r.join("&", fields)
}

func xmlAttributes(r *run, v Value, a arguments) Value {
	var b builder
	for key, value := range asDict(v).All() {
		if r.scan(key); value == nil || isUndefined(value) {
			continue
		}
		if strings.ContainsAny(asText(key), " \t\n\r\f\v/>=") {
			fail("%.40q is not the name of an attribute", key)
		}
		if b.Len() > 0 || isTrue(a.values[0]) {
			b.add(" ")
		}
		b.add(string(escape(key)), `="`, string(escape(like(value, r.toString(value)))), `"`)
	}
	return markedIf(r.autoescape, b.String())
}

const (
	wordPattern  = `\pL\pN_`
	labelPattern = `[` + wordPattern + `%-]`
)

var (
	webAddress = regexp.MustCompile(`(?i)^(?:` +
		`(?:https?://|www\.)(?:` + labelPattern + `+\.)*(?:[a-z]{2,63}|xn--[` + wordPattern + `%]{2,59})|` +
		`(?:` + labelPattern + `{2,63}\.)+(?:com|net|int|edu|gov|org|info|mil)|` +
		`https?://(?:\p{Nd}{1,3}(?:\.\p{Nd}{1,3}){3}|\[(?:[\p{Nd}a-f]{0,4}:){2}(?:[\p{Nd}a-f]{0,4}:?){1,6}\])` +
		`)(?::\p{Nd}{1,5})?(?:[/?#].*)?$`)
	mailAddress         = regexp.MustCompile(`^.+@[` + wordPattern + `][` + wordPattern + `.-]*\.[` + wordPattern + `]+$`)
	uriScheme           = regexp.MustCompile(`^[` + wordPattern + `.+-]{2,}:/{0,2}$`)
	leadingPunctuation  = regexp.MustCompile(`^(?:[(<]|&lt;)+`)
	trailingPunctuation = regexp.MustCompile(`(?:[)>.,]|&gt;)+$`)
)

// linker holds the settings of the filter urlize.
type linker struct {
	limit      Value
	attributes string
	schemes    []Value
}

func urlize(r *run, v Value, a arguments) Value {
	noFollow, target, relation, schemes := a.values[1], a.values[2], a.values[3], a.values[4]
	relations := []string{"noopener"}
	if isTrue(relation) {
		relations = append(relations, strings.FieldsFunc(asText(relation), isSpace)...)
	}
	if isTrue(noFollow) {
		relations = append(relations, "nofollow")
	}
	slices.Sort(relations)
	l := linker{limit: a.values[0], attributes: fmt.Sprintf(` rel="%s"`, escape(strings.Join(slices.Compact(relations), " ")))}
	if isTrue(target) {
		l.attributes += fmt.Sprintf(` target="%s"`, escape(target))
	}
	if schemes != nil {
		l.schemes = r.items(schemes)
	}
	for _, scheme := range l.schemes {
		if r.step(len(asText(scheme))); !uriScheme.MatchString(toString(scheme)) {
			fail("%.40q is not the scheme of a URI", scheme)
		}
	}

	var b builder
	for rest := string(escape(like(v, r.toString(v)))); rest != ""; {
		word := strings.TrimLeftFunc(rest, isSpace)
		b.add(rest[:len(rest)-len(word)])
		rest = strings.TrimLeftFunc(word, func(c rune) bool { return !isSpace(c) })
		word = word[:len(word)-len(rest)]
		r.step(16*len(word) + len(l.schemes))
		head, middle, tail := splitPunctuation(word)
		b.add(head, l.link(r, middle), tail)
	}
	return markedIf(r.autoescape, b.String())
}

// splitPunctuation leaves in the middle the closing brackets whose opening ones are there.
func splitPunctuation(word string) (head, middle, tail string) {
	head = leadingPunctuation.FindString(word)
	word = word[len(head):]
	end := len(word) - len(trailingPunctuation.FindString(word))
	for _, pair := range [][2]string{{"(", ")"}, {"<", ">"}, {"&lt;", "&gt;"}} {
		if opened := strings.Count(word[:end], pair[0]); opened > strings.Count(word[:end], pair[1]) {
			for range min(opened, strings.Count(word[end:], pair[1])) {
				end += strings.Index(word[end:], pair[1]) + len(pair[1])
			}
		}
	}
	return head, word[:end], word[end:]
}

func (l linker) link(r *run, word string) string {
	anchor := func(address, attributes, text string) string {
		return `<a href="` + address + `"` + attributes + ">" + text + "</a>"
	}
	mailbox, isMailto := strings.CutPrefix(word, "mailto:")
	switch {
	case webAddress.MatchString(word):
		address, text := word, word
		if !strings.HasPrefix(word, "https://") && !strings.HasPrefix(word, "http://") {
			address = "https://" + word
		}
		if l.limit != nil && r.compare(">", utf8.RuneCountInString(word), l.limit) {
			text = toString(r.slice(word, nil, l.limit, nil)) + "..."
		}
		return anchor(address, l.attributes, text)
	case mailAddress.MatchString(mailbox) && (isMailto || !strings.HasPrefix(word, "www.") && word[0] != '@' && !strings.Contains(word, ":")):
		return anchor("mailto:"+mailbox, "", mailbox)
	case slices.ContainsFunc(l.schemes, func(scheme Value) bool { return word != scheme && strings.HasPrefix(word, toString(scheme)) }):
		return anchor(word, l.attributes, word)
	}
	return word
}
