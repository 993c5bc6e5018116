package tokenizer

import (
	"iter"
	"strings"
	"sync"
	"unicode/utf8"
)

// The word cache holds at most a few megabytes.
const (
	maxCachedWords     = 1 << 15
	maxCachedWordBytes = 64
)

// spaceMark is how a SentencePiece-style vocabulary writes a space.
const spaceMark = "▁"

// noToken stands where a vocabulary has no id to give.
const noToken = -1

// bpe is a byte-pair encoding model: it starts from a word's characters and
// joins neighbours in the order in which training learnt to.
type bpe struct {
	vocab        map[string]int32
	merges       map[pair]merge
	byteTokens   []int32 // by byte value; nil without byte fallback
	unknown      int32
	fuseUnknown  bool
	ignoreMerges bool          // a word that is itself a token skips merging
	endsWord     map[rune]bool // the characters that never merge with a spaceMark after them

	cacheMu sync.RWMutex
	cache   map[string][]int32
}

type pair struct{ left, right int32 }

type merge struct{ rank, id int32 }

func lastRune(s string) rune {
	r, _ := utf8.DecodeLastRuneInString(s)
	return r
}

func (m *bpe) id(token string) int32 {
	if id, ok := m.vocab[token]; ok {
		return id
	}
	return noToken
}

// wholeWord returns the token of a word that needs no merging.
func (m *bpe) wholeWord(word string) (id int32, ok bool) {
	if m.ignoreMerges {
		id, ok = m.vocab[word]
	}
	return id, ok
}

// parts splits a word at points that no merge can cross. A SentencePiece-style "word" is the whole text, and its
// parts are short enough to hit the word cache.
func (m *bpe) parts(word string) iter.Seq[string] {
	return func(yield func(string) bool) {
		start := 0
		for at := 1; m.endsWord != nil && at < len(word); at++ {
			if strings.HasPrefix(word[at:], spaceMark) && m.endsWord[lastRune(word[:at])] {
				if !yield(word[start:at]) {
					return
				}
				start = at
			}
		}
		yield(word[start:])
	}
}

func (m *bpe) appendMerged(ids []int32, word string, work *merger) []int32 {
	m.cacheMu.RLock()
	cached, ok := m.cache[word]
	m.cacheMu.RUnlock()
	if ok {
		return append(ids, cached...)
	}

	start := len(ids)
	ids = m.appendCharacters(ids, word)
	ids = ids[:start+work.merge(ids[start:], m.merges)]
	if len(word) <= maxCachedWordBytes {
		m.remember(word, ids[start:])
	}
	return ids
}

func (m *bpe) remember(word string, ids []int32) {
	m.cacheMu.Lock()
	defer m.cacheMu.Unlock()
	if len(m.cache) >= maxCachedWords {
		clear(m.cache) // the common words are back within a page of text
	}
	m.cache[strings.Clone(word)] = append([]int32(nil), ids...)
}

// appendCharacters appends each character of word as its own token, else as
// its bytes, else as the unknown token. A vocabulary that has none of these
// drops the character, as it did when the model was trained.
func (m *bpe) appendCharacters(ids []int32, word string) []int32 {
	afterUnknown := false
	for at, r := range word {
		char := word[at : at+utf8.RuneLen(r)]
		id, known := m.vocab[char]
		switch {
		case known:
			ids = append(ids, id)
		case m.hasByteTokens(char):
			known = true
			for i := range len(char) {
				ids = append(ids, m.byteTokens[char[i]])
			}
		case m.unknown != noToken && (!m.fuseUnknown || !afterUnknown):
			ids = append(ids, m.unknown)
		}
		afterUnknown = !known
	}
	return ids
}

func (m *bpe) hasByteTokens(char string) bool {
	for i := range len(char) {
		if m.byteTokens == nil || m.byteTokens[char[i]] == noToken {
			return false
		}
	}
	return true
}
