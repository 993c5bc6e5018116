package tokenizer

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A segment is either one added token or the plain text between two.
type segment struct {
	text  string
	added *addedToken
}

// segments cuts text at its added tokens and normalizes what lies between.
func (t *Tokenizer) segments(text string) iter.Seq[segment] {
	return func(yield func(segment) bool) {
		t.rawAdded.cut(text, func(s segment) bool {
			if s.added != nil {
				return yield(s)
			}
			return t.normalizedAdded.cut(t.normalize(s.text), yield)
		})
	}
}

// addedTokens finds added tokens in a text.
type addedTokens struct {
	root         trieNode
	begins       [256]bool // the first bytes of the tokens
	stripsLeft   bool      // some token has LStrip
	splitSpecial bool      // special tokens are passed over
}

// A trieNode has few children, so they are searched linearly.
type trieNode struct {
	token    *addedToken
	labels   string
	children []*trieNode
}

func (a *addedTokens) add(token addedToken) {
	if token.Content == "" {
		return
	}
	a.begins[token.Content[0]], a.stripsLeft = true, a.stripsLeft || token.LStrip
	n := &a.root
	for _, b := range []byte(token.Content) {
		i := strings.IndexByte(n.labels, b)
		if i < 0 {
			i = len(n.labels)
			n.labels += string([]byte{b})
			n.children = append(n.children, new(trieNode))
		}
		n = n.children[i]
	}
	n.token = &token
}

// longest returns the longest token that text begins with, or nil.
func (a *addedTokens) longest(text string) (found *addedToken) {
	n := &a.root
	for at := range len(text) {
		i := strings.IndexByte(n.labels, text[at])
		if i < 0 {
			break
		}
		if n = n.children[i]; n.token != nil {
			found = n.token
		}
	}
	return found
}

func (a *addedTokens) id(text string) (int32, bool) {
	if token := a.longest(text); token != nil && token.Content == text {
		return token.ID, true
	}
	return 0, false
}

// cut yields the segments of text, taking the leftmost and then the longest
// match. It reports whether yield wanted all of them.
func (a *addedTokens) cut(text string, yield func(segment) bool) bool {
	done := 0
	for at := 0; at < len(text); {
		var token *addedToken
		if a.begins[text[at]] {
			token = a.longest(text[at:])
		}
		if token == nil {
			at++
			continue
		}
		start, end := at, at+len(token.Content)
		at = end
		if token.Special && a.splitSpecial || token.SingleWord && touchesWord(text[:start], text[end:]) {
			continue
		}
		gap := text[done:max(done, start)]
		if token.LStrip {
			gap = strings.TrimRightFunc(gap, unicode.IsSpace)
		}
		if gap != "" && !yield(segment{text: gap}) || !yield(segment{added: token}) {
			return false
		}
		if token.RStrip {
			// Space up to done is known already; skipping it keeps a long run linear.
			end = len(text) - len(strings.TrimLeftFunc(text[max(done, end):], unicode.IsSpace))
		}
		done = end
	}
	return done == len(text) || yield(segment{text: text[done:]})
}

func touchesWord(before, after string) bool {
	right, _ := utf8.DecodeRuneInString(after)
	return isWord(lastRune(before)) || isWord(right)
}
