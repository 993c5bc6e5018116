// Package enginefile reads and writes engines: a config.json, and for each rank a file with its shard
// of the weights. docs/engines.md specifies the format.
package enginefile

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/pyjson"
)

// Version is the format that this release writes. It reads all versions up to it.
const Version = 1

// ConfigFile is the name of the Config in an engine's folder.
const ConfigFile = "config.json"

// Config is config.json, in TensorRT-LLM's layout.
type Config struct {
	Version string     `json:"version"`
	Format  *Format    `json:"aloft"`
	Model   Pretrained `json:"pretrained_config"`
	Limits  Limits     `json:"build_config"`
	TokenizerModel
}

// Format marks an engine as aloft's.
type Format struct {
	Version int `json:"format_version"`
	// Checksums has the checksum of each rank's index, so that files of different builds cannot be mixed.
	Checksums []uint32 `json:"rank_checksums"`
	// Tokenizer is the checksum of tokenizer.json, or nil. Vocabulary has the checksums of the files that
	// replace it.
	Tokenizer  *uint32           `json:"tokenizer_checksum,omitempty"`
	Vocabulary map[string]uint32 `json:"vocabulary_checksums,omitempty"`
}

// Pretrained describes the model. Opening an engine needs only its Mapping.
type Pretrained struct {
	Architecture string `json:"architecture"`
	DType        string `json:"dtype"`
	Layers       int    `json:"num_hidden_layers"`
	Heads        int    `json:"num_attention_heads"`
	KVHeads      int    `json:"num_key_value_heads"`
	HeadDim      int    `json:"head_size"`
	Width        int    `json:"hidden_size"`
	MLPWidth     int    `json:"intermediate_size"`
	Vocab        int    `json:"vocab_size"`
	Positions    int    `json:"max_position_embeddings"`

	Mapping      Mapping `json:"mapping"`
	Quantization struct {
		Algorithm *string `json:"quant_algo"`
	} `json:"quantization"`
}

// Mapping is how the ranks are laid out.
type Mapping struct {
	world.Layout
	GPUsPerNode int `json:"gpus_per_node,omitempty"`
}

// Limits is what an engine was built for. A 0 sets no limit.
type Limits struct {
	MaxBatchSize        int  `json:"max_batch_size,omitempty"`
	MaxSeqLen           int  `json:"max_seq_len,omitempty"`
	MaxNumTokens        int  `json:"max_num_tokens,omitempty"`
	MaxBeamWidth        int  `json:"max_beam_width,omitempty"`
	GatherContextLogits bool `json:"gather_context_logits"`
	Plugins             `json:"plugin_config"`
}

// Plugins is the part of the Limits that TensorRT-LLM files under its plugins.
type Plugins struct {
	TokensPerBlock   int  `json:"tokens_per_block,omitempty"`
	PagedContextFMHA bool `json:"use_paged_context_fmha"`
}

// Algorithms has TensorRT-LLM's name for each format that an engine's layers may have.
var Algorithms = map[string]string{"fp8": "FP8", "int8": "W8A16", "int4": "W4A16", "mxfp4": "W4A16_MXFP4", "nvfp4": "W4A16_NVFP4"}

// ParseConfig reads a config.json. It returns nil for one that is not an engine's, and explains what
// to do about a TensorRT plan.
func ParseConfig(text []byte) (*Config, error) {
	var kind struct {
		Format *struct {
			Version int `json:"format_version"`
		} `json:"aloft"`
		Build   any `json:"build_config"`
		Builder any `json:"builder_config"`
	}
	if err := pyjson.Decode(text, &kind); err != nil {
		return nil, err
	}
	switch {
	case kind.Format != nil:
		if err := checkVersion(kind.Format.Version); err != nil {
			return nil, err
		}
	case kind.Build != nil || kind.Builder != nil:
		return nil, explainPlan(text)
	default:
		return nil, nil
	}
	c := newConfig()
	if err := pyjson.Decode(text, &c); err != nil {
		return nil, err
	}
	if err := c.Model.Mapping.Validate(); err != nil {
		return nil, err
	}
	if ranks := c.Model.Mapping.Size(); len(c.Format.Checksums) != ranks {
		return nil, fmt.Errorf("%v takes %d ranks, and the engine was built for %d", c.Model.Mapping.Layout, ranks, len(c.Format.Checksums))
	}
	return &c, nil
}

// newConfig returns a Config with the defaults for absent keys.
func newConfig() Config {
	return Config{Model: Pretrained{Mapping: Mapping{Layout: world.Single}}, Limits: Limits{Plugins: Plugins{PagedContextFMHA: true}}}
}

func checkVersion(version int) error {
	if version < 1 || version > Version {
		return fmt.Errorf("the engine has format version %d, and this release reads versions up to %d: upgrade aloft", version, Version)
	}
	return nil
}

// explainPlan returns the error for a TensorRT-LLM engine, with the command that builds its equivalent.
func explainPlan(text []byte) error {
	plan := struct {
		Config
		OldPlugins *Plugins `json:"plugin_config"`
		Old        *struct {
			Limits
			Precision string `json:"precision"`
			TP        int    `json:"tensor_parallel"`
			PP        int    `json:"pipeline_parallel"`
			CP        int    `json:"context_parallel"`
			QuantMode int    `json:"quant_mode"`
		} `json:"builder_config"`
	}{Config: newConfig()}
	if err := pyjson.Decode(text, &plan); err != nil {
		return err
	}
	model, limits, algorithm := plan.Model, plan.Limits, *cmp.Or(plan.Model.Quantization.Algorithm, new(""))
	if old := plan.Old; old != nil {
		model.DType, model.Mapping.Layout, limits = old.Precision, world.Layout{TP: old.TP, PP: old.PP, CP: old.CP}, old.Limits
		limits.Plugins = *cmp.Or(plan.OldPlugins, &Plugins{})
		const int4Weights, int8Weights, fp8Products = 1 << 0, 1 << 1, 1 << 8
		algorithm = map[int]string{int4Weights: "W4", int8Weights: "W8", fp8Products: "FP8"}[old.QuantMode&(int4Weights|int8Weights|fp8Products)]
	}

	command := []string{"aloft build MODEL --output-dir DIR"}
	add := func(wanted bool, flag string, value any) {
		if wanted {
			command = append(command, fmt.Sprintf("--%s=%v", flag, value))
		}
	}
	add(model.DType == "float32" || model.DType == "float16" || model.DType == "bfloat16", "dtype", model.DType)
	for prefix, name := range map[string]string{"FP8": "fp8", "W8": "int8", "W4": "int4"} {
		// An MXFP4 or NVFP4 model is quantized already, and would refuse int4.
		add(strings.HasPrefix(algorithm, prefix) && !strings.Contains(algorithm, "FP4"), "quantization", name)
	}
	add(model.Mapping.TP > 1, "tp-size", model.Mapping.TP)
	add(model.Mapping.PP > 1, "pp-size", model.Mapping.PP)
	add(model.Mapping.CP > 1, "cp-size", model.Mapping.CP)
	add(model.Mapping.GPUsPerNode > 0, "gpus-per-node", model.Mapping.GPUsPerNode)
	add(limits.MaxBatchSize > 0, "max-batch-size", limits.MaxBatchSize)
	add(limits.MaxSeqLen > 0, "max-seq-len", limits.MaxSeqLen)
	add(limits.MaxNumTokens > 0, "max-num-tokens", limits.MaxNumTokens)
	add(limits.MaxBeamWidth > 0, "max-beam-width", limits.MaxBeamWidth)
	add(limits.TokensPerBlock > 0, "tokens-per-block", limits.TokensPerBlock)
	add(!limits.PagedContextFMHA, "use-paged-context-fmha", "disable")
	add(limits.GatherContextLogits, "gather-context-logits", true)
	return fmt.Errorf("this is a TensorRT-LLM engine, and TensorRT plans cannot be opened; with its Hugging Face model "+
		"or TensorRT-LLM checkpoint as MODEL, this builds the equivalent: %s", strings.Join(command, " "))
}
