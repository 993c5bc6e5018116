package engine

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/aloft/aloft/internal/runtime/world"
)

// wideGPTOSS writes a random gpt-oss in MXFP4, with 8 heads, 2 KV heads and 8 layers. An expert has 9 blocks of
// hidden channels, which no tensor-parallel size divides evenly. The published models have 90.
func wideGPTOSS(t *testing.T) string {
	const layers, width, heads, kvWidth, experts, expertWidth, vocab = 8, 64, 8, 16, 4, 9 * 32, 51
	random, tensors := rand.New(rand.NewPCG(1, 1)), map[string]storedTensor{}
	size := func(shape []int) int {
		n := 1
		for _, length := range shape {
			n *= length
		}
		return n
	}
	normal := func(name string, mean, deviation float64, shape ...int) {
		numbers := make([]float32, size(shape))
		for i := range numbers {
			numbers[i] = float32(mean + deviation*random.NormFloat64())
		}
		tensors[name] = storedTensor{"F32", shape, numbers}
	}
	uniform := func(name string, least, choices int, shape ...int) {
		numbers := make([]byte, size(shape))
		for i := range numbers {
			numbers[i] = byte(least + random.IntN(choices))
		}
		tensors[name] = storedTensor{"U8", shape, numbers}
	}
	linear := func(name string, outputs int) {
		normal(name+".weight", 0, 0.15, outputs, width)
		normal(name+".bias", 0, 0.3, outputs)
	}
	stack := func(name string, outputs, inputs int) {
		uniform(name+"_blocks", 0, 256, experts, outputs, inputs/32, 16)
		uniform(name+"_scales", 127-7, 3, experts, outputs, inputs/32)
		normal(name+"_bias", 0, 0.3, experts, outputs)
	}

	normal("model.embed_tokens.weight", 0, 1, vocab, width)
	normal("model.norm.weight", 1, 0.15, width)
	normal("lm_head.weight", 0, 0.15, vocab, width)
	for i := range layers {
		layer := fmt.Sprintf("model.layers.%d.", i)
		normal(layer+"input_layernorm.weight", 1, 0.15, width)
		linear(layer+"self_attn.q_proj", width)
		linear(layer+"self_attn.k_proj", kvWidth)
		linear(layer+"self_attn.v_proj", kvWidth)
		linear(layer+"self_attn.o_proj", width)
		normal(layer+"self_attn.sinks", 1, 2, heads)
		normal(layer+"post_attention_layernorm.weight", 1, 0.15, width)
		linear(layer+"mlp.router", experts)
		stack(layer+"mlp.experts.gate_up_proj", 2*expertWidth, width)
		stack(layer+"mlp.experts.down_proj", width, expertWidth)
	}
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "config.json"), fmt.Appendf(nil, `{"model_type": "gpt_oss", "num_hidden_layers": %d, "hidden_size": %d,
		"num_attention_heads": %d, "num_key_value_heads": 2, "head_dim": 8, "num_local_experts": %d, "num_experts_per_tok": 2,
		"intermediate_size": %d, "vocab_size": %d, "sliding_window": 8, "quantization_config": {"quant_method": "mxfp4"}}`,
		layers, width, heads, experts, expertWidth, vocab))
	writeStored(t, filepath.Join(dir, "model.safetensors"), tensors)
	return dir
}

func TestEveryLayoutOfGPTOSS(t *testing.T) {
	everyLayout(t, wideGPTOSS(t), func(l world.Layout) bool { return 8%(l.TP*l.CP) == 0 })
}
