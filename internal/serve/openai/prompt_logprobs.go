package openai

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/tokenizer"
)

// rankedToken is an entry of vLLM's prompt_logprobs.
type rankedToken struct {
	LogProb float32 `json:"logprob"`
	// Rank counts from 1. It is null for a token of the prompt that is not among the likeliest that were asked for.
	Rank  *int   `json:"rank"`
	Token string `json:"decoded_token"`
}

// promptScores returns the response's prompt_logprobs, or nil if the request has none. Each position has its own
// token and the likeliest ones by their ids, except for the first, which nothing predicts.
func (p *params) promptScores(words vocabulary, stream *engine.Stream) any {
	if p.promptTop == nil {
		return nil
	}
	return serve.List[map[int32]rankedToken](func(yield func(map[int32]rankedToken) bool) {
		scores := likeliest(stream.PromptScores(), *p.promptTop)
		describe := func(token int32, logProb float32, rank *int) rankedToken {
			return rankedToken{finite(logProb), rank, words.spell(token, tokenizer.Position{})}
		}
		if !yield(nil) {
			return
		}
		for i, token := range scores.Tokens {
			position := map[int32]rankedToken{token: describe(token, scores.LogProbs[i], nil)}
			for j := 0; i < len(scores.Top) && j < len(scores.Top[i]); j++ {
				other := scores.Top[i][j]
				position[other.Token] = describe(other.Token, other.LogProb, new(j+1))
			}
			if !yield(position) {
				return
			}
		}
	})
}

// likeliest keeps count candidates at each position. The engine reports one number of them for a request's prompt
// and its output, which a client may set apart.
func likeliest(scores executor.Scores, count int) executor.Scores {
	if slices.ContainsFunc(scores.Top, func(top []op.Candidate) bool { return len(top) > count }) {
		scores.Top = slices.Clone(scores.Top)
		for i, top := range scores.Top {
			scores.Top[i] = top[:min(len(top), count)]
		}
	}
	return scores
}
