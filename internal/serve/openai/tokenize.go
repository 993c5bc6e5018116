package openai

import (
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
)

// encoding limits tokenization to the context length, unless truncate_prompt_tokens needs the end of the prompt.
func (p *params) encoding(model *serve.Model) engine.Encoding {
	if p.truncate != nil {
		return engine.Encoding{AddSpecial: p.addSpecial}
	}
	return model.WithinContext(p.addSpecial)
}

// tokenize returns the ids that a completion's prompt, or a chat's messages, would have.
func (a api) tokenize(c *serve.Call) error {
	var prompt *string
	var addSpecial *bool
	conversation := newConversation()
	model, err := a.read(c, conversation.fields().With(fields{"prompt": &prompt, "add_special_tokens": &addSpecial}))
	if err != nil {
		return err
	}
	var ids []int32
	switch {
	case (prompt == nil) == (conversation.Messages == nil):
		return invalid("prompt", "or messages is required, and not both")
	case prompt == nil:
		request, err := conversation.request(c.Request.Context(), model, engine.Encoding{AddSpecial: valueOr(addSpecial, false)})
		if err != nil {
			return err
		}
		ids = request.Prompt
	default:
		if ids, err = model.Tokenize(c.Request.Context(), "prompt", *prompt, engine.Encoding{AddSpecial: valueOr(addSpecial, true)}); err != nil {
			return err
		}
	}
	return c.JSON(map[string]any{"tokens": append([]int32{}, ids...), "count": len(ids), "max_model_len": model.Info.MaxSeqLen})
}

func (a api) detokenize(c *serve.Call) error {
	var ids tokenIDs
	var skipSpecial bool
	model, err := a.read(c, fields{"tokens": &ids, "skip_special_tokens": &skipSpecial})
	if err != nil {
		return err
	}
	if ids == nil {
		return missing("tokens")
	}
	for _, id := range ids {
		if vocab := model.Info.Vocab; id < 0 || int(id) >= vocab {
			return invalid("tokens", "has token id %d, and the vocabulary runs from 0 to %d", id, vocab-1)
		}
	}
	text, err := model.Decode(ids, skipSpecial)
	if err != nil {
		return invalid("tokens", "cannot be decoded: %v", err)
	}
	return c.JSON(map[string]string{"prompt": text})
}
