package lora

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/x448/float16"
	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
)

// The engine's tests hold these adapters to PEFT's logits.
const adapters = "../../../testdata/adapters/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func target(checkpoint string) Target {
	return Target{Model: must(model.Parse(must(os.ReadFile("../../../testdata/models/" + checkpoint + "/config.json")))), DType: op.F16, MaxRank: 32}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one that says %q", err, want)
	}
}

// edited returns a copy of an adapter's folder with one file changed.
func edited(tb testing.TB, adapter, file string, edit func([]byte) []byte) string {
	dir := tb.TempDir()
	path := filepath.Join(dir, file)
	if err := cmp.Or(os.CopyFS(dir, os.DirFS(adapters+adapter)), os.WriteFile(path, edit(must(os.ReadFile(path))), 0o600)); err != nil {
		tb.Fatal(err)
	}
	return dir
}

// setting adds keys at the end of a config, where they override.
func setting(keys string) func([]byte) []byte {
	return func(text []byte) []byte { return fmt.Appendf(text[:bytes.LastIndexByte(text, '}')], ",%s}", keys) }
}

// renaming replaces text in the header of a safetensors file.
func renaming(old, text string, times int) func([]byte) []byte {
	return func(file []byte) []byte {
		end := 8 + binary.LittleEndian.Uint64(file)
		header := strings.Replace(string(file[8:end]), old, text, times)
		return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), []byte(header), file[end:])
	}
}

func TestWhatChangesTheMathematicsIsRefusedByName(t *testing.T) {
	for keys, want := range map[string]string{
		`"use_dora": true`:                          "use_dora",
		`"lora_bias": true`:                         "lora_bias",
		`"alora_invocation_tokens": [5]`:            "alora_invocation_tokens",
		`"layer_replication": [[0, 1]]`:             "layer_replication",
		`"trainable_token_indices": [1]`:            "trainable_token_indices",
		`"target_parameters": ["experts"]`:          "target_parameters",
		`"use_a_later_idea": {"strength": 1}`:       "use_a_later_idea",
		`"bias": "all"`:                             `bias is "all"`,
		`"peft_type": "ADALORA"`:                    `peft_type is "ADALORA"`,
		`"task_type": "SEQ_CLS"`:                    `task_type is "SEQ_CLS"`,
		`"init_lora_weights": "pissa_niter_4"`:      `init_lora_weights is "pissa_niter_4"`,
		`"r": 8`:                                    "the rank is 4, and adapter_config.json says 8",
		`"r": "4"`:                                  "r cannot be a JSON string",
		`"lora_alpha": 1e300`:                       "not finite",
		`"rank_pattern": {"(?!q)": 4}`:              `the pattern "(?!q)"`,
		`"alpha_pattern": {"q_proj": null}`:         "must map names to numbers",
		`"lora_alpha": null`:                        "lora_alpha is null",
		`"alpha_pattern": [1]`:                      "must map names to numbers",
		`"x": "` + strings.Repeat(" ", 1<<20) + `"`: "limit of 1 MiB",
	} {
		_, err := target("llama").ReadPEFT(edited(t, "llama-qv", configFile, setting(keys)))
		wantError(t, err, want)
	}
}

// Early releases of transformers had k and v in the layers that share KV, so adapters of that time have them too.
func TestFactorsOfModulesThatNeverRunAreIgnored(t *testing.T) {
	read := func(edit func([]byte) []byte) *op.Adapter {
		return must(target("gemma4").ReadPEFT(edited(t, "gemma4", weightsFile, edit)))
	}
	whole, moved := read(slices.Clone), read(renaming("layers.0.self_attn.k_proj", "layers.5.self_attn.k_proj", -1))
	if len(moved.Terms) != len(whole.Terms)-1 {
		t.Errorf("%d terms are left of %d", len(moved.Terms), len(whole.Terms))
	}
}

func TestTensorsThatDoNotFitAreRefusedByName(t *testing.T) {
	for want, edit := range map[string]func([]byte) []byte{
		`"base_model.model.lm_head.lora_A.weight" is not supported`: renaming("model.layers.0.self_attn.q_proj", "lm_head", -1),
		"layers.2.self_attn.q_proj.lora_A.weight":                   renaming("layers.1", "layers.2", -1),
		"lora_magnitude_vector":                                     renaming("lora_B.weight", "lora_magnitude_vector", 1),
		"must both be matrices":                                     renaming("v_proj.lora_B", "k_proj.lora_B", 1),
		"of F32, F16 or BF16":                                       renaming(`"F32"`, `"I32"`, 1),
		"the module has 64 inputs and 32 outputs":                   renaming("q_proj", "o_proj", -1),
		"is given twice":                                            renaming("model.layers.1.self_attn.q_proj", "layers.0.self_attn.q_proj", -1),
		`lora_A.weight" is given twice`:                             renaming("1.self_attn.q_proj.lora_A", "0.self_attn.q_proj.lora_A.default", 1),
		"no tensor for the language model":                          renaming("model.layers", "vision_tower.layers", -1),
		"cut short":                                                 func(file []byte) []byte { return file[:len(file)-1] },
		"not finite":                                                func(file []byte) []byte { return append(file[:len(file)-2], 0xff, 0x7f) },
	} {
		_, err := target("llama").ReadPEFT(edited(t, "llama-qv", weightsFile, edit))
		wantError(t, err, want)
	}
	_, err := target("mixtral").ReadPEFT(adapters + "llama-last-mlp")
	wantError(t, err, "dense MLP")

	dir := edited(t, "llama-qv", configFile, slices.Clone)
	weights := filepath.Join(dir, weightsFile)
	_, err = target("llama").ReadPEFT(must(dir, os.Remove(weights)))
	wantError(t, err, "neither adapter_model.safetensors nor adapter_model.bin")
	_, err = target("llama").ReadPEFT(must(dir, syscall.Mkfifo(weights, 0o600)))
	wantError(t, err, "not a plain file")
}

func TestTheKeyFollowsTheNumbersAlone(t *testing.T) {
	llama := target("llama")
	key := func(file string, edit func([]byte) []byte) op.AdapterKey {
		return must(llama.ReadPEFT(edited(t, "llama-qv", file, edit))).Key
	}
	clean := key(configFile, slices.Clone)
	for name, same := range map[string]op.AdapterKey{
		"Windows": key(configFile, func(text []byte) []byte {
			return append([]byte("\ufeff\r\n"), bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))...)
		}),
		"spellings":  key(configFile, setting(`"peft_type": "lora", "task_type": null, "r": 4.0, "init_lora_weights": "Gaussian", "use_later": false`)),
		"least":      key(configFile, func([]byte) []byte { return []byte(`{"peft_type": "LORA", "r": 4}`) }),
		"no prefix":  key(weightsFile, renaming("base_model.model.model.", "", -1)),
		"state dict": key(weightsFile, renaming(".weight", ".default.weight", -1)),
	} {
		if same != clean {
			t.Errorf("%s gives another adapter", name)
		}
	}
	if key(configFile, setting(`"lora_alpha": 9`)) == clean || key(weightsFile, func(file []byte) []byte { return append(file[:len(file)-1], 0) }) == clean {
		t.Error("other numbers have the same key")
	}
}

func TestNoNameOrLinkClimbsOutOfTheRoot(t *testing.T) {
	outer := t.TempDir()
	root, secret := filepath.Join(outer, "root"), filepath.Join(outer, "secret")
	if err := errors.Join(
		os.CopyFS(secret, os.DirFS(adapters+"llama-qv")), os.CopyFS(root+"/team/a", os.DirFS(secret)), os.CopyFS(root+"/leaky", os.DirFS(secret)),
		os.Symlink("team/a", root+"/inner"), os.Symlink("../secret", root+"/relative"), os.Symlink(secret, root+"/absolute"),
		os.Remove(root+"/leaky/"+weightsFile), os.Symlink("../../secret/"+weightsFile, root+"/leaky/"+weightsFile),
	); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{"team/a", "team/a/", "./inner", root + "/team/a"} {
		if _, err := target("llama").ReadPEFTIn(root, dir); err != nil {
			t.Errorf("%s: %v", dir, err)
		}
	}
	for dir, want := range map[string]string{
		"../secret": "within", "team/../../secret": "within", secret: "within", root + "/../secret": "within", "": "within",
		"relative": "escapes", "absolute": "escapes", "leaky": "escapes",
	} {
		_, err := target("llama").ReadPEFTIn(root, dir)
		wantError(t, err, want)
	}
}

// pack lays terms out as TensorRT-LLM's converter does.
func pack(adapter *op.Adapter, width int, rows ...[]string) (weights []float16.Float16) {
	for _, origins := range rows {
		data := slices.Clone(adapter.Terms[origins[0]].A)
		for _, origin := range origins {
			data = append(data, adapter.Terms[origin].B...)
		}
		row := make([]float16.Float16, width)
		must(binary.Decode(data, binary.LittleEndian, row[:len(data)/2]))
		weights = append(weights, row...)
	}
	return weights
}

func TestPackedRowsAreTheSameAdapter(t *testing.T) {
	for checkpoint, modules := range map[string]map[int32]string{
		"phi3":    {0: "qkv.0 qkv.1 qkv.2", 4: "out.0", 5: "up.0", 7: "up.1", 6: "down.0"},
		"granite": {1: "qkv.0", 2: "qkv.1", 3: "qkv.2", 4: "out.0", 5: "up.0", 7: "up.1", 6: "down.0"},
	} {
		want := must(target(checkpoint).ReadPEFT(edited(t, checkpoint, configFile, setting(`"lora_alpha": 2`)))) // a scale of 1
		var config []int32
		var rows [][]string
		for layer := range int32(2) {
			for id, origins := range modules {
				prefix := fmt.Sprintf("layers.%d.", layer)
				config, rows = append(config, id, layer, 2), append(rows, strings.Fields(prefix+strings.ReplaceAll(origins, " ", " "+prefix)))
			}
		}
		if got := must(target(checkpoint).Unpack(config, pack(want, 200, rows...))); got.Key != want.Key {
			t.Errorf("%s: got %v, want %v", checkpoint, got.Terms, want.Terms)
		}
	}
}

func TestBadPackedRowsAreRefused(t *testing.T) {
	zeros := make([]float16.Float16, 256)
	for want, config := range map[string][]int32{
		"at least one":                     {},
		"a row for each":                   {1, 0, 1, 2, 0, 1, 3, 0, 1},
		"row 0: module 8":                  {8, 0, 1},
		"row 1: module -1":                 {1, 0, 1, -1, 0, 1},
		"no attn_q of layer 2":             {1, 2, 1},
		"no mlp_gate of layer 0":           {7, 0, 1},
		"the rank is 0":                    {1, 0, 0},
		"takes 2048 numbers":               {1, 0, 32},
		"attn_k of layer 0 is given twice": {0, 0, 1, 2, 0, 1},
	} {
		_, err := target("gpt2").Unpack(config, zeros)
		wantError(t, err, want)
	}
	zeros[255] = 1 // as in an adapter for a wider model
	_, err := target("gpt2").Unpack([]int32{1, 0, 1}, zeros)
	wantError(t, err, "and then only zeros")
}

// The store must agree with a list that drops its oldest tasks while it is too large.
func TestTheStoreKeepsNamesAndTheLatestTasks(t *testing.T) {
	type kept struct {
		id, bytes int
		named     bool
	}
	rapid.Check(t, func(t *rapid.T) {
		s, list := &Store{MaxBytes: 10}, []kept{}
		size := func(list []kept, tasksToo bool) (bytes int) {
			for _, k := range list {
				if k.named || tasksToo {
					bytes += k.bytes
				}
			}
			return bytes
		}
		for range 30 {
			k := kept{rapid.IntRange(0, 4).Draw(t, "id"), rapid.IntRange(1, 6).Draw(t, "bytes"), rapid.IntRange(0, 4).Draw(t, "kind") == 0}
			name, adapter := fmt.Sprint("n", k.id), &op.Adapter{Terms: map[string]op.Term{"": {A: make([]byte, k.bytes)}}}
			at := slices.IndexFunc(list, func(old kept) bool { return old.id == k.id && old.named == k.named })
			var err error
			switch adds := rapid.Bool().Draw(t, "adds"); {
			case k.named && (at >= 0 || !adds):
				if (s.Remove(name) == nil) != (at >= 0) {
					t.Fatalf("removing %s from %v", name, list)
				}
				list = slices.DeleteFunc(list, func(old kept) bool { return old.named && old.id == k.id })
				continue
			case k.named:
				err = s.Add(name, adapter)
			case adds:
				err = s.AddTask(uint64(k.id), adapter)
			default:
				found := s.FindTask(uint64(k.id))
				if (found != nil) != (at >= 0) || at >= 0 && len(found.Terms[""].A) != list[at].bytes {
					t.Fatalf("task %d is %v in %v", k.id, found, list)
				} else if at < 0 {
					continue
				}
				k = list[at]
			}
			if fits := size(list, false)+k.bytes <= 10; fits != (err == nil) {
				t.Fatalf("adding %v to %v: %v", k, list, err)
			}
			if at >= 0 {
				list = slices.Delete(list, at, at+1)
			}
			if err == nil {
				list = append(list, k)
			}
			for size(list, true) > 10 {
				oldest := slices.IndexFunc(list, func(old kept) bool { return !old.named })
				list = slices.Delete(list, oldest, oldest+1)
			}
		}
	})
}

func TestANumberAsANameServesThatTask(t *testing.T) {
	s, adapter := &Store{MaxBytes: 1}, &op.Adapter{}
	if err := s.Add("7", adapter); err != nil || s.FindTask(7) != adapter {
		t.Error("task 7 has no adapter:", err)
	}
	wantError(t, s.AddTask(7, &op.Adapter{}), "already")
	for _, name := range []string{"", "a\nb", "\xff", strings.Repeat("a", MaxNameBytes+1)} {
		wantError(t, s.Add(name, adapter), "printable")
	}
}

// checkShapes wants what the back ends trust: terms that are as large as their parts.
func checkShapes(t *testing.T, fitted Target, adapter *op.Adapter) {
	found := 0
	for _, m := range fitted.Model.Modules() {
		for _, part := range m.Parts {
			term, ok := adapter.Terms[part.Origin]
			if ok {
				found++
			}
			if term.Rank > fitted.MaxRank || ok && term.Rank < 1 || len(term.A) != 2*term.Rank*m.Inputs || len(term.B) != 2*term.Rank*part.Rows {
				t.Errorf("%s has rank %d, and %d and %d bytes", part.Origin, term.Rank, len(term.A), len(term.B))
			}
		}
	}
	if found != len(adapter.Terms) {
		t.Errorf("%d of %d terms have a part", found, len(adapter.Terms))
	}
}

func TestRandomAdaptersDifferAndFit(t *testing.T) {
	neox := target("gpt-neox")
	a, b := must(neox.Random(3, 0)), must(neox.Random(3, 1))
	if checkShapes(t, neox, a); a.Key == b.Key || len(a.Terms) != 12 {
		t.Errorf("%d terms, with keys %x and %x", len(a.Terms), a.Key, b.Key)
	}
}

func FuzzPEFT(f *testing.F) {
	neox, dir := target("gpt-neox"), f.TempDir()
	compact := new(bytes.Buffer)
	must(0, json.Compact(compact, must(os.ReadFile(adapters+"llama-patterns/"+configFile))))
	for _, config := range []string{compact.String(), `{"peft_type": "LORA", "r": 2}`} {
		f.Add(config, must(os.ReadFile(adapters+"gpt-neox/"+weightsFile)))
	}
	f.Fuzz(func(t *testing.T, config string, weights []byte) {
		must(0, errors.Join(os.WriteFile(dir+"/"+configFile, []byte(config), 0o600), os.WriteFile(dir+"/"+weightsFile, weights, 0o600)))
		if adapter, err := neox.ReadPEFT(dir); err == nil {
			checkShapes(t, neox, adapter)
		}
	})
}

func FuzzUnpack(f *testing.F) {
	llama := target("llama")
	f.Add(int32(0), int32(1), int32(2), int32(7), uint16(700))
	f.Fuzz(func(t *testing.T, module, layer, rank, second int32, numbers uint16) {
		if adapter, err := llama.Unpack([]int32{module, layer, rank, second, 0, 1}, make([]float16.Float16, numbers)); err == nil {
			checkShapes(t, llama, adapter)
		}
	})
}

func TestATaskKeepsItsWeights(t *testing.T) {
	s, first, second := &Store{MaxBytes: 1 << 20}, must(target("llama").Random(1, 1)), must(target("llama").Random(1, 2))
	must(0, errors.Join(s.AddTask(7, first), s.AddTask(7, first)))
	wantError(t, s.AddTask(7, second), "task 7 has other weights")
	if s.FindTask(7) != first {
		t.Error("the task has changed")
	}
}
