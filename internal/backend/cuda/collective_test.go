package cuda

import (
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

func TestEveryRankLowers(t *testing.T) {
	nvrtc := openNVRTC(t)
	config, err := model.Parse([]byte(`{"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 256, "intermediate_size": 512,
		"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 512}`))
	if err != nil {
		t.Fatal(err)
	}
	layout, h := world.Layout{TP: 2, PP: 2, CP: 2}, gpus["sm_90a"]
	for rank := range layout.Size() {
		recorded, err := model.RecordShape(config, false, model.Options{Rank: world.Rank{Layout: layout, Index: rank}})
		if err != nil {
			t.Fatal(err)
		}
		p, err := lower(recorded, adaptedConfig(op.BF16, 2, 8), h, 0)
		if err != nil {
			t.Fatal(err)
		}
		if (p.output != nil) != (rank == layout.Sampler()) || len(p.collectives) == 0 {
			t.Errorf("rank %d has %d collectives and the output %v", rank, len(p.collectives), p.output)
		}
		for spec := range p.kernels {
			if rank > 0 || spec.entry != "copy_rows" && spec.entry != "add_ranks" {
				continue
			}
			if _, log, err := nvrtc.Compile(spec.source(), kernelFiles(), newCompiler(nvrtc, h, Options{}).options); err != nil || log != "" {
				t.Errorf("%v %s", err, log)
			}
		}
	}
}
