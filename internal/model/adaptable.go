package model

import (
	"cmp"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/model/family"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// Roots lists the prefixes that releases of transformers have put before the modules' names.
func (c *Config) Roots() []string { return family.ByModelType[c.Family].Roots }

// Modules lists the linear layers that a LoRA adapter may target: those of attention and of MLPs, but not of
// routed experts.
func (c *Config) Modules() []block.Module {
	recording, _ := c.forward(&checkpoint.Checkpoint{}, Options{Rank: wholeModel})
	return recording.Modules
}

// Embeddings is a model's token embedding and its output matrix (lm_head). Either is nil if it is stored
// quantized or has random weights.
type Embeddings struct{ Input, Output *op.Tensor }

// Find sets the fields for the embedding and the output matrix, if the rank has them.
func (e *Embeddings) Find(m *op.Model) {
	numbers := func(w *op.Weight) *op.Tensor {
		if w == nil || w.Parts[0].Stored != nil || w.Parts[0].Matrix.Source == nil {
			return nil
		}
		return w.Parts[0].Matrix
	}
	tokens, output := embeddingsOf(m)
	e.Input, e.Output = cmp.Or(numbers(tokens), e.Input), cmp.Or(numbers(output), e.Output)
}
