package engine

import (
	"encoding/binary"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/world"
)

const tinyModels = "../../../testdata/models/"

// withConfig returns a copy of a tiny checkpoint, with pairs of old and new text replaced in its config.
func withConfig(t *testing.T, name string, pairs ...string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(tinyModels+name)); err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(dir, "config.json"), []byte(strings.NewReplacer(pairs...).Replace(string(readFile(t, dir, "config.json")))))
	return dir
}

func TestAMislabelledCheckpointNeitherOpensNorBuilds(t *testing.T) {
	dir := withConfig(t, "qwen3", `"qwen3"`, `"llama"`, "Qwen3For", "BitnetFor")
	_, err := Open(t.Context(), dir, Options{Device: "cpu"})
	wantError(t, err, "BitnetForCausalLM", "q_norm", "k_norm")
	_, err = build.Build(t.Context(), dir, filepath.Join(t.TempDir(), "engine"), build.Options{})
	wantError(t, err, "BitnetForCausalLM", "q_norm", "k_norm")
}

func TestEveryReaderOfSettingsTakesPythonsNumbers(t *testing.T) {
	dir := withConfig(t, "llama", `"vocab_size"`, `"time_step_limit": [0.0, Infinity], "vocab_size"`)
	writeFile(t, filepath.Join(dir, "tokenizer_config.json"), []byte(`{"model_max_length": Infinity, "chat_template": "NaN 1.0"}`))
	if err := os.Remove(filepath.Join(dir, "chat_template.jinja")); err != nil {
		t.Fatal(err)
	}
	for _, e := range []*Engine{open(t, dir, Options{}), open(t, built(t, dir, build.Options{}), Options{})} {
		r, err := e.PromptRequest(t.Context(), "hi", false)
		if err != nil {
			t.Fatal(err)
		}
		if got := e.Tokenizer.Decode(r.Prompt, false); got != "NaN 1.0" {
			t.Errorf("the prompt is %q", got)
		}
	}
}

func TestGemmaTakesFloat16OnlyWhenAsked(t *testing.T) {
	for _, name := range []string{"gemma2", "gemma3", "gemma4"} {
		dir := withConfig(t, name, "bfloat16", "float16")
		for asked, want := range map[string]string{"auto": "bfloat16", "float16": "float16"} {
			o := Options{DType: asked}
			for _, e := range []*Engine{open(t, dir, o), open(t, built(t, dir, build.Options{Options: o}), Options{})} {
				if e.Info.DType != want {
					t.Errorf("%s under --dtype %s runs in %s", name, asked, e.Info.DType)
				}
			}
		}
	}
}

func TestAnAdapterBesideTheWeightsIsPointedOut(t *testing.T) {
	var log strings.Builder
	open(t, editedLlama(t, map[string]string{"adapter_config.json": "{}"}), Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
	if !strings.Contains(log.String(), "holds an adapter, which is not applied") {
		t.Errorf("the log is %s", &log)
	}
}

// withCopy returns the adapter modules-to-save with its copy of lm_head edited, and stored in another type.
func withCopy(t *testing.T, dtype op.DType, edit func(numbers []float32) []float32) string {
	t.Helper()
	const weights, name = "adapter_model.safetensors", "base_model.model.lm_head.weight"
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(adapterFolders+"/modules-to-save")); err != nil {
		t.Fatal(err)
	}
	file := readFile(t, dir, weights)
	start := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]struct {
		DType string `json:"dtype"`
		Shape []int  `json:"shape"`
		Span  [2]int `json:"data_offsets"`
	}
	if err := json.Unmarshal(file[8:start], &header); err != nil {
		t.Fatal(err)
	}
	delete(header, "__metadata__")
	var data []byte
	for key, entry := range header {
		stored := file[start:][entry.Span[0]:entry.Span[1]]
		if key == name {
			numbers := make([]float32, len(stored)/op.F32.Size())
			op.F32.Decode(numbers, stored)
			numbers = edit(numbers)
			stored = make([]byte, len(numbers)*dtype.Size())
			dtype.Encode(stored, numbers)
			entry.DType, entry.Shape[0] = map[op.DType]string{op.F32: "F32", op.F16: "F16"}[dtype], len(numbers)/entry.Shape[1]
		}
		entry.Span, data = [2]int{len(data), len(data) + len(stored)}, append(data, stored...)
		header[key] = entry
	}
	text := jsonText(t, header)
	writeFile(t, filepath.Join(dir, weights), slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), []byte(text), data))
	return dir
}

func TestAnAdaptersCopyOfTheHeadMustBeUnchanged(t *testing.T) {
	const folder = tinyModels + "llama-tied"
	sharded := Options{Layout: world.Layout{TP: 2, PP: 2, CP: 1}, Quantization: "int8"}
	for _, c := range []struct {
		model string
		Options
	}{{folder, Options{}}, {folder, sharded}, {built(t, folder, build.Options{Options: sharded}), Options{}}} {
		c.LoRA.MaxLoRAs = 1
		e := open(t, c.model, c.Options)
		for _, dtype := range []op.DType{op.F32, op.F16} {
			if err := e.Adapters.Load(dtype.String(), withCopy(t, dtype, slices.Clone)); err != nil {
				t.Error(err)
			}
		}
		trained := withCopy(t, op.F32, func(numbers []float32) []float32 {
			return append(numbers[:len(numbers)-1], 1.01*numbers[len(numbers)-1])
		})
		wantError(t, e.Adapters.Load("trained", trained), "lm_head.weight", "differs from the model's in row 47")
		grown := withCopy(t, op.F32, func(numbers []float32) []float32 { return append(numbers, numbers[:48]...) })
		wantError(t, e.Adapters.Load("grown", grown), "is 49 x 48 and the model's is 48 x 48")
	}
}
