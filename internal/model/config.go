// Package model turns a checkpoint into an op.Program.
//
// All families share the decoder in decoder.go. A family (gpt.go, llama.go, gemma.go, moe.go) only says which
// options its config.json selects and what its tensors are called.
package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/quant"
)

// Config is a model's architecture, as its config.json describes it.
type Config struct {
	// Family is the model_type, such as "llama".
	Family string
	// MaxSeqLen is the most positions that the model can compute without Stretch.
	MaxSeqLen int
	Vocab     int
	// DType is the config's precision, or bfloat16 in place of a float16 that the family overflows.
	DType     op.DType
	Quantized *quant.Config

	architectures []string

	width, mlpWidth         int
	heads, kvHeads, headDim int
	layers                  []layerConfig

	tied                 bool // the output matrix is the token embedding
	embeddingScale       float64
	centeredNorm         bool // layer norm with a bias, not RMS norm
	epsilon              float64
	scoreCap             float64
	logitScale, logitCap float64
	partialRope          bool // the config may leave part of each head unrotated
	activation           op.Activation
	gated                bool
	parallelBranches     bool // attention and the MLP read the same input
	bias                 biases
	moe                  moeConfig

	longestSeqLen int
	stretches     []func(seqLen int) // one for each RoPE whose frequencies depend on the length

	layout layout
}

// Shape is a model's sizes.
type Shape struct{ Layers, Heads, KVHeads, HeadDim, Width, MLPWidth int }

// Shape returns the sizes of the whole model.
func (c *Config) Shape() Shape {
	return Shape{len(c.layers), c.heads, c.kvHeads, c.headDim, c.width, c.mlpWidth}
}

// Summary names the family and the sizes that decide a model's speed. Baselines of aloft test store it, so
// its form must not change.
func (c *Config) Summary() string {
	text := fmt.Sprintf("%s layers:%d width:%d heads:%d/%dx%d mlp:%d vocab:%d",
		c.Family, len(c.layers), c.width, c.heads, c.kvHeads, c.headDim, c.mlpWidth, c.Vocab)
	if m := c.moe; m.experts > 0 {
		text += fmt.Sprintf(" experts:%d/%dx%d", m.topK, m.experts, m.width)
	}
	return text
}

// layerConfig is what may differ between layers.
type layerConfig struct {
	window     int      // 0 for full attention
	rope       *op.Rope // or nil
	scoreScale float64
	sparse     bool // the MLP is an MoE
}

// biases says which linear layers have a bias.
type biases struct{ qkv, out, mlp, logits bool }

// family reads the configs of one model_type.
type family struct {
	// architectures lists the transformers classes that the family implements, separated by spaces.
	architectures string
	// defaults is a JSON object with the values that transformers gives to absent keys.
	defaults string
	read     func(*Config, *config.Object)
}

var families = map[string]family{
	"gemma":       gemma,
	"gemma2":      gemma2,
	"gemma3":      gemma3,
	"gemma3_text": gemma3,
	"gpt2":        gpt2,
	"gpt_bigcode": gptBigCode,
	"gpt_neox":    gptNeoX,
	"gptj":        gptJ,
	"granite":     granite,
	"granitemoe":  graniteMoE,
	"phi":         phi,
	"llama":       llama,
	"ministral":   mistral,
	"mistral":     mistral,
	"mixtral":     mixtral,
	"opt":         opt,
	"phi3":        phi3,
	"qwen2":       qwen2,
	"qwen3":       qwen3,
	"qwen3_moe":   qwen3MoE,
	"smollm3":     smolLM3,
	"starcoder2":  starCoder2,
}

// Families lists the values of model_type that Parse accepts.
func Families() []string { return slices.Sorted(maps.Keys(families)) }

// Parse reads a config.json. If the model cannot be run, the error names every reason.
func Parse(configJSON []byte) (*Config, error) {
	s, err := config.Parse(configJSON)
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	c := &Config{Family: config.Get[string](s, "model_type"), DType: readDType(s), embeddingScale: 1, logitScale: 1}
	if f, ok := families[c.Family]; ok {
		c.readTask(s)
		c.tied = config.Get[bool](s, "tie_word_embeddings") // text_config cannot turn this off
		s.Merge(s.Object("text_config"))                    // a vision-language model runs as its text model
		s.SetDefaults(f.defaults)
		c.Vocab = s.Size("vocab_size", config.MaxVocab)
		c.tied = c.tied || config.Get[bool](s, "tie_word_embeddings")
		f.read(c, s)
		if window, _ := strconv.Atoi(s.Show("sliding_window")); window >= c.LongestSeqLen() {
			s.Disregard("sliding_window") // a window as long as the context masks nothing
		}
		s.RefuseUnread(mathematicalKeys)
	} else {
		s.Refuse("unknown architecture: model_type is %q, and the known ones are %s",
			c.Family, strings.Join(Families(), ", "))
	}
	c.Quantized = quant.Read(s, quant.Model{
		Embedding: c.layout.tokens, Output: c.layout.output,
		UngatedGELU: !c.gated && (c.activation == op.GELU || c.activation == op.GELUTanh),
	})
	if err := s.Err(); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	return c, nil
}

// mathematicalKeys change the result in some family or fork. Where a family does not read one of
// them, it must be off.
var mathematicalKeys = []string{
	"add_cross_attention", "alibi", "attention_bias", "attention_chunk_size", "attention_multiplier",
	"attn_logit_softcapping", "clip_qkv", "dual_chunk_attention_config", "embedding_multiplier",
	"final_logit_softcapping", "is_encoder_decoder", "lm_head_bias", "logit_scale", "logits_scaling", "mlp_bias",
	"num_experts", "num_local_experts", "per_layer_config", "qk_layernorm", "quantization", "residual_multiplier",
	"rope_interleaved", "rope_parameters", "rope_scaling", "shared_expert_intermediate_size", "sliding_window",
	"use_bidirectional_attention", "use_qk_norm",
}

// readTask refuses classifiers and encoders, which share a model_type with language models.
func (c *Config) readTask(s *config.Object) {
	c.architectures = config.Get[[]string](s, "architectures")
	generates := func(name string) bool {
		return strings.HasSuffix(name, "ForCausalLM") || strings.HasSuffix(name, "LMHeadModel") ||
			strings.HasSuffix(name, "DoubleHeadsModel") || strings.HasSuffix(name, "ForConditionalGeneration")
	}
	if len(c.architectures) > 0 && !slices.ContainsFunc(c.architectures, generates) {
		s.Refuse("architecture %q does not generate text", c.architectures[0])
	}
	if s.Has("is_causal") && !config.Get[bool](s, "is_causal") {
		s.Refuse("is_causal: false is not supported")
	}
}

// dtypes maps PyTorch's names of data types. float64 is read as float32.
var dtypes = map[string]op.DType{
	"float32": op.F32, "float": op.F32, "float64": op.F32, "double": op.F32, "float16": op.F16, "half": op.F16, "bfloat16": op.BF16,
}

func readDType(s *config.Object) op.DType {
	name := cmp.Or(config.Get[string](s, "dtype"), config.Get[string](s, "torch_dtype"), "float32")
	if _, ok := dtypes[name]; !ok {
		s.Refuse("dtype %q is not supported", name)
	}
	return cmp.Or(dtypes[name], op.F32)
}

var activations = map[string]op.Activation{
	"silu": op.SiLU, "swish": op.SiLU, "relu": op.ReLU, "gelu": op.GELU, "gelu_python": op.GELU,
	"gelu_new": op.GELUTanh, "gelu_fast": op.GELUTanh, "gelu_pytorch_tanh": op.GELUTanh,
	"gelu_python_tanh": op.GELUTanh, "gelu_accurate": op.GELUTanh,
}

func (c *Config) readActivation(s *config.Object, key string) {
	name := config.Get[string](s, key)
	var ok bool
	if c.activation, ok = activations[name]; !ok {
		s.Refuse("%s %q is not supported", key, name)
	}
}

// setHeads creates n layers and sets their attention's shape. A kvHeads of 0 means heads, and a headDim of 0
// means width / heads.
func (c *Config) setHeads(s *config.Object, n, heads, kvHeads, headDim int) {
	if headDim == 0 && c.width%heads != 0 {
		s.RefuseConflict("a width of %d does not divide into %d heads", c.width, heads)
	}
	c.heads, c.kvHeads, c.headDim = heads, cmp.Or(kvHeads, heads), cmp.Or(headDim, c.width/heads, 1)
	if c.heads%c.kvHeads != 0 {
		s.RefuseConflict("%d attention heads do not divide among %d key-value heads", c.heads, c.kvHeads)
	}
	c.layers = slices.Repeat([]layerConfig{{scoreScale: 1 / math.Sqrt(float64(c.headDim))}}, n)
}

func (c *Config) setScoreScale(scale float64) {
	for i := range c.layers {
		c.layers[i].scoreScale = scale
	}
}

// readWindows gives the window to the layers that layer_types names or, without that key, to those
// that the family's own rule selects.
func (c *Config) readWindows(s *config.Object, window int, slides func(layer int) bool) {
	types := config.Get[[]string](s, "layer_types")
	if types != nil && len(types) != len(c.layers) {
		s.RefuseConflict("layer_types has %d entries for %d layers", len(types), len(c.layers))
		return
	}
	for i := range c.layers {
		switch {
		case types == nil && slides(i), types != nil && types[i] == slidingAttention:
			c.layers[i].window = window
		case types != nil && types[i] != fullAttention:
			s.Refuse("layer type %q is not supported", types[i])
		}
	}
}

// readOneWindow is for the families in which all layers have the same sliding window. It refuses a
// layer_types that says otherwise, since transformers ignores that key in their masks but obeys it in its
// cache.
func (c *Config) readOneWindow(s *config.Object, window int) {
	c.readWindows(s, window, everyLayer)
	if slices.ContainsFunc(c.layers, func(l layerConfig) bool { return l.window != window }) {
		s.Refuse("layer_types with layers that lack the window is not supported for this model_type")
	}
}

// The entries of layer_types.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

func everyLayer(int) bool { return true }
