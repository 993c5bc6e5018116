// Package block has the parts that model families are made of: embeddings, norms, attention, MLPs and
// experts. A block owns its keys in config.json, the names of its tensors, the way it is sharded, and the ops
// that it records.
//
// A family uses its blocks twice. It reads them from a [Config] once, and applies them to a [Builder] once for
// each rank. A block holds no weights, so one serves all layers.
package block

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/quant"
)

// Config is a config.json that is being read. The blocks add to its Spec as they read their keys.
type Config struct {
	*keys
	*Spec
	// Quant is what reading a quantization_config needs to know about the model.
	Quant quant.Model
}

// keys is embedded under another name, so that its method Object stays within reach.
type keys = config.Object

// NewConfig starts to read a config.json into spec.
func NewConfig(object *config.Object, spec *Spec) *Config { return &Config{keys: object, Spec: spec} }

// Get returns a key's value, or the zero value if the key is absent or null.
func Get[T any](c *Config, key string) T { return config.Get[T](c.keys, key) }

// Spec is what holds for a model as a whole.
type Spec struct {
	Shape
	Vocab int
	// MaxSeqLen is the most positions that the model can compute without Stretch.
	MaxSeqLen int
	// DType is the config's precision, or bfloat16 in place of a float16 that the family overflows.
	DType op.DType
	// Tied says that the output matrix is the token embedding, unless the checkpoint stores another.
	Tied bool
	// Latent says that the model has multi-head latent attention.
	Latent bool
	// MTPLayers is how many layers for multi-token prediction may follow the model's own in a checkpoint. They are not read.
	MTPLayers int

	longestSeqLen int
	stretches     []func(seqLen int) // one for each RoPE whose frequencies depend on the length
	layoutChecks  []func(world.Layout) error
}

// Shape is a model's sizes. Those of attention are from its first attention block, and the last three are 0
// without experts.
type Shape struct {
	Layers, Width, MLPWidth    int
	Heads, KVHeads, HeadDim    int
	Experts, TopK, ExpertWidth int
}

// ReadShape reads the sizes under the keys that most configs since Llama's have.
func (c *Config) ReadShape() {
	c.MaxSeqLen, c.Layers = c.Size("max_position_embeddings", config.MaxPositions), c.Size("num_hidden_layers", config.MaxLayers)
	c.Width, c.MLPWidth = c.Size("hidden_size", config.MaxWidth), c.Size("intermediate_size", config.MaxWidth)
}

// FirstKey returns the first of a setting's names that the config has, or else the last.
func (c *Config) FirstKey(names ...string) string {
	if i := slices.IndexFunc(names, c.Has); i >= 0 {
		return names[i]
	}
	return names[len(names)-1]
}

// The entries of layer_types.
const (
	FullAttention    = "full_attention"
	SlidingAttention = "sliding_attention"
	LinearAttention  = "linear_attention"
)

// olderLayerTypes are the names that hybrid models were published with.
var olderLayerTypes = map[string]string{"attention": FullAttention, "mamba": LinearAttention}

// LayerTypes reads the type of each layer, or without the key asks the family's own rule.
func (c *Config) LayerTypes(key string, usual func(layer int) string, supported ...string) []string {
	types := Get[[]string](c, key)
	if types != nil && len(types) != c.Layers {
		c.RefuseConflict("%s has %d entries for %d layers", key, len(types), c.Layers)
		types = nil
	}
	for i := len(types); i < c.Layers; i++ {
		types = append(types, usual(i))
	}
	for i, kind := range types {
		if types[i] = cmp.Or(olderLayerTypes[kind], kind); !slices.Contains(supported, types[i]) {
			c.Refuse("layer type %.40q is not supported", kind)
		}
	}
	return types
}

var activations = map[string]op.Activation{
	"silu": op.SiLU, "swish": op.SiLU, "relu": op.ReLU, "relu2": op.SquaredReLU, "gelu": op.GELU, "gelu_python": op.GELU,
	"gelu_new": op.GELUTanh, "gelu_fast": op.GELUTanh, "gelu_pytorch_tanh": op.GELUTanh,
	"gelu_python_tanh": op.GELUTanh, "gelu_accurate": op.GELUTanh,
}

// Activation reads the name that transformers has for an activation function.
func (c *Config) Activation(key string) op.Activation {
	name := Get[string](c, key)
	activation, ok := activations[name]
	if !ok {
		c.Refuse("%s %q is not supported", key, name)
	}
	return activation
}

// shardWidth notes that tensor parallelism has to divide a width.
func (s *Spec) shardWidth(what string, width int) {
	s.layoutChecks = append(s.layoutChecks, func(l world.Layout) error {
		if width%l.TP != 0 {
			return invalid.TPSize.Blame(fmt.Errorf("%s of width %d cannot be divided by %v %d", what, width, invalid.TPSize, l.TP))
		}
		return nil
	})
}

// CheckLayout says why the model cannot be sharded in that layout, if it cannot.
func (s *Spec) CheckLayout(l world.Layout) error {
	for _, check := range s.layoutChecks {
		if err := check(l); err != nil {
			return err
		}
	}
	if s.Layers < l.PP {
		return invalid.PPSize.Blame(fmt.Errorf("%d layers are too few for %v %d", s.Layers, invalid.PPSize, l.PP))
	}
	return nil
}
