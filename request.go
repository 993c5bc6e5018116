package aloft

import (
	"context"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
)

// Request is a prompt and all that steers its output. Set one of Prompt, PromptIDs and Messages, and leave
// its slices unchanged while it runs. A value out of range gets a [*RequestError].
type Request struct {
	// Prompt is text for the model to continue.
	Prompt    string
	PromptIDs []int32
	// Messages go through the model's chat template, and the model writes the assistant's next turn.
	Messages []Message
	// Tools, ToolChoice and TemplateArgs go with Messages.
	Tools      []Tool
	ToolChoice ToolChoice
	// TemplateArgs are further variables of the template, such as enable_thinking.
	TemplateArgs map[string]any
	// ReasoningEffort is "none", "minimal", "low", "medium", "high", "xhigh" or "max". ThinkingBudget closes the
	// reasoning after that many tokens. Both go with Messages.
	ReasoningEffort string
	ThinkingBudget  *int

	// MaxTokens limits the output, as the context always does. A limit lets more requests run at once,
	// since the default policy reserves a request's KV cache when it starts. 0 takes the model's
	// max_new_tokens, if it has one.
	MaxTokens int
	// ScoreOnly generates nothing, for a request that wants only a Report on its prompt.
	ScoreOnly bool
	// N is the number of sequences to return. They share one prefill. 0 means one.
	N int
	// Adapter is a name from [Model.LoadLoRA], or empty for the base model.
	Adapter string

	Sampling Sampling
	Stopping Stopping
	Beam     Beam
	Report   Report
	Guide    Guide
	// DraftIDs are draft tokens for the start of the output, which comes faster for as long as they are
	// accepted.
	DraftIDs []int32

	// Priority is from -100 to 100. The highest starts first and is preempted last.
	Priority int
	// Timeout ends the request with the tokens generated so far, even while it is queued. That is not an
	// error.
	Timeout time.Duration
	// CacheSalt isolates prefix caching: requests with different salts share no cached blocks.
	CacheSalt string
	// Retention ranks the request's tokens for eviction from the KV cache.
	Retention []Retention
}

// Message is one turn of a conversation.
type Message struct {
	Role    string // such as "system", "user", "assistant" or "tool"
	Content string
	// Reasoning and ToolCalls repeat an assistant's [Output].
	Reasoning string
	ToolCalls []ToolCall
	// ToolCallID names the call whose result a tool's message holds.
	ToolCallID string
}

// Sampling says how tokens are chosen. A nil field takes its default from the model's
// generation_config.json, and is off without one. Set it like this: Temperature: new(0.7).
type Sampling struct {
	// Temperature 0 is greedy. For a model that is greedy by default, nil samples if a filter is set.
	Temperature *float64
	// TopK, TopP and MinP are the filters, which apply in this order. A TopP of 0 is greedy.
	TopK       *int
	TopP, MinP *float64
	// TopPDecay multiplies TopP after each token, down to TopPMin, until TopPResetID is generated.
	TopPDecay, TopPMin float64
	TopPResetID        *int32
	// Seed fixes the random numbers, whatever else is running. Nil draws a new one.
	Seed *uint64

	// RepetitionPenalty counts the tokens of the prompt and the output.
	RepetitionPenalty *float64
	// A token that is n > 0 times in the output loses PresencePenalty + n × FrequencyPenalty.
	PresencePenalty, FrequencyPenalty float64
	NoRepeatNGramSize                 *int
	// LogitBias is added to the logits of these token ids.
	LogitBias map[int32]float64
	// BadWords are banned as the tokenizer spells them, with and without a space before.
	BadWords   []string
	BadWordIDs [][]int32
}

// Stopping says where a sequence ends, and what its text holds.
type Stopping struct {
	// Stop ends the text before the first of these strings. No part of one is ever streamed.
	Stop []string
	// StopTokenIDs join the model's end tokens, which are in the output's ids and not in its text.
	StopTokenIDs []int32
	// StopWordIDs end a sequence after one of these runs of tokens, which stays in the text.
	StopWordIDs [][]int32
	// IncludeStop keeps the stop string or the end token in the text.
	IncludeStop bool
	// IgnoreEOS goes on past the model's own end tokens.
	IgnoreEOS bool
	// MinTokens is the output's length before any of these can end it.
	MinTokens int
	// KeepSpecialTokens keeps special tokens in the text.
	KeepSpecialTokens bool
}

// Beam asks for beam search when Width is above 1. It obeys the bias, penalties and bans of Sampling,
// and takes no stop strings. The N best sequences come when the search is over, best first.
type Beam struct {
	Width int
	// A sequence's score is its cumulative log-probability divided by its length to the power LengthPenalty.
	LengthPenalty float64
	EarlyStopping EarlyStopping
	// DiversityRate favours the children of different beams.
	DiversityRate float64
}

// EarlyStopping says when a beam search that has Width finished sequences ends.
type EarlyStopping int

const (
	// StopUnlikely ends when no beam beats a finished sequence at its present length: transformers' False.
	StopUnlikely EarlyStopping = iota
	// StopAtOnce is transformers' True.
	StopAtOnce
	// StopImpossible ends when no beam could beat one at any length: transformers' "never".
	StopImpossible
)

// Guide constrains the output to a format (guided decoding), and cannot be combined with beam search. Set at
// most one field. An output matches the format in full if the model ended it, and may be incomplete if
// MaxTokens or a stop string did.
type Guide struct {
	// JSONSchema is the text of a schema. For any JSON object, give {"type": "object"}.
	JSONSchema string
	// Regex must match the whole output.
	Regex string
	// Choice lists the texts to choose from.
	Choice []string
	// EBNF is a grammar in GBNF, whose rule root is the output.
	EBNF string
}

// Report says which [Scores] to fill.
type Report struct {
	// LogProbs and Logits are for each output token.
	LogProbs, Logits bool
	// PromptLogProbs and PromptLogits fill [Result.Prompt]. Such a request reuses no cached prefix.
	PromptLogProbs, PromptLogits bool
	// TopLogProbs is how many of the likeliest tokens come with each position. It implies LogProbs.
	TopLogProbs int
}

// Retention says how much a run of a request's tokens is worth keeping in the KV cache.
type Retention struct {
	// Start and End count through the prompt and on into the output. An End of 0 means no end.
	Start, End int
	// Priority is from 0 to 100, where other tokens have 35. The lowest is evicted first.
	Priority int
	// Duration is how long the priority outlives the request. 0 means for ever.
	Duration time.Duration
}

// prompt returns the engine's request, to which the caller adds the settings.
func (r *Request) prompt(ctx context.Context, e *engine.Engine) (engine.Request, error) {
	switch hasText, hasIDs, hasMessages := r.Prompt != "", len(r.PromptIDs) > 0, len(r.Messages) > 0; {
	case hasMessages && !hasText && !hasIDs:
		return r.chat(ctx, e)
	case hasMessages || hasText == hasIDs:
		return engine.Request{}, &RequestError{Field: "prompt", Message: "a request needs exactly one of Prompt, PromptIDs and Messages"}
	case len(r.Tools)+len(r.TemplateArgs) > 0 || r.ToolChoice != ToolChoice{}:
		return engine.Request{}, &RequestError{Field: "messages", Message: "a request with Tools, ToolChoice or TemplateArgs needs Messages"}
	case r.ReasoningEffort != "" || r.ThinkingBudget != nil:
		return engine.Request{}, &RequestError{Field: "messages", Message: "a request with ReasoningEffort or ThinkingBudget needs Messages"}
	case hasText:
		return e.PromptRequest(ctx, r.Prompt, true)
	}
	return engine.Request{Prompt: r.PromptIDs}, nil
}

func (r *Request) settings() generation.Settings {
	return generation.Settings{
		MaxTokens: r.MaxTokens,
		ScoreOnly: r.ScoreOnly,
		N:         r.N,
		Adapter:   r.Adapter,
		Sampling:  generation.Sampling(r.Sampling),
		Stopping:  generation.Stopping(r.Stopping),
		Beam: generation.Beam{
			Width: r.Beam.Width, LengthPenalty: r.Beam.LengthPenalty,
			EarlyStopping: generation.EarlyStopping(r.Beam.EarlyStopping), DiversityRate: r.Beam.DiversityRate,
		},
		Report: generation.Report(r.Report),
		Guiding: generation.Guiding{
			JSONSchema: generation.Schema(r.Guide.JSONSchema), Regex: generation.Source(r.Guide.Regex),
			Choice: r.Guide.Choice, EBNF: generation.Source(r.Guide.EBNF),
		},
		DraftIDs: r.DraftIDs,
		Scheduling: generation.Scheduling{
			Priority: r.Priority, Timeout: generation.Duration(r.Timeout), CacheSalt: r.CacheSalt,
			Retention: convert(r.Retention, func(keep Retention) generation.Retention {
				return generation.Retention{Start: keep.Start, End: keep.End, Priority: keep.Priority, Duration: generation.Duration(keep.Duration)}
			}),
		},
	}
}

func convert[From, To any](list []From, each func(From) To) []To {
	var converted []To
	for _, item := range list {
		converted = append(converted, each(item))
	}
	return converted
}
