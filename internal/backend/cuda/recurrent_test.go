package cuda

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
)

const deltaNetConfig = `{"model_type": "qwen3_5_text", "num_hidden_layers": 1, "hidden_size": 512, "intermediate_size": 512,
	"num_attention_heads": 4, "vocab_size": 512}`

func TestRecurrentKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for gpu, config := range map[string]string{
		"sm_90a": deltaNetConfig,
		"sm_89":  `{"model_type": "mamba2", "num_hidden_layers": 1, "hidden_size": 4096, "state_size": 256, "n_groups": 1, "vocab_size": 512}`,
	} {
		var compiled []string
		for spec := range mustLower(t, recordShape(t, []byte(config), op.Unquantized), serverConfig(op.BF16, op.BF16), gpu).kernels {
			if slices.Contains([]string{"conv.cu", "gated_norm.cu", "decode_recurrence.cu", "prefill_recurrence.cu"}, spec.file) {
				checkCompiles(t, nvrtc, gpus[gpu], spec)
				compiled = append(compiled, spec.entry)
			}
		}
		if len(compiled) != 5 {
			t.Errorf("%s: compiled %v", gpu, compiled)
		}
	}
}

func TestSelectiveScanCompiles(t *testing.T) {
	nvrtc, compiled := openNVRTC(t), 0
	for _, keys := range []int{16, maxScanKeys} {
		config := fmt.Appendf(nil, `{"model_type": "mamba", "num_hidden_layers": 1, "hidden_size": 768, "state_size": %d, "vocab_size": 512}`, keys)
		for spec := range mustLower(t, recordShape(t, config, op.Unquantized), serverConfig(op.BF16, op.BF16), "sm_90a").kernels {
			if spec.file == "selective_scan.cu" {
				checkCompiles(t, nvrtc, gpus["sm_90a"], spec)
				compiled++
			}
		}
	}
	if compiled != 2 {
		t.Errorf("compiled %d kernels", compiled)
	}
}

// Every token must be in one chunk, and the lists must fit the memory that was set aside for them.
func TestChunksCoverEveryRow(t *testing.T) {
	p := mustLower(t, recordShape(t, []byte(deltaNetConfig), op.Unquantized), serverConfig(op.BF16, op.BF16), "sm_90a")
	rapid.Check(t, func(t *rapid.T) {
		var rows []op.Row
		var slots []int32 // by token
		counts := rapid.SliceOfN(rapid.Int32Range(1, 100), 1, 3).Draw(t, "counts")
		for count := counts[0]; len(slots)+int(count) <= p.config.MaxTokens && len(rows) < p.config.Slots; count = counts[len(rows)%len(counts)] {
			slots, rows = append(slots, slices.Repeat([]int32{int32(len(rows))}, int(count))...), append(rows, op.Row{Slot: int32(len(rows)), Count: count})
		}
		var work recurrentWork
		work.divide(p, rows, 0)
		got := slices.Repeat([]int32{-1}, len(slots))
		for _, c := range work.chunks {
			for token := c.token; token < c.token+c.count; token++ {
				got[token] += c.slot + 1
			}
		}
		if long := len(work.chunks) - work.shortRows; !slices.Equal(got, slots) || long > p.mostLongChunks() {
			t.Fatalf("%d chunks of long rows, with room for %d: %v", long, p.mostLongChunks(), work.chunks)
		}
	})
}
