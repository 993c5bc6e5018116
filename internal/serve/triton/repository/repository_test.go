package repository

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
)

const engineConfig = "tensorrt_llm/config.pbtxt"

// readEdited reads a copy of the sample in which one file is changed or added.
func readEdited(t *testing.T, name string, edit func(string) string, base engine.Options) ([]Model, error) {
	dir := t.TempDir()
	path := filepath.Join(dir, name)
	if err := os.CopyFS(dir, os.DirFS("testdata/repository")); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(path)
	if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(edit(string(text))), 0o600) != nil {
		t.Fatal("cannot write", path)
	}
	return Read(dir, base, map[string]string{"tensorrt_llm": "weights"})
}

func replace(old, with string) func(string) string {
	return func(text string) string { return strings.ReplaceAll(text, old, with) }
}

func TestParametersReachTheEngineHoweverTheFileIsSaved(t *testing.T) {
	for name, edit := range map[string]func(string) string{
		"clean": strings.Clone, "CRLF": replace("\n", "\r\n"), "CR": replace("\n", "\r"), "blank lines": replace("\n", "\n\n"),
		"byte-order mark": func(text string) string { return "\ufeff" + text },
		"UTF-16": func(text string) string {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return text
		},
	} {
		models, err := readEdited(t, engineConfig, edit, engine.Options{MaxQueueSize: serve.DefaultQueueSize})
		if err != nil {
			t.Fatal(name, err)
		}
		m := Named(models, "tensorrt_llm")
		got := fmt.Sprintln(m.Weights, m.MaxRows, m.Decoupled, m.Options.Policy.Capacity, m.Options.KVCache.Tokens, m.Options.MaxQueueSize, m.parameter("multi_block_mode"), m.Notes)
		want := `weights 8 true max-utilization 8192 99 a#b, ] [the parameter kv_cache_free_gpu_mem_fraction cannot be "most", and keeps its default ` +
			"the parameter multi_block_mode has no effect]\n"
		if got != want {
			t.Errorf("%s: got %s", name, got)
		}
	}
}

func TestFlagsWinAndStepsPassOnTheirParameters(t *testing.T) {
	models, err := readEdited(t, "postprocessing/config.pbtxt", replace("True", "F"), engine.Options{KVCache: engine.KVCacheOptions{Tokens: 5}})
	if err != nil {
		t.Fatal(err)
	}
	if ensemble := Named(models, "ensemble"); !ensemble.KeepSpecial || !ensemble.Decoupled || Named(models, ensemble.Engine).Options.KVCache.Tokens != 5 {
		t.Errorf("got %+v", models)
	}
}

func TestTheCPUWinsOverDeviceIDs(t *testing.T) {
	for device, want := range map[string]string{"": "[2 3] false", "cpu": "[] true"} {
		edit := replace(`"multi_block_mode" value: { string_value: "a#b, ]"`, `"gpu_device_ids" value: { string_value: "2, 3;4, 5"`)
		models, err := readEdited(t, engineConfig, edit, engine.Options{Device: device})
		if err != nil {
			t.Fatal(err)
		}
		m := Named(models, "tensorrt_llm")
		if got := fmt.Sprint(m.Options.DeviceIDs, strings.Contains(fmt.Sprint(m.Notes), "gpu_device_ids has no effect")); got != want {
			t.Errorf("on %q: got %s", device, got)
		}
	}
}

func TestScriptsAreNamed(t *testing.T) {
	models, err := readEdited(t, "preprocessing/1/model.py", strings.Clone, engine.Options{})
	if err != nil || !strings.Contains(fmt.Sprint(Named(models, "preprocessing").Notes), "model.py is not run") {
		t.Errorf("got %+v, %v", models, err)
	}
}

func parameter(name, value string) string {
	return fmt.Sprintf("parameters: { key: %q value: { string_value: %q } }\n", name, value)
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ file, old, with, want string }{
		{"resnet/config.pbtxt", "", `backend: "onnxruntime"`, `resnet is of the backend "onnxruntime"`},
		{"mine/config.pbtxt", "", `backend: "python"`, "mine has the inputs of none"},
		{"ensemble/config.pbtxt", "preprocessing", "../x", `"../x", which is not in the repository`},
		{"ensemble/config.pbtxt", "preprocessing", "ensemble", "must run preprocessing"},
		{engineConfig, "inflight_fused_batching", "INVALID", `Invalid gpt_model_type, "INVALID"`},
		{engineConfig, `"8192"`, `"0"`, "max_tokens_in_paged_kv_cache 0, which must be above 0"},
		{engineConfig, `"most"`, `"1.0"`, "kv_cache_free_gpu_mem_fraction 1.0, which must be above 0 and below 1"},
		{engineConfig, "# Filled", parameter("max_attention_window_size", "512,-1") + "#", "max_attention_window_size -1"},
		{engineConfig, "# Filled", parameter("max_beam_width", "0") + "#", "max_beam_width 0"},
		{engineConfig, "# Filled", parameter("decoding_mode", "lookahead") + parameter("lookahead_window_size", "4") + "#", "a number in lookahead_ngram_size"},
		{engineConfig, "# Filled", parameter("guided_decoding_backend", "x") + parameter("xgrammar_tokenizer_info_path", "a") + "#", "Invalid guided_decoding_backend"},
		{engineConfig, "output [", "outptu [", "line 15"},
		{engineConfig, "# Filled", "#" + strings.Repeat(" ", maxConfigBytes), "limit of 1 MiB"},
	} {
		if _, err := readEdited(t, c.file, replace(c.old, c.with), engine.Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if _, err := Read("testdata/repository", engine.Options{}, nil); err == nil || !strings.Contains(invalid.AsFlags(err.Error()), "--engine tensorrt_llm=MODEL") {
		t.Errorf("got %v without weights", err)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte("max_batch_size: ${x}\nbackend: 'tensorrtllm' # ,]\ninput [{name: \"a\"},]"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if config, err := parseConfig(text); err == nil {
			if m, err := FromConfig("m", config, engine.Options{}); err == nil && m.MaxRows < 0 {
				t.Errorf("got %+v", m)
			}
		}
	})
}
