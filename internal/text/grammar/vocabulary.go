package grammar

import (
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A special token is a character of its own, numbered after Unicode's, so that no class of a
// pattern holds it. Its spelling is specialLead, which UTF-8 never uses, and four bytes of its id.
const (
	firstSpecial = unicode.MaxRune + 1
	lastSpecial  = firstSpecial + 1<<24 - 1
	specialLead  = 0xFF
	specialBytes = 5
)

// Most tokens are a few plain characters, which both a JSON string and a regex dot accept unescaped. They are
// grouped by length, so that in such a state their part of the mask needs no walk of the trie.
const maxPlainChars = 16

var plainChars = anyChar.minus(runeSet{{0, 0x1F}}).minus(runesOf("\"\\\x7f\u2028\u2029"))

type vocabulary struct {
	spellings []string // by id; empty for a token that is never allowed
	specials  []special
	alphabet  byteSet // the bytes that are tokens
	longest   int     // in bytes

	plain, other trie
	plainUpTo    [maxPlainChars + 1][]uint32 // the plain tokens of at most so many characters
}

type special struct {
	char rune
	text string
}

func newVocabulary(source Vocabulary, size int) *vocabulary {
	v := &vocabulary{spellings: make([]string, size)}
	for i := range v.plainUpTo {
		v.plainUpTo[i] = make([]uint32, (size+31)/32)
	}
	for id := range int32(min(size, source.Size())) {
		if text := source.TokenBytes(id); len(text) == 1 && text[0] != specialLead && !source.IsSpecial(id) {
			v.alphabet = v.alphabet.or(byteRange(text[0], text[0]))
		}
	}
	var plain, other []int32
	for id := range int32(min(size, source.Size())) {
		text := string(source.TokenBytes(id))
		switch {
		case text == "" || len(text) >= math.MaxUint16 || strings.IndexByte(text, specialLead) >= 0 || strings.IndexByte(text, barrierByte) >= 0:
			continue
		case source.IsSpecial(id):
			v.specials = append(v.specials, special{firstSpecial + id, text})
			text = string([]byte{specialLead, continuation(id >> 18), continuation(id >> 12), continuation(id >> 6), continuation(id)})
		}
		v.spellings[id], v.longest = text, max(v.longest, len(text))
		if chars := utf8.RuneCountInString(text); chars <= maxPlainChars && v.isPlain(text) {
			plain = append(plain, id)
			for _, set := range v.plainUpTo[chars:] {
				set[id/32] |= 1 << (id % 32)
			}
		} else {
			other = append(other, id)
		}
	}
	v.plain, v.other = v.newTrie(plain), v.newTrie(other)
	return v
}

// specialText returns the text of the special token with a spelling.
func (v *vocabulary) specialText(spelling string) string {
	id := rune(0)
	for _, c := range []byte(spelling[1:]) {
		id = id<<6 | rune(c&0x3F)
	}
	i, _ := slices.BinarySearchFunc(v.specials, firstSpecial+id, func(s special, char rune) int { return int(s.char - char) })
	return v.specials[i].text
}

func continuation(bits int32) byte { return 0x80 | byte(bits&0x3F) }

func (v *vocabulary) isPlain(text string) bool {
	for i := range len(text) {
		if !v.alphabet.has(text[i]) {
			return false
		}
	}
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !plainChars.has(r) })
}

func (v *vocabulary) spelling(id int32) string {
	if id < 0 || int(id) >= len(v.spellings) {
		return ""
	}
	return v.spellings[id]
}

// A trie lists its nodes depth first, so that a walk runs forward through memory.
type trie []trieNode

type trieNode struct {
	token int32  // that ends here, or -1
	skip  int32  // the first node that is not below this one
	depth uint16 // the number of bytes before label
	label byte
}

func (v *vocabulary) newTrie(ids []int32) (t trie) {
	slices.SortFunc(ids, func(x, y int32) int { return strings.Compare(v.spellings[x], v.spellings[y]) })
	var path []int // the nodes of the previous token
	leave := func(depth int) {
		for _, node := range path[depth:] {
			t[node].skip = int32(len(t))
		}
		path = path[:depth]
	}
	for _, id := range ids {
		// A token always gets a last node of its own, since two may have the same bytes.
		text, shared := v.spellings[id], 0
		for shared < min(len(path), len(text)-1) && t[path[shared]].label == text[shared] {
			shared++
		}
		leave(shared)
		for depth := shared; depth < len(text); depth++ {
			path = append(path, len(t))
			t = append(t, trieNode{token: -1, depth: uint16(depth), label: text[depth]})
		}
		t[len(t)-1].token = id
	}
	leave(0)
	return slices.Clip(t)
}
