package openai

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/tokenizer"
)

const (
	defaultCompletionTokens = 16 // as OpenAI's
	// maxEchoTokens limits the echoed tokens over all choices, since n multiplies them at no cost to the client.
	maxEchoTokens = 1 << 20
)

// completion is a request to /v1/completions, and the format of its answer.
type completion struct {
	params
	prompts     prompts
	suffix      string
	echo        bool
	topLogProbs *int

	model    *serve.Model
	echoes   []echo // by prompt
	decoders decoders
}

// An echo is the text that a choice starts with. positions is set if log-probabilities are wanted.
type echo struct {
	text      string
	chars     int
	positions []tokenizer.Position
}

// prompts holds either texts or runs of token ids.
type prompts struct {
	texts stringOrList
	ids   []tokenIDs
}

func (p *prompts) UnmarshalJSON(text []byte) error {
	inner, isList := bytes.CutPrefix(text, []byte("["))
	switch first := bytes.TrimSpace(inner)[0]; {
	case !isList || first == '"':
		return json.Unmarshal(text, &p.texts)
	case first == '[':
		return json.Unmarshal(text, &p.ids)
	}
	p.ids = make([]tokenIDs, 1)
	return json.Unmarshal(text, &p.ids[0])
}

func (a api) completions(c *serve.Call) (err error) {
	r := &completion{params: newParams(), decoders: decoders{}}
	r.addSpecial = true
	r.model, err = a.read(c, r.fields().With(fields{
		"prompt":   &r.prompts,
		"echo":     &r.echo,
		"logprobs": &r.topLogProbs,
		"suffix":   &r.suffix,
	}))
	if err != nil {
		return err
	}
	count := len(r.prompts.texts) + len(r.prompts.ids)
	if count == 0 {
		return missing("prompt")
	}
	if err := cmp.Or(r.settleCompletion(c, r.model, count), within("logprobs", r.topLogProbs, 0, maxTopLogProbs)); err != nil {
		return err
	}
	if !r.noLimit {
		r.maxTokens = cmp.Or(r.maxTokens, new(max(defaultCompletionTokens, r.MinTokens)))
	}
	r.LogProbs, r.TopLogProbs = r.topLogProbs != nil, valueOr(r.topLogProbs, 0)
	r.PromptLogProbs = r.LogProbs && r.echo

	ids, err := r.promptIDs(c.Request.Context())
	if err != nil {
		return err
	}
	requests := make([]engine.Request, len(ids))
	for i, prompt := range ids {
		requests[i].Prompt = prompt
	}
	if requests, err = r.requests(r.model, "prompt", requests...); err != nil {
		return err
	}
	if err := r.checkRepeats(requests); err != nil {
		return err
	}
	r.prepareEchoes(ids, requests)
	return r.answer(c, r.model, requests, r)
}

// checkRepeats limits the tokens of the prompts that the choices repeat.
func (r *completion) checkRepeats(requests []engine.Request) error {
	tokens := 0
	for _, request := range requests {
		tokens += r.choices() * len(request.Prompt)
	}
	switch {
	case tokens <= maxEchoTokens:
	case r.echo:
		return invalid("echo", "would repeat more than the limit of %d tokens", maxEchoTokens)
	case r.promptTop != nil:
		return invalid("prompt_logprobs", "would repeat more than the limit of %d tokens", maxEchoTokens)
	}
	return nil
}

// prepareEchoes echoes a text prompt as it was sent, and decodes a prompt that was truncated or sent as ids.
func (r *completion) prepareEchoes(whole [][]int32, requests []engine.Request) {
	r.echoes = make([]echo, len(requests))
	for i := 0; i < len(requests) && r.echo; i++ {
		prompt := requests[i].Prompt
		switch {
		case requests[i].NoText:
			r.echoes[i].positions = positions(nil, prompt)
		case r.prompts.texts != nil && len(prompt) == len(whole[i]):
			r.echoes[i].text = r.prompts.texts[i]
			if r.LogProbs {
				r.echoes[i].positions = r.model.Tokenizer.Positions(r.prompts.texts[i], prompt, r.addSpecial)
			}
		default:
			r.echoes[i].text = r.model.Tokenizer.Decode(prompt, r.skipSpecial)
			if r.LogProbs {
				r.echoes[i].positions = positions(r.model.Tokenizer.NewStream(nil, r.skipSpecial), prompt)
			}
		}
		r.echoes[i].chars = utf8.RuneCountInString(r.echoes[i].text)
	}
}

// promptIDs returns the tokens of each prompt. With a suffix, a prompt asks for the text between the two.
func (r *completion) promptIDs(ctx context.Context) ([][]int32, error) {
	if r.suffix == "" {
		return r.encode(ctx, r.encoding(r.model))
	}
	infill, err := r.model.Infill()
	switch {
	case err != nil:
		return nil, err
	case r.echo || r.truncate != nil:
		return nil, invalid("suffix", "cannot be used with echo or truncate_prompt_tokens")
	case !r.IgnoreEOS:
		r.StopTokenIDs = append(r.StopTokenIDs, infill.Ends...)
	}
	suffix, err := r.model.Tokenize(ctx, "suffix", r.suffix, r.model.WithinContext(false))
	if err != nil {
		return nil, err
	}
	prompts, err := r.encode(ctx, r.model.WithinContext(false))
	if err = cmp.Or(err, budget.Charge(ctx, int64(4*len(prompts)*len(suffix)))); err != nil { // each prompt has a copy
		return nil, err
	}
	var opening []int32
	if r.addSpecial && r.prompts.texts != nil {
		opening = r.model.Tokenizer.Opening()
	}
	for i, prefix := range prompts {
		prompts[i] = infill.Prompt(opening, prefix, suffix)
	}
	return prompts, nil
}

func (r *completion) encode(ctx context.Context, how engine.Encoding) ([][]int32, error) {
	var encoded [][]int32
	for _, ids := range r.prompts.ids {
		encoded = append(encoded, ids)
	}
	for _, text := range r.prompts.texts {
		ids, err := r.model.Tokenize(ctx, "prompt", text, how)
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, ids)
	}
	return encoded, nil
}

type completionChoice struct {
	Index          int                 `json:"index"`
	Text           string              `json:"text"`
	TokenIDs       []int32             `json:"token_ids,omitempty"`
	LogProbs       *completionLogProbs `json:"logprobs"`
	FinishReason   *string             `json:"finish_reason"`
	PromptLogProbs any                 `json:"prompt_logprobs,omitempty"`
}

func (*completion) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

// ofPrompt is nil, since each choice has its own prompt's.
func (*completion) ofPrompt(*engine.Stream) any { return nil }

func (r *completion) chunks(p *delta) []any { return []any{r.whole(p)} }

func (r *completion) whole(p *delta) any {
	choice := &completionChoice{Index: p.choice, Text: p.Text, TokenIDs: p.tokenIDs, FinishReason: p.finishReason()}
	if p.first {
		choice.Text = r.echoes[p.Request].text + p.Text
		choice.PromptLogProbs = r.promptScores(vocabulary{r.model.Tokenizer}, p.stream)
	}
	if r.LogProbs {
		choice.LogProbs = r.logProbs(p)
	}
	return choice
}

func (r *completion) logProbs(p *delta) *completionLogProbs {
	list, echo := newCompletionLogProbs(vocabulary{r.model.Tokenizer}), &r.echoes[p.Request]
	if p.first && r.echo {
		list.add(run{executor.Scores{Tokens: p.stream.Prompt()[:1]}, echo.positions}, 0) // nothing predicts the first token
		list.add(run{likeliest(p.stream.PromptScores(), r.TopLogProbs), echo.positions[1:]}, 0)
	}
	list.add(r.decoders.run(p), echo.chars)
	return list
}
