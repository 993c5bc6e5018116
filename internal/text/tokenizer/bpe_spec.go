package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// modelSpec is the "model" section of tokenizer.json.
type modelSpec struct {
	Type         string      `json:"type"`
	Vocab        vocabSpec   `json:"vocab"`
	Merges       []mergeSpec `json:"merges"`
	UnkToken     string      `json:"unk_token"`
	FuseUnk      bool        `json:"fuse_unk"`
	ByteFallback bool        `json:"byte_fallback"`
	IgnoreMerges bool        `json:"ignore_merges"`
	Dropout      float64     `json:"dropout"`
	Prefix       string      `json:"continuing_subword_prefix"`
	Suffix       string      `json:"end_of_word_suffix"`
}

// A vocabSpec has the id of each token.
type vocabSpec map[string]int32

// UnmarshalJSON skips Unigram's list, so that the error for such a model names its type.
func (v *vocabSpec) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return nil
	}
	return json.Unmarshal(data, (*map[string]int32)(v))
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
	if len(s.Vocab) == 0 {
		return nil, errors.New("the vocabulary has no tokens")
	}
	m := &bpe{
		vocab:        s.Vocab,
		merges:       make(map[pair]merge, len(s.Merges)),
		fuseUnknown:  s.FuseUnk,
		ignoreMerges: s.IgnoreMerges,
		unknown:      noToken,
		cache:        make(map[string][]int32),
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
	m.findWordEnds(s.Merges)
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

func (m *bpe) findWordEnds(merges []mergeSpec) {
	if m.id(spaceMark) == noToken {
		return
	}
	m.endsWord = make(map[rune]bool)
	for token := range m.vocab {
		if r, size := utf8.DecodeRuneInString(token); size > 0 && size == len(token) {
			m.endsWord[r] = true
		}
	}
	for _, parts := range merges {
		if strings.HasPrefix(parts[1], spaceMark) {
			delete(m.endsWord, lastRune(parts[0]))
		}
	}
}
