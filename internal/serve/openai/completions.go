package openai

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"unicode/utf8"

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
		"suffix":   only{`""`},
	}))
	if err != nil {
		return err
	}
	count := len(r.prompts.texts) + len(r.prompts.ids)
	if count == 0 {
		return missing("prompt")
	}
	if err := cmp.Or(r.settle(r.model, count), within("logprobs", r.topLogProbs, 0, maxTopLogProbs)); err != nil {
		return err
	}
	r.maxTokens = cmp.Or(r.maxTokens, new(max(defaultCompletionTokens, r.MinTokens)))
	r.LogProbs, r.TopLogProbs = r.topLogProbs != nil, valueOr(r.topLogProbs, 0)
	r.PromptLogProbs = r.LogProbs && r.echo

	ids, err := r.encode(c.Request.Context())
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
	if err := r.prepareEchoes(ids, requests); err != nil {
		return err
	}
	return r.answer(c, r.model, requests, r)
}

// prepareEchoes echoes a text prompt as it was sent, and decodes a prompt that was truncated or sent as ids.
func (r *completion) prepareEchoes(whole [][]int32, requests []engine.Request) error {
	r.echoes = make([]echo, len(requests))
	tokens := 0
	for i := 0; i < len(requests) && r.echo; i++ {
		prompt := requests[i].Prompt
		switch tokens += r.choices() * len(prompt); {
		case tokens > maxEchoTokens:
			return invalid("echo", "would repeat more than the limit of %d tokens", maxEchoTokens)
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
	return nil
}

func (r *completion) encode(ctx context.Context) ([][]int32, error) {
	var encoded [][]int32
	for _, ids := range r.prompts.ids {
		encoded = append(encoded, ids)
	}
	for _, text := range r.prompts.texts {
		ids, err := r.model.Tokenize(ctx, "prompt", text, r.encoding(r.model))
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, ids)
	}
	return encoded, nil
}

type completionChoice struct {
	Index        int                 `json:"index"`
	Text         string              `json:"text"`
	TokenIDs     []int32             `json:"token_ids,omitempty"`
	LogProbs     *completionLogProbs `json:"logprobs"`
	FinishReason *string             `json:"finish_reason"`
}

func (*completion) names() (idPrefix, whole, chunk string) {
	return "cmpl-", "text_completion", "text_completion"
}

func (r *completion) chunks(p *delta) []any { return []any{r.whole(p)} }

func (r *completion) whole(p *delta) any {
	choice := &completionChoice{Index: p.choice, Text: p.Text, TokenIDs: p.tokenIDs, FinishReason: p.finishReason()}
	if p.first {
		choice.Text = r.echoes[p.Request].text + p.Text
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
		list.add(run{p.stream.PromptScores(), echo.positions[1:]}, 0)
	}
	list.add(r.decoders.run(p), echo.chars)
	return list
}
