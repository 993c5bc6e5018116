package block

import (
	"bytes"
	"cmp"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// Embeddings is both ends of a language model: the token embedding, and the output matrix (lm_head) that may be
// tied to it.
type Embeddings struct {
	tokens, output string
	// Scale multiplies a token's embedding.
	Scale float64
	// OutputBias gives the logits a bias.
	OutputBias bool
	// SoftCap is as in op.Output.
	SoftCap float64
}

// NewEmbeddings takes the names of the two modules. That of the output matrix lies outside the family's root.
func NewEmbeddings(c *Config, tokens, output string) *Embeddings {
	c.Quant.Embedding, c.Quant.Output = tokens, output
	return &Embeddings{tokens: tokens, output: output, Scale: 1}
}

// Embed starts a model with the embeddings of the step's tokens.
func (e *Embeddings) Embed(b *Builder) *op.Value {
	name := b.path(e.tokens + ".weight")
	if output := e.outputName(b) + ".weight"; b.spec.Tied && !b.files.Has(name) && b.files.Has(output) {
		name = output // a tied model may store either one
	}
	b.tokens = b.table(b.files.Tensor(name, checkpoint.RandomMatrix, b.spec.Vocab, b.spec.Width), "tokens")
	return b.lookUp(op.TokenIDs, b.tokens, e.Scale)
}

// LearnedPositions returns the embeddings of the step's positions, from a table whose first offset rows are unused.
func LearnedPositions(b *Builder, offset int) *op.Value {
	stored := b.tensor("weight", offset+b.spec.MaxSeqLen, b.spec.Width)
	return b.lookUp(op.Positions, b.table(view.SliceRows(stored, offset, b.spec.MaxSeqLen), "positions"), 1)
}

func (b *Builder) table(t *op.Tensor, role string) *op.Weight {
	return named(&op.Weight{Parts: []op.Part{{Matrix: t}}}, b.engineName(role))
}

func (b *Builder) lookUp(input op.Input, table *op.Weight, scale float64) *op.Value {
	o := &op.Embed{Out: &op.Value{Width: table.Cols()}, In: input.Value(), Table: table, Scale: float32(scale)}
	b.record(o)
	return o.Out
}

// Logits ends a model with the logits of x.
func (e *Embeddings) Logits(b *Builder, x *op.Value) {
	w := e.outputMatrix(b)
	w.Quantization = cmp.Or(w.Quantization, b.options.Output)
	b.record(&op.Output{In: x, Weight: w, SoftCap: float32(e.SoftCap)})
}

// outputName returns the name under which the files store the output matrix or its bias.
func (e *Embeddings) outputName(b *Builder) string {
	return firstOf([]string{e.output, "lm_head", "model.lm_head", "language_model.lm_head"}, func(name string) bool {
		return quant.HasMatrix(b.files, name) || b.files.Has(name+".bias")
	})
}

// outputMatrix follows transformers, which uses a stored output matrix that differs from the embedding even if
// the config ties the two.
func (e *Embeddings) outputMatrix(b *Builder) *op.Weight {
	name, vocab, width := e.outputName(b), b.spec.Vocab, b.spec.Width
	part, same := quant.Part{Part: b.tokens.Parts[0]}, b.spec.Tied
	if !b.spec.Tied || quant.HasMatrix(b.files, name) {
		var quantized bool
		if part, quantized = b.quantized.Find(b.files, name, vocab, width); !quantized {
			part.Matrix = b.files.Tensor(name+".weight", checkpoint.RandomMatrix, vocab, width)
		}
		same = b.spec.Tied && !quantized && equal(b.files, part.Matrix, b.tokens.Parts[0].Matrix)
	}
	if same && !e.OutputBias {
		return b.tokens
	}
	if e.OutputBias {
		part.Bias = b.files.Tensor(name+".bias", checkpoint.RandomMatrix, vocab)
	}
	return named(quant.Join(part), b.engineName("output"))
}

// equal compares two matrices of one shape in full, since a fine-tune may train only its new tokens' rows.
func equal(files *checkpoint.Reader, a, b *op.Tensor) bool {
	const rowsAtOnce = 64
	left, right := make([]byte, rowsAtOnce*a.RowBytes()), make([]byte, rowsAtOnce*b.RowBytes())
	same := files.Err() == nil && a.DType == b.DType
	for first := 0; same && first < a.Rows; first += rowsAtOnce {
		size := min(rowsAtOnce, a.Rows-first) * a.RowBytes()
		files.Fail(cmp.Or(a.Source.ReadRows(left[:size], first), b.Source.ReadRows(right[:size], first)))
		same = files.Err() == nil && bytes.Equal(left[:size], right[:size])
	}
	return same
}
