package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"unicode/utf8"
)

// The word cache holds at most a few megabytes.
const (
	maxCachedWords     = 1 << 15
	maxCachedWordBytes = 64
)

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
	ignoreMerges bool // a word that is itself a token skips merging

	cacheMu sync.RWMutex
	cache   map[string][]int32
}

type pair struct{ left, right int32 }

type merge struct{ rank, id int32 }

type modelSpec struct {
	Type         string          `json:"type"`
	Vocab        json.RawMessage `json:"vocab"` // its form depends on Type
	Merges       []mergeSpec     `json:"merges"`
	UnkToken     string          `json:"unk_token"`
	FuseUnk      bool            `json:"fuse_unk"`
	ByteFallback bool            `json:"byte_fallback"`
	IgnoreMerges bool            `json:"ignore_merges"`
	Dropout      float64         `json:"dropout"`
	Prefix       string          `json:"continuing_subword_prefix"`
	Suffix       string          `json:"end_of_word_suffix"`
}

// A mergeSpec is written ["a", "b"], or "a b" in older files.
type mergeSpec []string

func (m *mergeSpec) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[]string)(m))
	}
	var joined string
	err := json.Unmarshal(data, &joined)
	*m = strings.Split(joined, " ")
	return err
}

func (s *modelSpec) check() error {
	switch {
	case s.Type == "" && s.Merges == nil: // files as old as GPT-2's name no type
		return errors.New("the model has no type and no merges; only BPE is supported")
	case s.Type != "" && s.Type != "BPE":
		return unsupported("model", s.Type)
	case s.Dropout != 0:
		return unsupported("BPE option", "dropout")
	case s.Prefix != "":
		return unsupported("BPE option", "continuing_subword_prefix")
	case s.Suffix != "":
		return unsupported("BPE option", "end_of_word_suffix")
	}
	return nil
}

func (s *modelSpec) compile() (*bpe, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	m := &bpe{
		merges:       make(map[pair]merge, len(s.Merges)),
		fuseUnknown:  s.FuseUnk,
		ignoreMerges: s.IgnoreMerges,
		unknown:      noToken,
		cache:        make(map[string][]int32),
	}
	if err := json.Unmarshal(s.Vocab, &m.vocab); err != nil {
		return nil, fmt.Errorf("vocabulary: %w", err)
	}
	for rank, parts := range s.Merges {
		if len(parts) != 2 {
			return nil, fmt.Errorf("merge %d, %q, is not a pair", rank, parts)
		}
		left, right, joined := m.id(parts[0]), m.id(parts[1]), m.id(parts[0]+parts[1])
		if min(left, right, joined) < 0 {
			return nil, fmt.Errorf("merge %d, %q, needs a token that the vocabulary lacks", rank, parts)
		}
		m.merges[pair{left, right}] = merge{rank: int32(rank), id: joined}
	}
	if s.UnkToken != "" {
		m.unknown = m.id(s.UnkToken)
	}
	if s.ByteFallback {
		m.byteTokens = make([]int32, 256)
		for b := range m.byteTokens {
			m.byteTokens[b] = m.id(fmt.Sprintf("<0x%02X>", b))
		}
	}
	return m, nil
}

func (m *bpe) id(token string) int32 {
	if id, ok := m.vocab[token]; ok {
		return id
	}
	return noToken
}

// appendWord appends the tokens of one word to ids.
func (m *bpe) appendWord(ids []int32, word string, work *merger) []int32 {
	if m.ignoreMerges {
		if id, ok := m.vocab[word]; ok {
			return append(ids, id)
		}
	}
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
