package openai

import (
	"fmt"
	"math"
	"strings"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/tokenizer"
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

func (v vocabulary) bytes(token int32, at tokenizer.Place) []byte {
	switch {
	case v.tokenizer == nil:
		return nil
	case at.Bare:
		return v.tokenizer.BareBytes(token)
	}
	return v.tokenizer.TokenBytes(token)
}

// spell writes a part of a character as OpenAI does, so that such tokens stay apart as keys.
func (v vocabulary) spell(token int32, at tokenizer.Place) string {
	raw := v.bytes(token, at)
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

// A run is the scores of some tokens, and the tokens' places in a choice's text.
type run struct {
	executor.Scores
	places []tokenizer.Place
}

// places follows a text that decoder makes of tokens. Without a tokenizer it is nil, and there is no text.
func places(decoder *tokenizer.Stream, tokens []int32) []tokenizer.Place {
	all := make([]tokenizer.Place, len(tokens))
	for i := 0; i < len(tokens) && decoder != nil; i++ {
		all[i] = decoder.Place(tokens[i])
	}
	return all
}

// decoders has the decoder of each choice.
type decoders map[int]*tokenizer.Stream

// run places the tokens of a choice's next piece.
func (d decoders) run(p *piece) run {
	if p.first {
		d[p.choice] = p.stream.NewDecoder()
	}
	return run{p.Scores, places(d[p.choice], p.Tokens)}
}

// completionLogProbs spells its lists as they are written, since their text is many times the size of the scores.
type completionLogProbs struct {
	Tokens   serve.List[string]             `json:"tokens"`
	LogProbs serve.List[*float32]           `json:"token_logprobs"`
	Top      serve.List[map[string]float32] `json:"top_logprobs"`
	Offsets  []int                          `json:"text_offset"`

	runs []run
}

// newCompletionLogProbs lists nulls for the tokens that have no score.
func newCompletionLogProbs(words vocabulary) *completionLogProbs {
	l := &completionLogProbs{Offsets: []int{}}
	l.Tokens = perToken(&l.runs, func(scores *run, i int) string { return words.spell(scores.Tokens[i], scores.places[i]) })
	l.LogProbs = perToken(&l.runs, func(scores *run, i int) *float32 {
		if i >= len(scores.LogProbs) {
			return nil
		}
		return new(finite(scores.LogProbs[i]))
	})
	l.Top = perToken(&l.runs, words.alternatives)
	return l
}

// add takes a run whose text comes after so many characters of the choice's.
func (l *completionLogProbs) add(r run, after int) {
	l.runs = append(l.runs, r)
	for i := range r.Tokens {
		l.Offsets = append(l.Offsets, after+r.places[i].Offset)
	}
}

// perToken has an item for each token that is in runs when the list is written.
func perToken[T any](runs *[]run, item func(scores *run, i int) T) serve.List[T] {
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
func (v vocabulary) alternatives(scores *run, i int) map[string]float32 {
	if i >= len(scores.LogProbs) {
		return nil
	}
	top := map[string]float32{v.spell(scores.Tokens[i], scores.places[i]): finite(scores.LogProbs[i])}
	if i < len(scores.Top) {
		for _, other := range scores.Top[i] {
			spelling := v.spell(other.Token, scores.places[i])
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

func newChatLogProbs(words vocabulary, scores run) *chatLogProbs {
	describe := func(token int32, logProb float32, at tokenizer.Place) chatToken {
		t := chatToken{Token: words.spell(token, at), LogProb: finite(logProb)}
		raw := words.bytes(token, at)
		if raw != nil {
			t.Bytes = make([]int, 0, len(raw))
		}
		for _, b := range raw {
			t.Bytes = append(t.Bytes, int(b))
		}
		return t
	}
	return &chatLogProbs{perToken(&[]run{scores}, func(scores *run, i int) chatToken {
		chosen := describe(scores.Tokens[i], scores.LogProbs[i], scores.places[i])
		chosen.Top = []chatToken{}
		if i < len(scores.Top) {
			for _, other := range scores.Top[i] {
				chosen.Top = append(chosen.Top, describe(other.Token, other.LogProb, scores.places[i]))
			}
		}
		return chosen
	})}
}
