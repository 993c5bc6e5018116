package openai

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/executor"
	"github.com/aloft/aloft/internal/serve"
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

// completionLogProbs spells its lists as they are written, since their text is many times the size of the scores.
type completionLogProbs struct {
	Tokens   serve.List[string]             `json:"tokens"`
	LogProbs serve.List[*float32]           `json:"token_logprobs"`
	Top      serve.List[map[string]float32] `json:"top_logprobs"`
	Offsets  []int                          `json:"text_offset"`

	runs []executor.Scores
}

// newCompletionLogProbs lists nulls for the tokens that have no score.
func newCompletionLogProbs(words vocabulary) *completionLogProbs {
	l := &completionLogProbs{Offsets: []int{}}
	l.Tokens = perToken(&l.runs, func(scores *executor.Scores, i int) string { return words.spell(scores.Tokens[i]) })
	l.LogProbs = perToken(&l.runs, func(scores *executor.Scores, i int) *float32 {
		if i >= len(scores.LogProbs) {
			return nil
		}
		return new(finite(scores.LogProbs[i]))
	})
	l.Top = perToken(&l.runs, words.alternatives)
	return l
}

func (l *completionLogProbs) add(offset *textOffset, scores executor.Scores) {
	l.runs = append(l.runs, scores)
	for _, token := range scores.Tokens {
		l.Offsets = append(l.Offsets, offset.of(token))
	}
}

// perToken has an item for each token that is in runs when the list is written.
func perToken[T any](runs *[]executor.Scores, item func(scores *executor.Scores, i int) T) serve.List[T] {
	return func(yield func(T) bool) {
		for _, scores := range *runs {
			for i := range scores.Tokens {
				if !yield(item(&scores, i)) {
					return
				}
			}
		}
	}
}

// alternatives always has the token itself among them.
func (v vocabulary) alternatives(scores *executor.Scores, i int) map[string]float32 {
	if i >= len(scores.LogProbs) {
		return nil
	}
	top := map[string]float32{v.spell(scores.Tokens[i]): finite(scores.LogProbs[i])}
	if i < len(scores.Top) {
		for _, other := range scores.Top[i] {
			spelling := v.spell(other.Token)
			if held, taken := top[spelling]; !taken || other.LogProb > held {
				top[spelling] = finite(other.LogProb)
			}
		}
	}
	return top
}

type chatLogProbs struct {
	Content serve.List[chatToken] `json:"content"`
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
	return &chatLogProbs{perToken(&[]executor.Scores{scores}, func(scores *executor.Scores, i int) chatToken {
		chosen := describe(scores.Tokens[i], scores.LogProbs[i])
		chosen.Top = []chatToken{}
		if i < len(scores.Top) {
			for _, other := range scores.Top[i] {
				chosen.Top = append(chosen.Top, describe(other.Token, other.LogProb))
			}
		}
		return chosen
	})}
}
