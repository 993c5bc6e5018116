package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// Each of these families reaches code that no other does.
func TestKernelsOfOtherFamiliesCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for modelType, entries := range map[string][]string{
		"deepseek_v3": {"route", "expert_gemv", "finish_float32"}, "minimax_m2": {"joint_norm"}, "ministral3": {"decode_attention"},
	} {
		recorded := recordShape(t, fmt.Appendf(nil, `{"model_type": %q, "num_hidden_layers": 1, "first_k_dense_replace": 0, "hidden_size": 256,
			"vocab_size": 1024, "intermediate_size": 256, "moe_intermediate_size": 128, "num_attention_heads": 16}`, modelType), op.FormatInt4)
		for _, gpu := range []string{"sm_80", "sm_90a"} {
			left := slices.Clone(entries)
			for spec := range mustLower(t, recorded, serverConfig(op.BF16, op.BF16), gpu).kernels {
				if i := slices.Index(left, spec.entry); i >= 0 {
					checkCompiles(t, nvrtc, gpus[gpu], spec)
					left = slices.Delete(left, i, i+1)
				}
			}
			if len(left) > 0 {
				t.Errorf("%s on %s has no %v", modelType, gpu, left)
			}
		}
	}
}
