package cuda

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// latentLayer records a dense layer with heads of the given sizes, over DeepSeek's latent.
func latentLayer(t testing.TB, heads, keyDim, valueDim int) *op.Model {
	return recordShape(t, fmt.Appendf(nil, `{"model_type": "deepseek_v3", "num_hidden_layers": 1, "hidden_size": 256, "vocab_size": 1024,
		"intermediate_size": 256, "q_lora_rank": null, "num_attention_heads": %d, "qk_nope_head_dim": %d, "v_head_dim": %d}`,
		heads, keyDim, valueDim), op.Unquantized)
}

func TestLatentKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, c := range []struct {
		gpu                     string
		heads, keyDim, valueDim int
	}{{"sm_90a", 16, 128, 128}, {"sm_90a", 20, 192, 256}, {"sm_80", 16, 128, 128}, {"sm_89", 20, 192, 256}} {
		t.Run(fmt.Sprint(c.gpu, "_", c.heads), func(t *testing.T) {
			t.Parallel()
			compiled := 0
			for spec := range mustLower(t, latentLayer(t, c.heads, c.keyDim, c.valueDim), serverConfig(op.BF16, op.BF16), c.gpu).kernels {
				if strings.HasPrefix(spec.entry, "latent_") {
					checkCompiles(t, nvrtc, gpus[c.gpu], spec)
					compiled++
				}
			}
			if compiled == 0 {
				t.Error("the plan has no latent attention")
			}
		})
	}
}

func TestGroupedRoutingCompiles(t *testing.T) {
	nvrtc := openNVRTC(t)
	recorded := recordShape(t, []byte(`{"model_type": "deepseek_v3", "num_hidden_layers": 1, "first_k_dense_replace": 0, "hidden_size": 256,
		"vocab_size": 1024, "intermediate_size": 256, "moe_intermediate_size": 128, "num_attention_heads": 2}`), op.FormatInt4)
	for _, gpu := range []string{"sm_80", "sm_90a"} {
		compiled := map[string]bool{}
		for spec := range mustLower(t, recorded, serverConfig(op.BF16, op.BF16), gpu).kernels {
			if entry := spec.entry; !compiled[entry] && (entry == "route" || entry == "expert_gemv" || entry == "finish_float32") {
				checkCompiles(t, nvrtc, gpus[gpu], spec)
				compiled[entry] = true
			}
		}
		if len(compiled) != 3 {
			t.Errorf("%s: the plan has only %v", gpu, compiled)
		}
	}
}
