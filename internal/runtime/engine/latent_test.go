package engine

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/world"
)

func TestWhatLatentAttentionLacksIsRefusedByName(t *testing.T) {
	const model, weights = tinyModels + "deepseek-v3", "adapter_model.safetensors"
	adapter := t.TempDir()
	if err := os.CopyFS(adapter, os.DirFS(adapterFolders+"/deepseek-v3")); err != nil {
		t.Fatal(err)
	}
	file := readFile(t, adapter, weights)
	start := 8 + binary.LittleEndian.Uint64(file)
	header := strings.ReplaceAll(string(file[8:start]), "q_b_proj", "kv_b_proj")
	writeFile(t, filepath.Join(adapter, weights), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), file[start:]))
	for want, o := range map[string]Options{
		"fp8 is not supported for multi-head latent attention":         {KVCacheDType: "fp8"},
		"all heads of latent attention share one cache":                {Layout: world.Layout{CP: 2}},
		`kv_b_proj.lora_A.weight" is not supported|q_a_proj, q_b_proj`: {LoRA: LoRAOptions{Adapters: []NamedAdapter{{Name: "a", Dir: adapter}}}},
	} {
		o.Device = "cpu"
		_, err := Open(t.Context(), model, o)
		wantError(t, err, strings.Split(want, "|")...)
	}
}
