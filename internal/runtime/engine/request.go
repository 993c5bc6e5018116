package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/text/grammar"
	"github.com/aloft/aloft/internal/text/reply"
)

// Limits on the stop strings of a request, and on its bad words.
const (
	MaxWords     = op.MaxBadWordTokens / 4
	MaxWordBytes = 1024
)

// MaxSaltBytes holds any key or hash. A salt is hashed for every sequence.
const MaxSaltBytes = 4096

// Request is a prompt, from one of Text's methods, and its settings.
type Request struct {
	Prompt []int32
	Settings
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
	request := executor.Request{
		Adapter:   adapter,
		Prompt:    r.Prompt,
		MaxTokens: valueOr(r.MaxTokens, executor.NoLimit),
		N:         r.N,
		Sampling:  r.withDefaults(defaults.Generation),
		Beam: executor.Beam{
			Width: r.Width, LengthPenalty: r.LengthPenalty, DiversityRate: r.DiversityRate,
			EarlyStopping: executor.EarlyStopping(r.EarlyStopping),
		},
		Report:      executor.Report(r.Report),
		EndTokens:   r.StopTokenIDs,
		StopWords:   r.StopWordIDs,
		MinTokens:   r.MinTokens,
		Priority:    r.Priority,
		CacheSalt:   r.CacheSalt,
		Drafts:      r.DraftIDs,
		MaxDraftLen: r.MaxDraftLen,
	}
	if !r.IgnoreEOS {
		request.EndTokens = slices.Concat(e.endTokens, r.StopTokenIDs)
	}
	if r.Timeout > 0 {
		request.Deadline = time.Now().Add(time.Duration(r.Timeout))
	}
	for _, keep := range r.Retention {
		request.Retention = append(request.Retention,
			kv.Retention{Start: keep.Start, End: keep.End, Priority: keep.Priority, Duration: time.Duration(keep.Duration)})
	}
	if !slices.Equal(r.BadWords, last.badWords) {
		last.badWords, last.spellings = r.BadWords, nil
		for _, word := range r.BadWords {
			spellings, err := e.spellings(word)
			if err != nil {
				return request, refuse("bad_words", "cannot be used: %v", err)
			}
			last.spellings = append(last.spellings, spellings...)
		}
	}
	request.Sampling.BadWords = append(request.Sampling.BadWords, last.spellings...)
	if request.Guide, err = e.guide(ctx, r, request.EndTokens, last); err != nil {
		return request, err
	}
	err = defaults.apply(r, &request, e.Executor.Check)
	return request, err
}

func (e *Engine) checkSettings(r *Request) error {
	switch {
	// The executor would read a zero in these two settings as "off".
	case valueOr(r.TopP, 1) == 0:
		return refuse("top_p", "must be above 0")
	case valueOr(r.RepetitionPenalty, 1) == 0:
		return refuse("repetition_penalty", "must be above 0")
	case r.Timeout < 0:
		return refuse("timeout", "cannot be negative")
	case len(r.CacheSalt) > MaxSaltBytes:
		return refuse("cache_salt", "has %d bytes, and the most is %d", len(r.CacheSalt), MaxSaltBytes)
	case len(r.Stop) > 0 && (e.Tokenizer == nil || r.NoText):
		return refuse("stop", "needs the output as text; use stop_word_ids")
	case len(r.Stop) > 0 && r.Width > 1:
		return refuse("stop", "cannot end a beam, which has no text until the search is over; use stop_word_ids")
	case e.maxBeamWidth > 0 && r.Width > e.maxBeamWidth:
		return refuse("beam_width", "is %d, and the engine was built for at most %d", r.Width, e.maxBeamWidth)
	}
	return cmp.Or(checkWords("stop", r.Stop), checkWords("bad_words", r.BadWords))
}

func checkWords(field string, words []string) error {
	if len(words) > MaxWords {
		return refuse(field, "has %d strings, and the most is %d", len(words), MaxWords)
	}
	for _, word := range words {
		if word == "" || len(word) > MaxWordBytes || !utf8.ValidString(word) {
			return refuse(field, "must hold strings of 1 to %d bytes of UTF-8", MaxWordBytes)
		}
	}
	return nil
}

// reword makes the executor's error name the field as the caller wrote it, and says so if the value came from
// generation_config.json.
func (s *Settings) reword(err error) error {
	refusal, ok := errors.AsType[*executor.FieldError](err)
	if !ok {
		return err
	}
	names := map[string]string{"end_tokens": "stop_token_ids", "stop_words": "stop_word_ids"}
	if len(s.BadWords) == 0 {
		names["bad_words"] = "bad_word_ids"
	}
	refusal.Field = cmp.Or(names[refusal.Field], refusal.Field)
	inherited := map[string]bool{
		"temperature": s.Temperature == nil, "top_p": s.TopP == nil, "min_p": s.MinP == nil,
		"repetition_penalty": s.RepetitionPenalty == nil, "no_repeat_ngram_size": s.NoRepeatNGramSize == nil,
		"logit_bias": len(s.LogitBias) == 0,
	}
	if inherited[refusal.Field] {
		refusal.Problem += "; the value comes from the model's generation_config.json"
	}
	return err
}

func refuse(field, problem string, args ...any) error {
	return &executor.FieldError{Field: field, Problem: fmt.Sprintf(problem, args...)}
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
