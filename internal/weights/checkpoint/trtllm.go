package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/aloft/aloft/internal/text/pyjson"
)

// A TensorRT-LLM checkpoint is a model that is already sharded. It is presented as the Hugging Face
// checkpoint that it was converted from, so it can be sharded again in any way.

// Mapping is how a TensorRT-LLM checkpoint was sharded. It is zero for any other.
type Mapping struct {
	TP int `json:"tp_size"`
	PP int `json:"pp_size"`
	CP int `json:"cp_size"`
}

type trtllmConfig struct {
	Architecture string          `json:"architecture"`
	DType        string          `json:"dtype"`
	Layers       int             `json:"num_hidden_layers"`
	Heads        int             `json:"num_attention_heads"`
	KVHeads      int             `json:"num_key_value_heads"`
	HeadDim      int             `json:"head_size"`
	Width        int             `json:"hidden_size"`
	MLPWidth     int             `json:"intermediate_size"`
	Vocab        int             `json:"vocab_size"`
	Positions    int             `json:"max_position_embeddings"`
	Activation   string          `json:"hidden_act"`
	Epsilon      float64         `json:"norm_epsilon"`
	RopeBase     float64         `json:"rotary_base"`
	RopeScaling  json.RawMessage `json:"rotary_scaling"`
	Mapping      Mapping         `json:"mapping"`
}

// trtllmDefaults has the only supported value of each of these keys. An absent or null key counts as that
// value.
var trtllmDefaults = map[string]any{
	"position_embedding_type": "rope_gpt_neox", "attn_bias": false, "mlp_bias": false, "residual_mlp": false,
	"use_parallel_embedding": false, "remove_duplicated_kv_heads": false, "qk_layernorm": false,
	"embedding_multiplier": 1.0, "attention_multiplier": 1.0, "residual_multiplier": 1.0, "output_multiplier_scale": 1.0,
	"moe.num_experts": 0.0, "quantization.quant_algo": nil,
}

func isTrtllm(config []byte) bool {
	var keys map[string]json.RawMessage
	return pyjson.Decode(config, &keys) == nil && keys["architecture"] != nil && keys["model_type"] == nil
}

func trtllmShard(dir string, rank int) string {
	return filepath.Join(dir, fmt.Sprintf("rank%d.safetensors", rank))
}

func readTrtllmConfig(text []byte) (*trtllmConfig, error) {
	t := &trtllmConfig{Epsilon: 1e-5, RopeBase: 1e4, Mapping: Mapping{1, 1, 1}}
	var keys map[string]any
	if err := cmp.Or(pyjson.Decode(text, t), pyjson.Decode(text, &keys)); err != nil {
		return nil, err
	}
	if t.Architecture != "LlamaForCausalLM" {
		return nil, fmt.Errorf("of TensorRT-LLM's checkpoints only LlamaForCausalLM is supported, not %q: use the Hugging Face model", t.Architecture)
	}
	for _, object := range []string{"moe", "quantization"} {
		nested, _ := keys[object].(map[string]any)
		for key, value := range nested {
			keys[object+"."+key] = value
		}
	}
	for key, supported := range trtllmDefaults {
		if value := keys[key]; value != nil && value != supported {
			return nil, fmt.Errorf("a TensorRT-LLM checkpoint with %s %v is not supported: use the Hugging Face model", key, value)
		}
	}
	const most = 1 << 24
	sizes := []int{t.Layers, t.Heads, t.Width, t.MLPWidth, t.Vocab, t.Mapping.TP, t.Mapping.PP, t.Mapping.CP, cmp.Or(t.KVHeads, 1), cmp.Or(t.HeadDim, 1)}
	if slices.Min(sizes) < 1 || slices.Max(sizes) > most {
		return nil, fmt.Errorf("the sizes of the model and its mapping must be from 1 to %d", most)
	}
	t.KVHeads, t.HeadDim = cmp.Or(t.KVHeads, t.Heads), cmp.Or(t.HeadDim, t.Width/t.Heads)
	return t, nil
}

func (c *Checkpoint) openTrtllm() (tensorSet, error) {
	t, err := readTrtllmConfig(c.Config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(c.Dir, configFile), err)
	}
	c.Mapping = t.Mapping
	j := joiner{trtllmConfig: t, dir: c.Dir, into: joinedSet{}}
	for stage := range t.Mapping.PP {
		j.shards = nil
		for rank := range t.Mapping.TP {
			shard := fileSet{}
			if err := c.openShard(trtllmShard(c.Dir, stage*t.Mapping.TP+rank), shard); err != nil {
				return nil, err
			}
			j.shards = append(j.shards, shard)
		}
		if j.stage(stage); j.err != nil {
			return nil, j.err
		}
	}
	_, untied := j.into.lookup("lm_head.weight")
	c.Config, err = json.Marshal(map[string]any{
		"model_type": "llama", "architectures": []string{t.Architecture}, "dtype": t.DType, "vocab_size": t.Vocab,
		"num_hidden_layers": t.Layers, "num_attention_heads": t.Heads, "num_key_value_heads": t.KVHeads, "head_dim": t.HeadDim,
		"hidden_size": t.Width, "intermediate_size": t.MLPWidth, "max_position_embeddings": t.Positions, "hidden_act": t.Activation,
		"rms_norm_eps": t.Epsilon, "rope_theta": t.RopeBase, "rope_scaling": t.RopeScaling, "tie_word_embeddings": !untied,
	})
	return j.into, err
}
