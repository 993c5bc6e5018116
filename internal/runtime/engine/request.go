package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/text/grammar"
	"github.com/aloft/aloft/internal/text/reply"
)

// Request is a prompt, from one of Text's methods, and its settings.
type Request struct {
	Prompt []int32
	generation.Settings
	Defaults Defaults
	// Reply, from ChatRequest, splits the output into reasoning, text and calls.
	Reply reply.Plan
	// NoText spares the work of detokenizing the output.
	NoText bool
	// UnnamedAdapter applies if the settings name no adapter. It must fit Adapters.Target.
	UnnamedAdapter *op.Adapter
	// Guide is for a format that Settings cannot name. Its errors are about the field "guide".
	Guide grammar.Spec
	// MaxDraftLen, unless it is 0, lowers Options.Speculation.MaxDraftLen for this request.
	MaxDraftLen int

	// isChat says that the output starts a message, and so does not continue the prompt's text.
	isChat bool
}

// lastTranslated caches the costly parts of the previous request's translation. The prompts of a list mostly
// have the same settings, which would otherwise be translated once for each prompt.
type lastTranslated struct {
	badWords  []string
	spellings [][]int32
	source    guideSource
	guide     executor.Guide

	choicesAndBans [2][]string
	choices        []string // those that are not banned
}

// translate fills in the defaults and turns text into tokens. It checks what the executor cannot see.
func (e *Engine) translate(ctx context.Context, r *Request, last *lastTranslated) (executor.Request, error) {
	if err := e.checkSettings(r); err != nil {
		return executor.Request{}, err
	}
	adapter, err := e.Adapters.choose(r)
	if err != nil {
		return executor.Request{}, err
	}
	defaults := e.defaultsFor(r)
	request := executor.Request{Prompt: r.Prompt, Settings: r.Settings, LoRA: adapter, MaxDraftLen: r.MaxDraftLen}
	request.Sampling = withDefaults(r.Sampling, defaults.Generation)
	if !r.IgnoreEOS {
		request.StopTokenIDs = slices.Concat(e.endTokens, r.StopTokenIDs)
	}
	if r.Timeout > 0 {
		request.Deadline = time.Now().Add(time.Duration(r.Timeout))
	}
	if !slices.Equal(r.BadWords, last.badWords) {
		last.badWords, last.spellings = r.BadWords, nil
		for _, word := range r.BadWords {
			spellings, err := e.spellings(word)
			if err != nil {
				return request, invalid.Field("bad_words", "cannot be used: %v", err)
			}
			last.spellings = append(last.spellings, spellings...)
		}
	}
	request.BadWordIDs = append(request.BadWordIDs, last.spellings...)
	if request.Guide, err = e.guide(ctx, r, request.StopTokenIDs, last); err != nil {
		return request, err
	}
	err = defaults.apply(r, &request, e.Executor.Check)
	return request, err
}

// checkSettings refuses what this engine cannot do, and text that is too long to tokenize.
func (e *Engine) checkSettings(r *Request) error {
	switch {
	case len(r.Stop) > 0 && (e.Tokenizer == nil || r.NoText):
		return invalid.Field("stop", "needs the output as text; use stop_word_ids")
	case e.maxBeamWidth > 0 && r.Width > e.maxBeamWidth:
		return invalid.Field("beam_width", "is %d, and the engine was built for at most %d", r.Width, e.maxBeamWidth)
	}
	return r.CheckText()
}

// reword makes the executor's error name the field as the caller wrote it, and says so if the value came from
// generation_config.json.
func (r *Request) reword(err error) error {
	refusal, ok := errors.AsType[*invalid.FieldError](err)
	if !ok {
		return err
	}
	if refusal.Field == "bad_words" && len(r.BadWords) == 0 {
		refusal.Field = "bad_word_ids"
	}
	inherited := map[string]bool{
		"temperature": r.Temperature == nil, "top_p": r.TopP == nil, "min_p": r.MinP == nil,
		"repetition_penalty": r.RepetitionPenalty == nil, "no_repeat_ngram_size": r.NoRepeatNGramSize == nil,
		"logit_bias": len(r.LogitBias) == 0,
	}
	if inherited[refusal.Field] {
		refusal.Problem += "; the value comes from the model's generation_config.json"
	}
	return err
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
