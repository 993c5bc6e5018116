package hub

import (
	"maps"
	"testing"
)

func TestOnlyOneFormOfTheWeightsIsDownloaded(t *testing.T) {
	const single, index = "pytorch_model.bin", "pytorch_model.bin.index.json"
	pickles := files{index: `{"weight_map": {"v": "a.bin", "w": "b.bin"}}`, "a.bin": "one", "b.bin": "two"}
	for name, c := range map[string]struct {
		beside files
		want   []string
	}{
		"PyTorch's shards":      {files{}, []string{index, "a.bin", "b.bin"}},
		"PyTorch's single file": {files{single: "all"}, []string{single}},
		"safetensors":           {shardedModel("a.safetensors"), []string{indexFile, "a.safetensors"}},
		"the config's own choice": {
			files{configFile: `{"transformers_weights": "other.safetensors"}`, weightsFile: "one", "other.safetensors": "two"},
			[]string{"other.safetensors"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			model := files{configFile: "{}"}
			maps.Copy(model, pickles)
			maps.Copy(model, c.beside)
			h := newFakeHub(t, model)
			dir := must(h.resolve(t, Options{}))
			h.wantDownloads(t, append(c.want, configFile)...)
			h.env.offline = true
			if cached, err := h.resolve(t, Options{}); cached != dir {
				t.Errorf("offline, got %q, %v", cached, err)
			}
		})
	}
}
