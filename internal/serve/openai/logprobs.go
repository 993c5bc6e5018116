package openai

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/executor"
	"github.com/aloft/aloft/internal/tokenizer"
)

// leastLogProb is OpenAI's stand-in for minus infinity, which JSON cannot write.
const leastLogProb = -9999

func finite(logProb float32) float32 {
	if math.IsNaN(float64(logProb)) {
		return leastLogProb
	}
	return min(max(logProb, leastLogProb), 0)
}

// vocabulary spells tokens, with a tokenizer or without.
type vocabulary struct{ tokenizer *tokenizer.Tokenizer }

func (v vocabulary) bytes(token int32) []byte {
	if v.tokenizer == nil {
		return nil
	}
	return v.tokenizer.TokenBytes(token)
}

// spell writes a part of a character as OpenAI does, so that such tokens stay apart as keys.
func (v vocabulary) spell(token int32) string {
	raw := v.bytes(token)
	switch {
	case raw == nil:
		return fmt.Sprint("token_id:", token)
	case utf8.Valid(raw):
		return string(raw)
	}
	var spelling strings.Builder
	spelling.WriteString("bytes:")
	for _, b := range raw {
		fmt.Fprintf(&spelling, `\x%02x`, b)
	}
	return spelling.String()
}

// textOffset follows where tokens start in a choice's text, in characters.
type textOffset struct {
	decoder *tokenizer.Stream // nil without a tokenizer
	next    int
}

func (v vocabulary) newOffset(context []int32, skipSpecial bool, start int) *textOffset {
	if v.tokenizer == nil {
		return &textOffset{}
	}
	return &textOffset{v.tokenizer.NewStream(context, skipSpecial), start}
}

func (t *textOffset) of(token int32) int {
	offset := t.next
	if t.decoder != nil {
		t.next += utf8.RuneCountInString(t.decoder.Push(token))
	}
	return offset
}

type completionLogProbs struct {
	Tokens   []string             `json:"tokens"`
	LogProbs []*float32           `json:"token_logprobs"`
	Top      []map[string]float32 `json:"top_logprobs"`
	Offsets  []int                `json:"text_offset"`
}

func newCompletionLogProbs() *completionLogProbs {
	return &completionLogProbs{[]string{}, []*float32{}, []map[string]float32{}, []int{}}
}

// add lists tokens, with nulls for those that have no score. A token is always among its alternatives.
func (l *completionLogProbs) add(words vocabulary, offset *textOffset, scores executor.Scores) {
	for i, token := range scores.Tokens {
		var logProb *float32
		var top map[string]float32
		if i < len(scores.LogProbs) {
			logProb = new(finite(scores.LogProbs[i]))
			top = map[string]float32{words.spell(token): *logProb}
		}
		if i < len(scores.Top) {
			for _, other := range scores.Top[i] {
				spelling := words.spell(other.Token)
				if held, taken := top[spelling]; !taken || other.LogProb > held {
					top[spelling] = finite(other.LogProb)
				}
			}
		}
		l.Tokens, l.Offsets = append(l.Tokens, words.spell(token)), append(l.Offsets, offset.of(token))
		l.LogProbs, l.Top = append(l.LogProbs, logProb), append(l.Top, top)
	}
}

type chatLogProbs struct {
	Content []chatToken `json:"content"`
}

type chatToken struct {
	Token   string      `json:"token"`
	LogProb float32     `json:"logprob"`
	Bytes   []int       `json:"bytes"`
	Top     []chatToken `json:"top_logprobs,omitzero"`
}

func newChatLogProbs(words vocabulary, scores executor.Scores) *chatLogProbs {
	describe := func(token int32, logProb float32) chatToken {
		t := chatToken{Token: words.spell(token), LogProb: finite(logProb)}
		for _, b := range words.bytes(token) {
			t.Bytes = append(t.Bytes, int(b))
		}
		return t
	}
	list := &chatLogProbs{Content: []chatToken{}}
	for i, token := range scores.Tokens {
		chosen := describe(token, scores.LogProbs[i])
		chosen.Top = []chatToken{}
		if i < len(scores.Top) {
			for _, other := range scores.Top[i] {
				chosen.Top = append(chosen.Top, describe(other.Token, other.LogProb))
			}
		}
		list.Content = append(list.Content, chosen)
	}
	return list
}
