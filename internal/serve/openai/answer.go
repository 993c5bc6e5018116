package openai

import (
	"cmp"
	"slices"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
)

// format is how a route writes its choices.
type format interface {
	// names returns the id's prefix, and the "object" values of a whole response and of a streamed chunk.
	names() (idPrefix, whole, chunk string)
	// ofPrompt returns the prompt_logprobs of a whole response, or nil if it has none beside its choices.
	ofPrompt(*engine.Stream) any
	// whole writes a finished sequence.
	whole(*delta) any
	// chunks writes a sequence's delta, as one choice for each chunk to send.
	chunks(*delta) []any
}

// delta is the new output of a sequence. In a response that is not streamed, it is the whole sequence.
type delta struct {
	*serve.Output
	stream *engine.Stream
	// choice is the choice's index, counted over all prompts.
	choice int
	first  bool
	// tokenIDs are set if the response has no text.
	tokenIDs []int32
}

// finishReason is nil while the sequence runs.
func (p *delta) finishReason() *string {
	if reason := p.FinishReason(); reason != "" {
		return &reason
	}
	return nil
}

type response struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
	// Choices is a slice, or a serve.List.
	Choices        any `json:"choices"`
	PromptLogProbs any `json:"prompt_logprobs,omitempty"`
	// Usage is left out if nil, and null if it holds a nil *usage.
	Usage any `json:"usage,omitempty"`
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Total      int `json:"total_tokens"`
	Details    struct {
		Cached int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details,omitzero"`
}

// answer is a response that is being written.
type answer struct {
	*params
	call       *serve.Call
	generation *serve.Generation
	format     format
	noText     bool
	response   response
}

// answer runs the requests and writes their outputs, streamed or not.
func (p *params) answer(c *serve.Call, model *serve.Model, requests []engine.Request, f format) error {
	generation, err := c.Generate(model, requests...)
	if err != nil {
		return p.blameGuide(err)
	}
	idPrefix, whole, chunk := f.names()
	a := answer{p, c, generation, f, requests[0].NoText, response{ID: idPrefix + c.ID, Object: whole, Created: c.Arrived.Unix(), Model: model.Name}}
	if p.stream {
		a.response.Object = chunk
		return a.sendChunks()
	}
	return a.sendWhole()
}

func (a *answer) sendChunks() error {
	if err := a.call.StartEvents(); err != nil {
		return err
	}
	if a.includeUsage {
		a.response.Usage = (*usage)(nil)
	}
	started := make([]bool, len(a.generation.Streams)*a.choices())
	err := a.generation.Each(func(output *serve.Output) error {
		delta := a.delta(output)
		delta.first, started[delta.choice] = !started[delta.choice], true
		if a.usageInEach {
			a.response.Usage = a.usage()
		}
		for _, choice := range a.format.chunks(delta) {
			a.response.Choices = []any{choice}
			if err := a.call.Event(&a.response); err != nil {
				return err
			}
		}
		return a.call.Flush()
	})
	if err == nil && a.includeUsage {
		a.response.Choices, a.response.Usage = []any{}, a.usage()
		err = a.call.Event(&a.response)
	}
	if err != nil {
		return err
	}
	a.call.TextEvent("[DONE]")
	return a.call.Flush()
}

func (a *answer) sendWhole() error {
	if err := a.generation.Each(func(*serve.Output) error { return nil }); err != nil {
		return err
	}
	a.response.Choices, a.response.Usage = serve.List[any](a.wholeChoices), a.usage()
	a.response.PromptLogProbs = a.format.ofPrompt(a.generation.Streams[0])
	return a.call.JSON(&a.response)
}

// wholeChoices builds one choice at a time to bound memory, since with echo each repeats the prompt.
func (a *answer) wholeChoices(yield func(any) bool) {
	for request, result := range a.generation.Results {
		if a.ranks() {
			slices.SortStableFunc(result.Outputs, func(x, y engine.Output) int { return cmp.Compare(meanLogProb(&y), meanLogProb(&x)) })
		}
		for i, output := range result.Outputs[:a.choices()] {
			output.Index = i
			if !yield(a.format.whole(a.delta(&serve.Output{Request: request, Output: output}))) {
				return
			}
		}
	}
}

func meanLogProb(o *engine.Output) float64 { return o.CumLogProb / float64(max(len(o.Tokens), 1)) }

func (a *answer) delta(output *serve.Output) *delta {
	p := &delta{Output: output, stream: a.generation.Streams[output.Request], choice: output.Request*a.choices() + output.Index, first: true}
	p.Scores = likeliest(p.Scores, a.TopLogProbs)
	if a.noText {
		p.tokenIDs = output.Tokens
	}
	return p
}

func (a *answer) usage() *usage {
	counts := a.generation.Usage()
	u := &usage{Prompt: counts.Prompt, Completion: counts.Output, Total: counts.Prompt + counts.Output}
	u.Details.Cached, u.CompletionDetails.Reasoning = counts.Cached, counts.Reasoning
	return u
}
