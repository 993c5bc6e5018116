// Package model turns a checkpoint into an op.Model, in three steps with a package each:
//
//   - A family reads config.json into blocks, and says how they are joined.
//   - The blocks find their tensors, shard them, and record their ops.
//   - The passes add the collectives and the row picking, and cut out a pipeline stage.
package model

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/model/family"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/quant"
)

// Config is a model's architecture, as its config.json describes it.
type Config struct {
	// Family is the model_type, such as "llama".
	Family string
	block.Spec
	Quantized *quant.Config

	architectures []string
	blocks        family.Model
}

// Summary names the family and the sizes that decide a model's speed. Baselines of aloft test store it, so
// its form must not change.
func (c *Config) Summary() string {
	text := fmt.Sprintf("%s layers:%d width:%d heads:%d/%dx%d mlp:%d vocab:%d",
		c.Family, c.Layers, c.Width, c.Heads, c.KVHeads, c.HeadDim, c.MLPWidth, c.Vocab)
	if c.Experts > 0 {
		text += fmt.Sprintf(" experts:%d/%dx%d", c.TopK, c.Experts, c.ExpertWidth)
	}
	return text
}

// Families lists the values of model_type that Parse accepts.
func Families() []string { return slices.Sorted(maps.Keys(family.ByModelType)) }

// Parse reads a config.json. If the model cannot be run, the error names every reason.
func Parse(configJSON []byte) (*Config, error) {
	s, err := config.Parse(configJSON)
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	c := &Config{Family: config.Get[string](s, "model_type"), Spec: block.Spec{DType: readDType(s)}}
	blocks := block.NewConfig(s, &c.Spec)
	if f, ok := family.ByModelType[c.Family]; ok {
		c.readTask(s)
		c.Tied = config.Get[bool](s, "tie_word_embeddings") // text_config cannot turn this off
		s.Merge(s.Object("text_config"))                    // a vision-language model runs as its text model
		s.SetDefaults(f.Defaults)
		c.Vocab = s.Size("vocab_size", config.MaxVocab)
		c.Tied = c.Tied || config.Get[bool](s, "tie_word_embeddings")
		c.blocks = f.Read(blocks)
		if window, _ := strconv.Atoi(s.Show("sliding_window")); window >= c.LongestSeqLen() {
			s.Disregard("sliding_window") // a window as long as the context masks nothing
		}
		s.RefuseUnread(mathematicalKeys)
	} else {
		s.Refuse("unknown architecture: model_type is %q, and the known ones are %s",
			c.Family, strings.Join(Families(), ", "))
	}
	c.Quantized = quant.Read(s, blocks.Quant)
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
	name := cmp.Or(config.Get[string](s, "dtype"), config.Get[string](s, "torch_dtype"), config.Get[string](s.Object("text_config"), "dtype"), "float32")
	if _, ok := dtypes[name]; !ok {
		s.Refuse("dtype %q is not supported", name)
	}
	return cmp.Or(dtypes[name], op.F32)
}
