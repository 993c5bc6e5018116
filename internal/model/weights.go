package model

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/quant"
	"github.com/aloft/aloft/internal/weights/view"
)

// layout says how a family's checkpoints name and store its tensors. Names omit ".weight" and ".bias", and an
// empty name is a part that the family does not have.
type layout struct {
	// roots are the prefixes under which the model has been saved. All names but output take one.
	roots                                []string
	tokens, positions, finalNorm, output string

	// layer is the prefix of the names below, with %d for the layer's number.
	layer                            string
	attentionNorm, postAttentionNorm string
	qNorm, kNorm                     string
	mlpNorm, postMLPNorm             string
	// qkv and up name a tensor for each part, or one that holds all the parts.
	qkv, up   []string
	out, down string

	transposed     bool    // the layers' matrices are [inputs, outputs]
	qkvByHead      bool    // the rows of qkv go head by head, each with its q, k and v
	positionOffset int     // rows that precede position 0
	gainOffset     float32 // what must be added to a norm's gain
}

type weights struct {
	tokens, positions, output *op.Weight
	layers                    []layerWeights
	finalNorm                 *norm
}

type layerWeights struct {
	attentionNorm, postAttentionNorm *norm
	qkv, out                         matrix
	attention                        attention
	mlpNorm, postMLPNorm             *norm
	up, down                         matrix
	moe                              *moe // replaces up and down, or is nil
}

// finder looks up a model's tensors.
type finder struct {
	*Config
	files   *checkpoint.Reader
	options Options
}

func findWeights(c *Config, files *checkpoint.Checkpoint, options Options) (*weights, error) {
	f := &finder{Config: c, files: checkpoint.NewReader(files, c.DType), options: options}
	names := &c.layout
	root := names.roots[max(0, slices.IndexFunc(names.roots, func(root string) bool {
		return files.Has(root+names.tokens+".weight") || files.Has(root+names.finalNorm+".weight")
	}))]

	tokens, output := root+names.tokens, f.outputName()
	if c.tied && !files.Has(tokens+".weight") && files.Has(output+".weight") { // a tied model may store either one
		tokens = output
	}
	w := &weights{tokens: named(table(f.files.Tensor(tokens+".weight", checkpoint.RandomMatrix, c.Vocab, c.width)), "tokens")}
	if names.positions != "" {
		stored := f.files.Tensor(root+names.positions+".weight", checkpoint.RandomMatrix, names.positionOffset+c.MaxSeqLen, c.width)
		w.positions = named(table(view.SliceRows(stored, names.positionOffset, c.MaxSeqLen)), "positions")
	}
	for i, layer := range c.layers {
		w.layers = append(w.layers, f.layer(root+fmt.Sprintf(names.layer, i), fmt.Sprintf("layers.%d.", i), layer))
	}
	w.finalNorm = f.norm(root, names.finalNorm, "final_norm")
	w.finalNorm.gain = view.Affine(w.finalNorm.gain, float32(c.logitScale), 0)
	w.output = f.output(output, w.tokens)
	w.output.Quantization = cmp.Or(w.output.Quantization, options.Output)
	return w, f.checkWhole()
}

func table(t *op.Tensor) *op.Weight { return &op.Weight{Parts: []op.Part{{Matrix: t}}} }

// layer finds a layer's weights under prefix in the checkpoint. Their names in the program start with as.
func (f *finder) layer(prefix, as string, l layerConfig) layerWeights {
	names := &f.layout
	q, kv := f.heads*f.headDim, f.kvHeads*f.headDim
	up := []int{f.mlpWidth}
	if f.gated {
		up = append(up, f.mlpWidth)
	}
	w := layerWeights{
		attentionNorm:     f.norm(prefix, names.attentionNorm, as+"attention_norm"),
		qkv:               matrix{f.linear(prefix, names.qkv, f.bias.qkv, f.width, q, kv, kv), as + "qkv", byHeads, f.headDim},
		out:               matrix{f.linear(prefix, []string{names.out}, f.bias.out, q, f.width), as + "out", byInputs, 0},
		postAttentionNorm: f.norm(prefix, names.postAttentionNorm, as+"post_attention_norm"),
		mlpNorm:           f.norm(prefix, names.mlpNorm, as+"mlp_norm"),
		postMLPNorm:       f.norm(prefix, names.postMLPNorm, as+"post_mlp_norm"),
		attention: attention{
			heads: f.heads, kvHeads: f.kvHeads, headDim: f.headDim,
			scale: l.scoreScale, softCap: f.scoreCap, rope: l.rope,
		},
	}
	if l.sparse {
		w.moe = f.experts(prefix, as)
	} else {
		w.up = matrix{f.linear(prefix, names.up, f.bias.mlp, f.width, up...), as + "up", byOutputs, 0}
		w.down = matrix{f.linear(prefix, []string{names.down}, f.bias.mlp, f.mlpWidth, f.width), as + "down", byInputs, 0}
	}
	if l.window < f.MaxSeqLen { // a longer window masks nothing, and would only cost a KV group
		w.attention.window = l.window
	}
	if names.qNorm != "" {
		w.attention.headNorm = &op.HeadNorm{
			QGain: f.gain(prefix+names.qNorm, as+"q_norm", f.headDim), KGain: f.gain(prefix+names.kNorm, as+"k_norm", f.headDim),
			Epsilon: float32(f.epsilon),
		}
	}
	return w
}

// linear finds a layer's weight, which has a part for each of the outputs.
func (f *finder) linear(prefix string, names []string, biased bool, inputs int, outputs ...int) *op.Weight {
	var parts []quant.Part
	if len(names) == len(outputs) {
		for i, name := range names {
			parts = append(parts, f.part(prefix+name, biased, inputs, outputs[i]))
		}
		return quant.Join(parts...)
	}
	total := 0
	for _, rows := range outputs {
		total += rows
	}
	fused := f.part(prefix+names[0], biased, inputs, total)
	first := 0
	for i, rows := range outputs {
		cut := func(t *op.Tensor) *op.Tensor { return view.SliceRows(t, first, rows) }
		if f.layout.qkvByHead && len(outputs) == 3 {
			cut = func(t *op.Tensor) *op.Tensor { return view.StrideRows(t, i*f.headDim, f.headDim, 3*f.headDim) }
		}
		part := fused
		part.Matrix, part.Stored = cut(fused.Matrix), fused.Stored.Map(cut)
		if biased {
			part.Bias = view.Transpose(cut(view.Transpose(fused.Bias)))
		}
		parts = append(parts, part)
		first += rows
	}
	return quant.Join(parts...)
}

func (f *finder) part(name string, biased bool, inputs, outputs int) quant.Part {
	part, ok := f.Quantized.Find(f.files, name, outputs, inputs)
	switch {
	case ok:
	case f.layout.transposed:
		part.Matrix, part.Quantization = view.Transpose(f.files.Tensor(name+".weight", checkpoint.RandomMatrix, inputs, outputs)), f.options.Layers
	default:
		part.Matrix, part.Quantization = f.files.Tensor(name+".weight", checkpoint.RandomMatrix, outputs, inputs), f.options.Layers
	}
	if biased {
		part.Bias = f.files.Tensor(name+".bias", checkpoint.RandomMatrix, outputs)
	}
	return part
}

// outputName returns the name under which the files store the output matrix or its bias, or else the family's
// usual name.
func (f *finder) outputName() string {
	names := []string{f.layout.output, "lm_head", "model.lm_head", "language_model.lm_head"}
	return names[max(0, slices.IndexFunc(names, func(name string) bool { return quant.HasMatrix(f.files, name) || f.files.Has(name+".bias") }))]
}

// output finds the output matrix. As in transformers, a stored output matrix that differs from the embedding
// is used even if the config ties the two.
func (f *finder) output(name string, tokens *op.Weight) *op.Weight {
	part, same := quant.Part{Part: tokens.Parts[0]}, f.tied
	if !f.tied || quant.HasMatrix(f.files, name) {
		var quantized bool
		if part, quantized = f.Quantized.Find(f.files, name, f.Vocab, f.width); !quantized {
			part.Matrix = f.files.Tensor(name+".weight", checkpoint.RandomMatrix, f.Vocab, f.width)
		}
		same = f.tied && !quantized && f.equal(part.Matrix, tokens.Parts[0].Matrix)
	}
	if same && !f.bias.logits {
		return tokens
	}
	own := quant.Join(part)
	if f.bias.logits {
		own.Parts[0].Bias = f.files.Tensor(name+".bias", checkpoint.RandomMatrix, f.Vocab)
	}
	return named(own, "output")
}

// equal compares two matrices of one shape in full, since a fine-tune may train only its new tokens' rows.
func (f *finder) equal(a, b *op.Tensor) bool {
	const rowsAtOnce = 64
	left, right := make([]byte, rowsAtOnce*a.RowBytes()), make([]byte, rowsAtOnce*b.RowBytes())
	same := f.files.Err() == nil && a.DType == b.DType
	for first := 0; same && first < a.Rows; first += rowsAtOnce {
		size := min(rowsAtOnce, a.Rows-first) * a.RowBytes()
		f.files.Fail(cmp.Or(a.Source.ReadRows(left[:size], first), b.Source.ReadRows(right[:size], first)))
		same = f.files.Err() == nil && bytes.Equal(left[:size], right[:size])
	}
	return same
}

func (f *finder) norm(prefix, name, as string) *norm {
	if name == "" {
		return nil
	}
	n := &norm{gain: f.gain(prefix+name, as, f.width), centered: f.centeredNorm, epsilon: f.epsilon}
	if f.centeredNorm {
		n.bias = renamed(f.files.Tensor(prefix+name+".bias", checkpoint.RandomMatrix, f.width), as+".bias")
	}
	return n
}

func (f *finder) gain(name, as string, width int) *op.Tensor {
	gain := f.files.Tensor(name+".weight", op.Distribution{Mean: 1 - f.layout.gainOffset}, width)
	return renamed(view.Affine(gain, 1, f.layout.gainOffset), as)
}
