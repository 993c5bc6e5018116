package openai

import (
	"cmp"
	"math"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/param"
)

// Limits on a request, besides the server's and the engine's. The first two are OpenAI's.
const (
	maxN           = 128
	maxTopLogProbs = 20
	maxSequences   = 2048 // over all prompts
)

// params is what completions, chat and responses have in common.
type params struct {
	generation.Settings
	guides
	n, bestOf, truncate            *int
	maxTokens, maxCompletionTokens *int
	// promptTop is prompt_logprobs: how many of the likeliest tokens come with each token of the prompt.
	promptTop *int
	// noLimit is a max_tokens of -1.
	noLimit                   bool
	seed                      *seed
	beamSearch                bool
	stream                    bool
	includeUsage, usageInEach bool
	addSpecial, skipSpecial   bool
	detokenize                bool
}

func newParams() params {
	return params{Settings: generation.Settings{Beam: generation.Beam{LengthPenalty: 1}}, skipSpecial: true, detokenize: true}
}

// samplingFields has every sampling setting under its own name, which is OpenAI's or vLLM's where they have
// the setting.
func (p *params) samplingFields() fields {
	f := fields{}
	for name, field := range generation.Fields(&p.Sampling) {
		f[name] = field.Target
	}
	return f.With(fields{
		"seed":         &p.seed,
		"logit_bias":   (*biases)(&p.LogitBias),
		"bad_words":    (*stringOrList)(&p.BadWords),
		"bad_word_ids": (*tokenRuns)(&p.BadWordIDs),
	})
}

func (p *params) fields() fields {
	return param.Foreign().With(p.samplingFields()).With(p.guideFields()).With(fields{
		// OpenAI's.
		"max_tokens":            &p.maxTokens,
		"max_completion_tokens": &p.maxCompletionTokens,
		"n":                     &p.n,
		"best_of":               &p.bestOf,
		"stop":                  (*stringOrList)(&p.Stop),
		"stream":                &p.stream,
		"stream_options": fields{
			"include_usage":          &p.includeUsage,
			"continuous_usage_stats": &p.usageInEach,
			"include_obfuscation":    ignored{"false"},
		},
		"user": new(string), // a label, which changes no answer

		// trtllm-serve's.
		"min_tokens":                    &p.MinTokens,
		"ignore_eos":                    &p.IgnoreEOS,
		"stop_token_ids":                (*tokenIDs)(&p.StopTokenIDs),
		"include_stop_str_in_output":    &p.IncludeStop,
		"use_beam_search":               &p.beamSearch,
		"length_penalty":                &p.LengthPenalty,
		"early_stopping":                &p.EarlyStopping,
		"truncate_prompt_tokens":        &p.truncate,
		"add_special_tokens":            &p.addSpecial,
		"skip_special_tokens":           &p.skipSpecial,
		"detokenize":                    &p.detokenize,
		"cache_salt":                    &p.CacheSalt,
		"spaces_between_special_tokens": ignored{"false"},
		"return_context_logits":         only{"false"},
		"lora_request":                  only{},
		"disaggregated_params":          only{},

		// vLLM's.
		"prompt_logprobs": &p.promptTop,

		// The engine's.
		"draft_ids": (*tokenIDs)(&p.DraftIDs),
		"priority":  &p.Priority,
	})
}

// serviceFields returns the fields that a chat and a response have for OpenAI's own services.
func serviceFields() fields {
	return fields{
		// These change no answer.
		"metadata":          new(map[string]any),
		"safety_identifier": new(string),
		"prompt_cache_key":  new(string),

		"store":                  only{"false"},
		"service_tier":           ignored{`"auto"`, `"default"`},
		"moderation":             only{},
		"prompt_cache_options":   ignored{},
		"prompt_cache_retention": ignored{`"in-memory"`, `"in_memory"`},
	}
}

// choices is how many sequences each prompt returns, and candidates how many it runs.
func (p *params) choices() int    { return valueOr(p.n, 1) }
func (p *params) candidates() int { return valueOr(p.bestOf, p.choices()) }

// ranks reports whether best_of samples more sequences than n, so that the best must be picked.
func (p *params) ranks() bool { return !p.beamSearch && p.candidates() > p.choices() }

// settleCompletion is settle, after the fields that only the two kinds of completion have.
func (p *params) settleCompletion(c *serve.Call, model *serve.Model, prompts int) error {
	p.maxTokens = cmp.Or(p.maxTokens, p.maxCompletionTokens)
	switch {
	case p.maxCompletionTokens != nil && *p.maxCompletionTokens != *p.maxTokens:
		return invalid("max_completion_tokens", "differs from max_tokens, which is its older name")
	case p.stream && p.promptTop != nil:
		return invalid("prompt_logprobs", "cannot be streamed")
	}
	if !p.stream && (p.includeUsage || p.usageInEach) {
		c.Ignore("stream_options")
	}
	if !p.beamSearch && p.LengthPenalty != 1 {
		c.Ignore("length_penalty")
	}
	if !p.beamSearch && p.EarlyStopping != generation.StopUnlikely {
		c.Ignore("early_stopping")
	}
	return cmp.Or(within("prompt_logprobs", p.promptTop, 0, maxTopLogProbs), p.settle(model, prompts))
}

// settle runs the checks that do not depend on the prompts' contents, before any time goes into tokenizing them.
func (p *params) settle(model *serve.Model, prompts int) error {
	if valueOr(p.maxTokens, 0) == -1 { // as llama.cpp's clients and LangChain write no limit
		p.maxTokens, p.noLimit = nil, true
	}
	most := min(maxN, model.Info.MaxBatchSize)
	if err := cmp.Or(within("n", p.n, 1, most), within("best_of", p.bestOf, p.choices(), most), within("truncate_prompt_tokens", p.truncate, 1, math.MaxInt32)); err != nil {
		return err
	}
	switch {
	case p.stream && p.ranks():
		return invalid("best_of", "cannot be streamed, since the best is known only at the end")
	case prompts*p.candidates() > maxSequences:
		return invalid("prompt", "asks for %d sequences in all, and the most is %d", prompts*p.candidates(), maxSequences)
	}
	return cmp.Or(p.checkSearch(), p.settleGuide())
}

// checkSearch refuses the sampling fields that beam search cannot obey, unless they are neutral.
func (p *params) checkSearch() error {
	for _, field := range []struct {
		name string
		set  bool
	}{
		{"temperature", valueOr(p.Temperature, 0) != 0 && *p.Temperature != 1},
		{"top_k", valueOr(p.TopK, 0) > 0},
		{"top_p", valueOr(p.TopP, 1) != 1},
		{"min_p", valueOr(p.MinP, 0) != 0},
	} {
		if field.set && p.beamSearch {
			return invalid(field.name, "has no effect while use_beam_search is true")
		}
	}
	return nil
}

// requests adds the settings to requests that have only their prompts. field names the prompts in errors.
func (p *params) requests(model *serve.Model, field string, requests ...engine.Request) ([]engine.Request, error) {
	for i := range requests {
		request, prompt := &requests[i], requests[i].Prompt
		prompt = prompt[max(len(prompt)-valueOr(p.truncate, len(prompt)), 0):]
		// This is refused here because the engine would lower max_tokens to what fits.
		if limit, wanted := model.Info.MaxSeqLen, valueOr(p.maxTokens, 1); len(prompt) > limit || wanted > limit-len(prompt) {
			return nil, serve.Invalid(serve.ContextLengthExceeded, field,
				"has %d tokens and the output needs room for %d, but this model's maximum context length is %d tokens", len(prompt), wanted, limit)
		}
		request.Prompt, request.Settings, request.NoText = prompt, p.settings(), !p.detokenize || model.Tokenizer == nil
		request.Defaults = engine.SamplingDefaults
	}
	return requests, nil
}

func (p *params) settings() generation.Settings {
	s := p.Settings
	s.N, s.Seed, s.KeepSpecialTokens = p.candidates(), (*uint64)(p.seed), !p.skipSpecial
	if p.maxTokens != nil {
		s.SetMaxTokens(*p.maxTokens)
	} else if p.noLimit {
		s.MaxTokens = generation.NoLimit
	}
	if p.promptTop != nil {
		s.PromptLogProbs, s.TopLogProbs = true, max(s.TopLogProbs, *p.promptTop)
	}
	s.LogProbs = s.LogProbs || p.ranks()
	if p.beamSearch {
		s.N, s.Width, s.Temperature = p.choices(), p.candidates(), new(0.0) // one beam is greedy
	}
	if valueOr(s.TopK, 0) == -1 { // many clients send -1 to turn top-k off
		s.TopK = new(0)
	}
	return s
}
