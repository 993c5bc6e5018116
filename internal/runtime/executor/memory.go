package executor

import (
	"context"
	"errors"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/budget"
)

// Upper estimates of host memory. Those for lists that grow allow for their spare capacity.
const (
	jobBytes, sequenceBytes = 2048, 1024
	// promptTokenBytes is a sequence's copy of a token, and the token's part of a block table and of the blocks' hashes.
	promptTokenBytes = 8
	// outputTokenBytes also covers the token's text, which the reader makes.
	outputTokenBytes = 64
	// settingBytes is a bias, a word or a token in a list of settings.
	settingBytes = 32
	// A position with scores has a log-probability and the header of its list of candidates.
	scoreBytes, candidateBytes = 64, 8
)

// tokensPerCharge is how many output tokens of a sequence are charged at a time. Most chats allow the
// whole context and use little of it, so only the first of these charges comes before the request runs.
const tokensPerCharge = 1024

// hostBytes is the most host memory that requests come to hold, by what the memory is for.
type hostBytes struct{ tokens, scores, logits int64 }

func (e *Executor) addHostBytes(sum *hostBytes, r *Request) {
	prompt, output, sequences := int64(len(r.Prompt)), int64(e.outputRoom(r)), int64(r.Sequences())
	settings := len(r.LogitBias) + len(r.StopTokenIDs) + len(r.DraftIDs) + len(r.Retention)
	for _, word := range slices.Concat(r.BadWordIDs, r.StopWordIDs) {
		settings += len(word)
	}
	sum.tokens += jobBytes + int64(settings)*settingBytes +
		sequences*(sequenceBytes+prompt*promptTokenBytes+min(output, tokensPerCharge)*outputTokenBytes)

	outputs := sequences * output
	if r.Width > 1 { // the finished hypotheses, beside the beams
		outputs *= 2
	}
	report, score := r.Report, int64(scoreBytes+candidateBytes*r.TopLogProbs)
	if report.PromptLogProbs {
		sum.scores += prompt * score
	}
	if report.LogProbs || report.TopLogProbs > 0 {
		sum.scores += outputs * score
	}

	// A back end returns logits for all of a request's scored positions or for none. Those that were
	// not asked for are dropped as their step commits.
	var rows int64
	switch {
	case report.PromptLogits && report.Logits:
		rows = prompt + outputs
	case report.PromptLogits:
		rows = prompt + min(outputs, sequences*op.MaxInFlight)
	case report.Logits && report.PromptLogProbs:
		rows = min(prompt, int64(op.MaxInFlight*e.config.Runner.MaxTokens)) + outputs
	case report.Logits:
		rows = outputs
	}
	sum.logits += rows * int64(e.config.Vocab) * 4
}

// charge charges the account in ctx for checked requests, and returns the bytes.
func (e *Executor) charge(ctx context.Context, requests []Request) (int64, error) {
	var sum hostBytes
	for i := range requests {
		e.addHostBytes(&sum, &requests[i])
	}
	bytes := sum.tokens + sum.scores + sum.logits
	err := budget.Charge(ctx, bytes)
	if tooLarge, ok := errors.AsType[*budget.TooLargeError](err); ok {
		field := "prompt"
		if sum.logits > max(sum.tokens, sum.scores) {
			field = "logits"
		} else if sum.scores > sum.tokens {
			field = "logprobs"
		}
		return 0, invalid.Field(field, "cannot be held: %v; lower max_tokens or n, or shorten the prompt", tooLarge)
	}
	return bytes, err
}

// chargeOutput charges for a sequence's next tokensPerCharge tokens when it has used up the last charge. It
// cannot refuse, because a running request must not fail for its output. Later requests find less room
// instead.
func (j *job) chargeOutput(length int) {
	if length%tokensPerCharge == 0 {
		j.account.Adjust(tokensPerCharge * outputTokenBytes)
	}
}
