package model

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// Role is what a matrix does in its layer.
type Role string

// The roles. In a gated MLP, Up holds the gate projection and then the up projection.
const (
	QKV  Role = "qkv"
	Out  Role = "out"
	Up   Role = "up"
	Down Role = "down"
)

// Module is a linear layer as transformers names it, which a LoRA adapter may target.
type Module struct {
	// Name omits the prefixes of Roots, as in "layers.0.self_attn.q_proj".
	Name   string
	Layer  int
	Role   Role
	Inputs int
	// Parts are stacked by rows. If HeadRows is set they are interleaved instead, HeadRows rows at a time.
	Parts    []ModulePart
	HeadRows int
}

// ModulePart is a matrix of the program, under its op.Origin's name.
type ModulePart struct {
	Origin string
	Rows   int
}

// Outputs is the number of rows of all parts.
func (m Module) Outputs() (rows int) {
	for _, part := range m.Parts {
		rows += part.Rows
	}
	return rows
}

// Roots lists the prefixes that releases of transformers have put before the modules' names.
func (c *Config) Roots() []string { return c.layout.roots }

// Modules lists the linear layers of attention and of dense MLPs.
func (c *Config) Modules() (modules []Module) {
	names := &c.layout
	q, kv, up := c.heads*c.headDim, c.kvHeads*c.headDim, []int{c.mlpWidth}
	if c.gated {
		up = append(up, c.mlpWidth)
	}
	for layer := range c.layers {
		add := func(role Role, stored []string, inputs int, outputs ...int) {
			var parts []ModulePart
			for i, rows := range outputs {
				parts = append(parts, ModulePart{originName(fmt.Sprintf("layers.%d.%s", layer, role), i), rows})
			}
			each := len(parts) / len(stored)
			for i, name := range stored {
				m := Module{Name: fmt.Sprintf(names.layer, layer) + name, Layer: layer, Role: role, Inputs: inputs, Parts: parts[i*each:][:each]}
				if role == QKV && names.qkvByHead {
					m.HeadRows = c.headDim
				}
				modules = append(modules, m)
			}
		}
		add(QKV, names.qkv, c.width, q, kv, kv)
		add(Out, []string{names.out}, q, c.width)
		if !c.layers[layer].sparse {
			add(Up, names.up, c.width, up...)
			add(Down, []string{names.down}, c.mlpWidth, c.width)
		}
	}
	return modules
}

func originName(matrix string, part int) string { return fmt.Sprintf("%s.%d", matrix, part) }

// adaptableParts returns the matrix's parts under the names that adapters know them by.
func (m matrix) adaptableParts() []op.Part {
	parts := slices.Clone(m.Parts)
	for i := range parts {
		parts[i].Origin.Name = originName(m.name, i)
	}
	return parts
}

// Embeddings is a model's token embedding and its output matrix (lm_head). Either is nil if it is stored
// quantized or has random weights.
type Embeddings struct{ Input, Output *op.Tensor }

// Find sets the fields for the embedding and the output matrix, if the program has them.
func (e *Embeddings) Find(p *op.Program) {
	numbers := func(w *op.Weight) *op.Tensor {
		if part := w.Parts[0]; part.Stored == nil && part.Matrix.Source != nil {
			return part.Matrix
		}
		return nil
	}
	for _, o := range p.Ops {
		switch o := o.(type) {
		case *op.Embed:
			e.Input = numbers(o.Tokens)
		case *op.Output:
			e.Output = numbers(o.Weight)
		}
	}
}
