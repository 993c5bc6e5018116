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

// vocabulary gives the text of tokens. Its tokenizer may be nil.
type vocabulary struct{ tokenizer *tokenizer.Tokenizer }

func (v vocabulary) bytes(token int32, at tokenizer.Position) []byte {
	switch {
	case v.tokenizer == nil:
		return nil
	case at.Bare:
		return v.tokenizer.BareBytes(token)
	}
	return v.tokenizer.TokenBytes(token)
}

// spell returns a token's text. A partial UTF-8 character is written as "bytes:\xNN", as OpenAI does, so that such
// tokens remain distinct map keys.
func (v vocabulary) spell(token int32, at tokenizer.Position) string {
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

// A run is the scores of some tokens, and the tokens' positions in a choice's text.
type run struct {
	executor.Scores
	positions []tokenizer.Position
}

// positions pushes tokens through decoder, and returns their positions in its text. decoder is nil if there is no
// tokenizer, and the positions are then zero.
func positions(decoder *tokenizer.Stream, tokens []int32) []tokenizer.Position {
	all := make([]tokenizer.Position, len(tokens))
	for i := 0; i < len(tokens) && decoder != nil; i++ {
		all[i] = decoder.PushPosition(tokens[i])
	}
	return all
}

// decoders has the decoder of each choice.
type decoders map[int]*tokenizer.Stream

// run returns the scores and positions of the tokens in a choice's next delta.
func (d decoders) run(p *delta) run {
	if p.first {
		d[p.choice] = p.stream.NewDecoder()
	}
	return run{p.Scores, positions(d[p.choice], p.Tokens)}
}

// completionLogProbs builds its lists lazily as they are encoded, since their text is far larger than the scores.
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
	l.Tokens = perToken(&l.runs, func(scores *run, i int) string { return words.spell(scores.Tokens[i], scores.positions[i]) })
	l.LogProbs = perToken(&l.runs, func(scores *run, i int) *float32 {
		if i >= len(scores.LogProbs) {
			return nil
		}
		return new(finite(scores.LogProbs[i]))
	})
	l.Top = perToken(&l.runs, words.alternatives)
	return l
}

// add appends a run whose text starts at the character offset after in the choice's text.
func (l *completionLogProbs) add(r run, after int) {
	l.runs = append(l.runs, r)
	for i := range r.Tokens {
		l.Offsets = append(l.Offsets, after+r.positions[i].Offset)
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

// alternatives returns the top log-probabilities at index i, which always include the token that is there.
func (v vocabulary) alternatives(scores *run, i int) map[string]float32 {
	if i >= len(scores.LogProbs) {
		return nil
	}
	top := map[string]float32{v.spell(scores.Tokens[i], scores.positions[i]): finite(scores.LogProbs[i])}
	if i < len(scores.Top) {
		for _, other := range scores.Top[i] {
			spelling := v.spell(other.Token, scores.positions[i])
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
	describe := func(token int32, logProb float32, at tokenizer.Position) chatToken {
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
		chosen := describe(scores.Tokens[i], scores.LogProbs[i], scores.positions[i])
		chosen.Top = []chatToken{}
		if i < len(scores.Top) {
			for _, other := range scores.Top[i] {
				chosen.Top = append(chosen.Top, describe(other.Token, other.LogProb, scores.positions[i]))
			}
		}
		return chosen
	})}
}
