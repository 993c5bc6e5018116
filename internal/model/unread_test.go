package model_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
	"github.com/aloft/aloft/internal/runtime/world"
)

// resaving says how a checkpoint is saved again.
type resaving struct {
	// from is replaced by to at the start of each name.
	from, to string
	// extra names vectors of two ones, and zeros of two zeros.
	extra, zeros []string
	// unstacked gives each expert its own matrices, as quantizers do.
	unstacked bool
}

// of returns a folder with the checkpoint at path.
func (r resaving) of(t *testing.T, path string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(path)))
	path = filepath.Join(dir, "model.safetensors")
	file := must(os.ReadFile(path))(t)
	start := 8 + binary.LittleEndian.Uint64(file)
	var stored map[string]any
	check(t, json.Unmarshal(file[8:start], &stored))
	delete(stored, "__metadata__")
	header, data := map[string]any{}, file[start:]
	for name, entry := range stored {
		if rest, ok := strings.CutPrefix(name, r.from); ok {
			name = r.to + rest
		}
		if header[name] = entry; r.unstacked {
			unstack(header, name)
		}
	}
	for value, names := range map[string][]string{"\x80\x3f\x80\x3f": r.extra, "\x00\x00\x00\x00": r.zeros} {
		for _, name := range names {
			header[name] = map[string]any{"dtype": "BF16", "shape": []int{2}, "data_offsets": []int{len(data), len(data) + len(value)}}
			data = append(data, value...)
		}
	}
	text := must(json.Marshal(header))(t)
	check(t, os.WriteFile(path, append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...), data...), 0o600))
	return dir
}

// unstack replaces a header's entry, if it is a stack of experts' matrices.
func unstack(header map[string]any, name string) {
	module, stack, _ := strings.Cut(name, ".experts.")
	matrices := map[string][]string{"gate_up_proj": {"gate_proj", "up_proj"}, "down_proj": {"down_proj"}}[stack]
	if matrices == nil {
		return
	}
	entry := header[name].(map[string]any)
	delete(header, name)
	number := func(key string, i int) int { return int(entry[key].([]any)[i].(float64)) }
	start, count := number("data_offsets", 0), number("shape", 0)*len(matrices)
	size := (number("data_offsets", 1) - start) / count
	for i := range count {
		header[fmt.Sprintf("%s.experts.%d.%s.weight", module, i/len(matrices), matrices[i%len(matrices)])] = map[string]any{
			"dtype": entry["dtype"], "shape": []int{number("shape", 1) / len(matrices), number("shape", 2)},
			"data_offsets": []int{start + i*size, start + (i+1)*size},
		}
	}
}

func wantLogitsOf(t *testing.T, name, dir string) {
	a := readAnswer(t, "testdata/"+name+".json")
	for position, logits := range score(t, optest.Reference(), record(t, dir, nil, model.Options{}), op.F32, a.Tokens) {
		for token, want := range a.logitsAt(position) {
			if got := logits[token]; !(math.Abs(float64(got-want)) <= 1e-4) {
				t.Fatalf("position %d, token %d: logit %v, transformers has %v", position, token, got, want)
			}
		}
	}
}

func TestOtherWaysToSaveAModelGiveItsLogits(t *testing.T) {
	for _, c := range []struct {
		name string
		resaving
	}{
		{"llama-tied", resaving{from: "model.embed_tokens", to: "lm_head"}},
		{"gemma3-vision", resaving{from: "language_model.model.embed_tokens", to: "language_model.lm_head"}},
		{"gemma3-vision", resaving{from: "language_model.model.", to: "model.language_model.model."}},
		// The published checkpoints have k and v for the layers that share KV.
		{"gemma4", resaving{extra: []string{
			"model.layers.3.self_attn.k_proj.weight", "model.layers.4.self_attn.v_proj.weight", "model.layers.5.self_attn.k_norm.weight",
		}}},
		{"gemma4", resaving{from: "model.", to: "model.language_model.", extra: []string{"model.vision_embedder.pos_embedding"}}},
		{"gemma4-moe", resaving{unstacked: true}},
		// The published checkpoints end with a layer for multi-token prediction.
		{"deepseek-v3", resaving{extra: []string{"model.layers.2.eh_proj.weight", "model.layers.2.shared_head.head.weight", "model.layers.2.mlp.gate.weight"}}},
		{"glm4-moe", resaving{extra: []string{"model.layers.2.enorm.weight", "model.layers.2.embed_tokens.weight"}}},
		{"nemotron-h", resaving{extra: []string{"mtp.layers.0.eh_proj.weight", "mtp.layers.1.mixer.experts.0.up_proj.weight"}}},
		{"qwen3.5-moe-vision", resaving{unstacked: true, extra: []string{"mtp.fc.weight", "mtp.layers.0.mlp.experts.gate_up_proj"}}},
		{"kimi-k2.5", resaving{from: "language_model.model.blocks.", to: "language_model.model.layers."}},
		{"gpt-neox", resaving{from: "embed_out", to: "lm_head"}},
		{"llama", resaving{to: "_orig_mod."}},
		{"llama", resaving{to: "module._orig_mod."}},
		{"llama", resaving{from: "model.layers.1.", to: "model.layers.1._checkpoint_wrapped_module._orig_mod."}},
		{"llama", resaving{
			extra: []string{"model.layers.0.self_attn.rotary_emb.inv_freq", "model.layers.1.self_attn.k_scale", "score.weight", "v_head.summary.bias"},
			zeros: []string{"model.layers.0.mlp.up_proj.bias"},
		}},
		{"gpt2", resaving{from: "transformer.", extra: []string{"h.0.attn.bias", "h.0.attn.masked_bias"}}},
	} {
		t.Run(c.name, func(t *testing.T) { wantLogitsOf(t, c.name, c.of(t, filepath.Join(modelsDir, c.name))) })
	}
	t.Run("torch.save", func(t *testing.T) {
		const dir = "../../testdata/saved/llama-tied"
		wantLogitsOf(t, "llama-tied", dir)
		if files := open(t, dir); !must(model.Tied(must(model.Parse(files.Config))(t), files))(t) {
			t.Error("two names for one storage are not tied")
		}
	})
}

func TestACheckpointOfAnotherModelIsRefusedOnEveryRank(t *testing.T) {
	const asLlama = `"model_type": "llama", "sliding_window": null, "architectures": `
	for _, c := range []struct {
		path, edit string
		extra      []string
		want       string
	}{
		{"models/qwen3", asLlama + `["BitnetForCausalLM"]`, nil, `"BitnetForCausalLM"|4 tensors unread|0.self_attn.k_norm.weight|0.self_attn.q_norm.weight`},
		{"models/qwen2", asLlama + `["LlamaForCausalLM"]`, nil, `6 tensors unread|v_proj.bias`},
		{"models/gemma", asLlama + `["GemmaForCausalLM"]`, nil, `"GemmaForCausalLM"|LlamaForCausalLM`}, // whose tensors are Llama's
		{"models/phi3", asLlama + `["Phi3ForCausalLM"]`, nil, `"Phi3ForCausalLM"|q_proj.weight is missing`},
		{"models/gemma3", `"num_hidden_layers": 2, "layer_types": null`, nil, `model.layers.2.`},
		{"models/deepseek-v3", `"num_nextn_predict_layers": 0`, []string{"model.layers.2.eh_proj.weight"}, `eh_proj`},
		{"models/deepseek-v3", ``, []string{"model.layers.3.eh_proj.weight"}, `eh_proj`},
		{"models/llama", ``, []string{"lm_head.bias"}, `lm_head.bias`},
		{"models/llama", ``, []string{"model.layers.1.mlp.down_proj.weight_scale"}, `weight_scale`},
		{"models/llama", ``, []string{"model.layers.1.mlp.down_proj.lora_A.weight"}, `lora_A`},
		{"quantized/modelopt-fp8", ``, []string{"model.layers.0.mlp.down_proj.pre_quant_scale"}, `pre_quant_scale`},
	} {
		files := open(t, resaving{extra: c.extra}.of(t, filepath.Join(modelsDir, "..", c.path)))
		var config map[string]any
		check(t, json.Unmarshal(files.Config, &config))
		check(t, json.Unmarshal([]byte("{"+c.edit+"}"), &config))
		parsed := must(model.Parse(must(json.Marshal(config))(t)))(t)
		layouts := []world.Layout{world.Single, {TP: 2, PP: 1, CP: 1}, {TP: 1, PP: 2, CP: 1}}
		for _, layout := range layouts {
			for index := 0; index < layout.Size() && parsed.CheckLayout(layout) == nil; index++ {
				_, err := model.Record(parsed, files, model.Options{Rank: world.Rank{Layout: layout, Index: index}})
				wantError(t, err, strings.Split(c.want, "|")...)
			}
		}
	}
}

func TestAModelThatSeesImagesIsTiedByItsOwnConfig(t *testing.T) {
	files := open(t, filepath.Join(modelsDir, "gemma3-vision"))
	var config struct {
		Text map[string]any `json:"text_config"`
	}
	check(t, json.Unmarshal(files.Config, &config))
	config.Text["tie_word_embeddings"] = false
	if !must(model.Tied(must(model.Parse(edited(t, "gemma3-vision", string(must(json.Marshal(config))(t)))))(t), files))(t) {
		t.Error("it is not tied")
	}
}

func TestOtherNamesOfAnArchitecture(t *testing.T) {
	for _, list := range []string{`null`, `[]`, `["LLaMAForCausalLM"]`, `["FSDPLlamaForCausalLM"]`, `["MistralForCausalLM"]`} {
		record(t, filepath.Join(modelsDir, "llama"), edited(t, "llama", `{"architectures": `+list+`}`), model.Options{})
	}
}

// An engine's weights were checked when it was built, perhaps by a release that allowed any architecture.
func TestRecordShapeTakesAnyArchitecture(t *testing.T) {
	config := must(model.Parse(edited(t, "llama", `{"architectures": ["YiForCausalLM"]}`)))(t)
	wantError(t, config.CheckArchitecture(), "YiForCausalLM")
	must(model.RecordShape(config, false, model.Options{}))(t)
}
