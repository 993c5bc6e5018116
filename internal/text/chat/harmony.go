package chat

import (
	"context"
	_ "embed"
)

// harmonySource writes prompts as the openai-harmony package does, which defines the format that gpt-oss was trained
// on. The template that comes with gpt-oss departs from it, above all in tools and their results.
//
//go:embed harmony.jinja
var harmonySource string

// IsHarmony reports whether the template writes gpt-oss's Harmony format.
func (t *Template) IsHarmony() bool {
	return t.Mentions("<|start|>assistant") && t.Mentions("<|channel|>") && t.Mentions("<|message|>")
}

// orHarmony returns aloft's template in place of gpt-oss's. A fine-tune whose template has a system prompt of its own
// keeps that template.
func (t *Template) orHarmony() *Template {
	if !t.IsHarmony() {
		return t
	}
	own, err := Parse(harmonySource, t.tokens)
	if err != nil {
		panic(err)
	}
	trial := Conversation{Messages: []byte("[" + trialQuestion + "]"), AddGenerationPrompt: true}
	// A template that fails gives no prompt, and so is kept.
	given, _ := t.Render(context.Background(), trial)
	if usual, _ := own.Render(context.Background(), trial); given != usual {
		return t
	}
	return own
}
