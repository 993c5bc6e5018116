package executor

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
)

// oracle answers a request with a plain loop: no cache, batch or scheduler.
type oracle struct {
	model   fakeModel
	request Request
	sampler sample.Sampler
	mask    op.Mask // for the next sampled token
}

// score appends the Score after history to scores, and returns its token.
func (o *oracle) score(scores *Scores, history []int32, next int32, settings op.Sampling, report Report) int32 {
	var score op.Score
	settings.Report = op.Report{LogProb: true, Logits: true, Top: int32(report.TopLogProbs)}
	o.sampler.Score(o.model(history, hashOf(history)), history, int32(len(o.request.Prompt)), &settings, o.mask, next, &score)
	if score.Token == op.NoToken {
		return op.NoToken
	}
	scores.Tokens = append(scores.Tokens, score.Token)
	if report.LogProbs || report.TopLogProbs > 0 {
		scores.LogProbs = append(scores.LogProbs, score.LogProb)
	}
	if report.TopLogProbs > 0 {
		scores.Top = append(scores.Top, score.Top)
	}
	if report.Logits {
		scores.Logits = append(scores.Logits, score.Logits)
	}
	return score.Token
}

// scoreFrom returns the model's scores for tokens[start:]. ok is false if some logits are not finite.
func (o *oracle) scoreFrom(tokens []int32, start int, report Report) (scores Scores, ok bool) {
	for i := start; i < len(tokens); i++ {
		if o.score(&scores, tokens[:i], tokens[i], op.Sampling{}, report) == op.NoToken {
			return scores, false
		}
	}
	return scores, true
}

func (o *oracle) prompt() (scores Scores, ok bool) {
	r := &o.request
	if !r.PromptLogProbs && !r.PromptLogits {
		return Scores{}, true
	}
	report := Report{Logits: r.PromptLogits}
	if r.PromptLogProbs {
		report.LogProbs, report.TopLogProbs = true, r.TopLogProbs
	}
	if scores, ok = o.scoreFrom(r.Prompt, 1, report); ok && report.Logits {
		scores.Logits = append(scores.Logits, o.model(r.Prompt, hashOf(r.Prompt)))
	}
	return scores, ok
}

func (o *oracle) generate(settings op.Sampling, maxTokens int) (output Output) {
	r := &o.request
	for guide := r.Guide; output.Finish == NotFinished; {
		if guide != nil {
			o.mask = guide.Mask()
		}
		token := o.score(&output.Scores, slices.Concat(r.Prompt, output.Tokens), op.NoToken, settings, r.Report)
		length := len(output.Tokens)
		stops := func(word []int32) bool { return slices.Equal(output.Tokens[max(0, length-len(word)):], word) }
		switch {
		case token == op.NoToken && guide != nil && guide.Complete():
			output.Finish = StopWord
		case token == op.NoToken:
			output.Finish = Failed
		case maxTokens == 0:
			output = Output{Finish: Length}
		case slices.Contains(r.StopTokenIDs, token):
			output.Finish = EndToken
		case length >= r.MinTokens && slices.ContainsFunc(r.StopWordIDs, stops):
			output.Finish = StopWord
		case length == maxTokens:
			output.Finish = Length
		case guide != nil:
			guide, _ = guide.Next(context.Background(), token)
		}
	}
	return output
}

// checkScores requires got to equal want, or to be a prefix of it if the sequence was cut short.
func checkScores(got, want Scores, cutShort bool) error {
	if cutShort {
		n := len(got.Tokens)
		want = Scores{head(want.Tokens, n), head(want.LogProbs, n), head(want.Top, n), head(want.Logits, max(n, len(got.Logits)))}
	}
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

func head[T any](list []T, n int) []T { return append([]T(nil), list[:min(n, len(list))]...) }
