package model_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

const quantizedDir = "../../testdata/quantized"

// forms lists how the first layer's matrices, one expert's among them, and the output matrix are held.
func forms(p *op.Model) string {
	var weights []*op.Weight
	for _, o := range p.Main {
		switch o := o.(type) {
		case *op.Linear:
			if strings.HasPrefix(o.Weight.Parts[0].Matrix.Name, "layers.0.") {
				weights = append(weights, o.Weight)
			}
		case *op.Experts:
			weights = append(weights, o.MLPs[0].Up, o.MLPs[0].Down)
		case *op.Output:
			weights = append(weights, o.Weight)
		}
	}
	var words []string
	for _, w := range weights {
		word := strings.TrimSuffix(fmt.Sprint(w.Quantization.Format, "/", w.Quantization.GroupSize), "/0")
		if w.Order() != nil {
			word += fmt.Sprint("@", len(w.Order()))
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

// The config alone must give the same forms as the files, or a plan would be wrong.
func TestCodesStayCodes(t *testing.T) {
	for _, c := range []struct {
		name string
		tp   int
		want string
	}{
		{"awq", 1, "int4/64 int4/64 int4/64 int4/64 none"},
		{"awq", 2, "int4/64 int4/32 int4/64 int4/32 none"},
		{"awq", 4, "int4/64 int4/32@32 int4/64 int4/32@64 none"},
		{"awq-in-part", 1, "none int4/32 int4/32 none none"},
		{"gptq-act-order", 1, "int4/64@64 int4/64@64 int4/64@64 int4/64@192 none"},
		{"gptq-act-order", 2, "int4/64@64 int4/32@32 int4/64@64 int4/32@160 none"},
		{"gptq-8-bit-gpt2", 1, "int8/128 int8/128 int8/128 int8/128 none"},
		{"gptq-output-neox", 1, "int4/32 int4/32 int4/32 int4/32 int4/32"},
		{"compressed-w4a16", 1, "int4/128 int4/128 int4/128 int4/128 none"},
		{"compressed-mixed", 1, "int4/32 none int4/32 int8/128 none"},
		{"compressed-act-order", 1, "int4/32@64 int4/32@64 int4/32@64 int4/32@64 none"},
		{"compressed-w8a8", 2, "int8/128 int8/32 int8/128 int8/32 none"},
		{"compressed-fp8", 2, "fp8 fp8 fp8 fp8 none"},
		{"compressed-fp8-blocks", 1, "fp8-groups/32 fp8-groups/32 fp8-groups/32 fp8-groups/32 none"},
		{"fp8-blocks-experts", 1, "fp8-blocks/32 fp8-blocks/32 none fp8-blocks/32 fp8-blocks/32 none"},
		{"mxfp4", 1, "none none none mxfp4/32 mxfp4/32 mxfp4/32 mxfp4/32 none"},
		{"mxfp4", 2, "none none none mxfp4/32 mxfp4/32 mxfp4/32 mxfp4/32 none"},
		{"mxfp4", 4, "none none none mxfp4/32 mxfp4/32@32 mxfp4/32 mxfp4/32@32 none"},
		{"compressed-nvfp4", 1, "nvfp4/16 fp8-groups/128 nvfp4/16 nvfp4/16 none"},
		{"compressed-nvfp4", 2, "nvfp4/16 fp8-groups/32 nvfp4/16 nvfp4/16@48 none"},
		{"modelopt-nvfp4", 2, "nvfp4/16 nvfp4/16 none nvfp4/16 nvfp4/16 none"},
		{"modelopt-fp8-nvfp4-qwen3.5", 2, "fp8 none fp8 nvfp4/16 nvfp4/16 none none" + strings.Repeat(" nvfp4/16", 5)},
		{"fp8-blocks-qwen3.5", 1, strings.ReplaceAll("B none B B B none none B B B B none", "B", "fp8-blocks/32")},
		{"modelopt-fp8", 1, "fp8 fp8 fp8 fp8 none"},
		{"modelopt-fp8-channels", 1, "fp8 fp8 fp8 fp8 none"},
		{"modelopt-fp8-blocks", 1, "fp8-groups/32 fp8-groups/32 fp8-groups/32 fp8-groups/32 none"},
	} {
		rank := world.Rank{Layout: world.Layout{TP: c.tp, PP: 1, CP: 1}}
		for _, path := range []string{c.name, c.name + "/config.json"} {
			if got := forms(record(t, filepath.Join(quantizedDir, path), nil, model.Options{Rank: rank})); got != c.want {
				t.Errorf("%s in %d: got %s, want %s", path, c.tp, got, c.want)
			}
		}
	}
}

func numbersOf(t *testing.T, w *op.Weight) (rows [][]byte) {
	for _, part := range w.Decoded(op.F32).Parts {
		for row := range part.Matrix.Rows {
			rows = append(rows, make([]byte, part.Matrix.RowBytes()))
			check(t, part.Matrix.Source.ReadRows(rows[len(rows)-1], row))
		}
	}
	return rows
}

func TestRowParallelShardsChangeNoWeight(t *testing.T) {
	for _, path := range must(filepath.Glob(quantizedDir + "/*"))(t) {
		projection := func(tp, index int) [][]byte {
			p := record(t, path, nil, model.Options{Rank: world.Rank{Layout: world.Layout{TP: tp, PP: 1, CP: 1}, Index: index}})
			linears := opsOf[*op.Linear](p)
			isOut := func(o *op.Linear) bool { return strings.HasSuffix(o.Weight.Parts[0].Matrix.Name, "out.0") }
			return numbersOf(t, linears[slices.IndexFunc(linears, isOut)].Weight)
		}
		whole := projection(1, 0)
		for _, tp := range []int{2, 4} {
			joined := make([][]byte, len(whole))
			for index := range tp {
				for i, row := range projection(tp, index) {
					joined[i] = append(joined[i], row...)
				}
			}
			if !slices.EqualFunc(joined, whole, bytes.Equal) {
				t.Errorf("%s: the shares of %d ranks are not the whole", path, tp)
			}
		}
	}
}

// A shard that cuts a group has an order of its inputs, and a GPU dequantizes experts that have one.
func TestShardsOfExpertsCutNoGroup(t *testing.T) {
	const ranks = 8
	for _, c := range []struct {
		name, edit string
		widths     [2]int // of the first rank and of the last
	}{
		// The widths are those of Nemotron 3 Nano, Gemma 4 26B-A4B and DeepSeek-V2-Lite.
		{"nemotron-h", `"moe_intermediate_size": 1856, "num_attention_heads": 8, "head_dim": 32, "intermediate_size": 256,
			"quantization_config": {"quant_algo": "NVFP4"}`, [2]int{240, 224}},
		{"gemma4-moe", `"moe_intermediate_size": 704, "num_attention_heads": 8,
			"quantization_config": {"quant_method": "gptq", "group_size": 32}`, [2]int{96, 64}},
		{"deepseek-v2", `"moe_intermediate_size": 1408, "num_attention_heads": 8, "num_key_value_heads": 8,
			"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}`, [2]int{192, 160}},
	} {
		for i, index := range []int{0, ranks - 1} {
			rank := world.Rank{Layout: world.Layout{TP: ranks, PP: 1, CP: 1}, Index: index}
			p := record(t, filepath.Join(modelsDir, c.name, "config.json"), edited(t, c.name, "{"+c.edit+"}"), model.Options{Rank: rank})
			if down := opsOf[*op.Experts](p)[0].MLPs[0].Down; down.Cols() != c.widths[i] || down.Order() != nil {
				t.Errorf("%s: rank %d has %d channels, in an order of %d", c.name, index, down.Cols(), len(down.Order()))
			}
		}
	}
}

func quantizedAs(t testing.TB, name, config string) []byte {
	return edited(t, name, `{"quantization_config": `+config+`}`)
}

// compressed is a config of compressed-tensors with one group.
func compressed(format, group string) string {
	return fmt.Sprintf(`{"quant_method": "compressed-tensors", "format": %q, "config_groups": {"g": {"targets": ["Linear"], %s}}}`, format, group)
}

// The libraries that wrote these spellings are older or newer than those of the test files.
func TestOtherSpellingsOfQuantization(t *testing.T) {
	random := open(t, filepath.Join(modelsDir, "llama", "config.json"))
	for config, want := range map[string]string{
		`{"quant_method": "AWQ", "version": "GEMM", "zero_point": true, "group_size": 256}`:           "int4/128 int4/128 int4/128 int4/128 none",
		`{"quant_method": "gptq", "group_size": 96, "desc_act": true, "static_groups": true}`:         "int4/32 int4/32 int4/32 int4/32 none",
		`{"quant_method": "gptq", "bits": 8, "group_size": -1, "desc_act": true}`:                     "int8/128 int8/128 int8/128 int8/128 none",
		`{"quant_method": "gptq", "modules_in_block_to_quantize": [["mlp.down_proj"]]}`:               "none none none int4/128 none",
		`{"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["mlp.down_proj"]}`: "fp8 fp8 fp8 none none",
		`{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"model.layers.0": {"quant_algo": "nvfp4"},
			"model.layers.0.mlp": {"quant_algo": "FP8"}, "model.layers.0.mlp.down": {"quant_algo": "nvfp4"}}}`: "nvfp4/16 nvfp4/16 fp8 fp8 none",
		`{"quant_algo": "FP8", "ignore": ["*.mlp*", "lm_head"]}`:                                                         "fp8 fp8 none none none",
		`{"quant_method": "gptq", "dynamic": {"+:.*down": {"bits": 8}, ".*mlp": {"group_size": 32}, "-:.*o_proj": {}}}`:  "int4/128 none int4/32 int8/128 none",
		compressed("float-quantized", `"weights": {"type": "float"}`):                                                    "fp8-groups/128 fp8-groups/128 fp8-groups/128 fp8-groups/128 fp8-groups/128",
		compressed("pack-quantized", `"weights": {"num_bits": 4, "group_size": 64}, "targets": ["re:(?!.*attn).*proj"]`): "none none int4/64 int4/64 none",
	} {
		c := must(model.Parse(quantizedAs(t, "llama", config)))(t)
		if got := forms(must(model.Record(c, random, model.Options{}))(t)); got != want {
			t.Errorf("%s: got %s, want %s", config, got, want)
		}
	}
}

func TestUnsupportedQuantizationIsRefusedFromTheConfig(t *testing.T) {
	for config, want := range map[string]string{
		`{"quant_method": "bitsandbytes"}`: `"bitsandbytes"|awq, compressed-tensors, fp8, gptq, modelopt`,
		`{"quant_method": "awq", "version": "gemv", "bits": 3, "zero_point": false, "group_size": 16}`:                          `version "gemv"|bits 3|zero_point false|groups of 16`,
		`{"quant_method": "gptq", "bits": 2, "is_marlin_format": true, "rotation": "hadamard"}`:                                 `bits is 2|is_marlin_format|rotation`,
		`{"quant_method": "gptq", "checkpoint_format": "marlin", "pack_dtype": "int16"}`:                                        `"marlin"|"int16"`,
		`{"quant_method": "gptq", "dynamic": {"(": {"adapter": {"rank": 8}}}}`:                                                  `not valid|adapter`,
		`{"quant_method": "fp8", "fmt": "e5m2", "weight_block_size": [128], "scale_fmt": "ue4m3"}`:                              `e5m2|weight_block_size|ue4m3`,
		`{"quant_method": "fp8", "modules_to_convert": ["embed_tokens"]}`:                                                       `modules_to_convert`,
		`{"quant_method": "modelopt", "quant_algo": "W4A16_AWQ", "pre_quant_scale": true}`:                                      `W4A16_AWQ|pre_quant_scale`,
		`{"quant_method": "modelopt", "config_groups": {"g": {"weights": {"num_bits": 4}}}}`:                                    `config_groups`,
		`{"quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse-24-bitmask"}}`:                            `sparse-24-bitmask`,
		`{"quant_method": "compressed-tensors", "transform_config": {"config_groups": {"R1": {}}}}`:                             `transform_config`,
		compressed("mxfp4-pack-quantized", `"weights": {"type": "float", "num_bits": 4, "strategy": "tensor_group"}`):           `mxfp4-pack-quantized|num_bits 4|tensor_group`,
		compressed("nvfp4-pack-quantized", `"weights": {"type": "int", "group_size": 32, "symmetric": false}`):                  `type "int"|group_size 32|symmetric false`,
		`{"quant_algo": "NVFP4", "group_size": 32}`:                                                                             `group_size 32`,
		`{"quant_algo": "MIXED_PRECISION"}`:                                                                                     `quantized_layers is missing`,
		`{"quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "MXFP8"}, "b": {"pre_quant_scale": true}}}`: `a.quant_algo "MXFP8"|b.quant_algo is missing|pre_quant_scale`,
		compressed("dense", `"weights": {"dynamic": true}, "output_activations": {"num_bits": 8}`):                              `"dense"|dynamic|output_activations`,
		compressed("int-quantized", `"weights": {"num_bits": 4}, "targets": ["Embedding"]`):                                     `num_bits 4|embedding`,
	} {
		_, err := model.Parse(quantizedAs(t, "llama", config))
		wantError(t, err, strings.Split(want, "|")...)
	}
	_, err := model.Parse(quantizedAs(t, "starcoder2", `{"quant_method": "awq"}`))
	wantError(t, err, "AWQ", "activation")
}

func TestAnUnknownFamilyIsNotBlamedOnItsQuantization(t *testing.T) {
	_, want := model.Parse([]byte(`{"model_type": "rwkv"}`))
	for _, config := range []string{`{"quant_method": "awq"}`, compressed("pack-quantized", `"weights": {"num_bits": 4}`)} {
		if _, err := model.Parse([]byte(`{"model_type": "rwkv", "quantization_config": ` + config + `}`)); fmt.Sprint(err) != want.Error() {
			t.Errorf("%s: %v", config, err)
		}
	}
}

func TestFilesThatContradictTheirQuantization(t *testing.T) {
	for _, c := range []struct{ name, from, to, want string }{
		{"gptq-act-order", `"desc_act": true`, `"desc_act": false`, "down_proj.g_idx does not put the inputs in groups of 64"},
		{"gptq-act-order", `"bits": 4`, `"bits": 8`, "q_proj.qzeros has shape"},
		{"awq", `"group_size": 64`, `"group_size": 32`, "q_proj.scales has shape [1 64]"},
		{"compressed-w8a8", `"type": "int"`, `"type": "float"`, `q_proj.weight is "I8"`},
		{"compressed-w8a8", `"quantization_config"`, `"unheard_of"`, `q_proj.weight is "I8"|quantization_config`},
		{"modelopt-nvfp4", `"quant_algo": "NVFP4"`, `"quant_algo": "FP8"`, "q_proj.weight_scale has shape"},
		{"modelopt-fp8", `"FP8"`, `"NVFP4"`, "q_proj.weight has shape"},
		{"compressed-nvfp4", `"intermediate_size": 80`, `"intermediate_size": 72`, "gate_proj.weight_packed has shape"},
		{"compressed-w4a16", `"symmetric": true`, `"symmetric": false`, "weight_zero_point is missing"},
	} {
		files := open(t, filepath.Join(quantizedDir, c.name))
		config, err := model.Parse(bytes.ReplaceAll(files.Config, []byte(c.from), []byte(c.to)))
		if err == nil {
			_, err = model.Record(config, files, model.Options{})
		}
		wantError(t, err, strings.Split(c.want, "|")...)
	}
}

func quantizedConfigs(t testing.TB) (configs [][]byte) {
	for _, path := range must(filepath.Glob(quantizedDir + "/*/config.json"))(t) {
		configs = append(configs, open(t, path).Config)
	}
	return configs
}

// eachChange calls visit with every text in which one value, at any depth, is replaced.
func eachChange(t *testing.T, text json.RawMessage, visit func(json.RawMessage)) {
	var object map[string]json.RawMessage
	if json.Unmarshal(text, &object) == nil {
		for key := range object {
			eachChange(t, object[key], func(value json.RawMessage) {
				changed := maps.Clone(object)
				changed[key] = value
				visit(must(json.Marshal(changed))(t))
			})
		}
	}
	for _, value := range []string{"null", "0", "-1", "96", "1e30", "true", `"\n"`, "[]", "[0]", `["("]`, "{}"} {
		visit(json.RawMessage(value))
	}
}

func TestQuantizationSurvivesAnyValue(t *testing.T) {
	for _, text := range quantizedConfigs(t) {
		var config map[string]json.RawMessage
		check(t, json.Unmarshal(text, &config))
		eachChange(t, config["quantization_config"], func(changed json.RawMessage) {
			config["quantization_config"] = changed
			checkParse(t, must(json.Marshal(config))(t), &checkpoint.Checkpoint{})
		})
	}
}

func TestTheFileOfModelOptAsPeopleSaveIt(t *testing.T) {
	const name = "hf_quant_config.json"
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(filepath.Join(quantizedDir, "modelopt-fp8"))))
	text := string(must(os.ReadFile(filepath.Join(dir, name)))(t))
	write := func(text string) { check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }

	write("\ufeff\r\n" + strings.NewReplacer("\n", "\r\n", "FP8", "fp8").Replace(text))
	if got := forms(record(t, dir, nil, model.Options{})); got != "fp8 fp8 fp8 fp8 none" {
		t.Errorf("got %s", got)
	}
	for text, want := range map[string]string{text[:len(text)/2]: "not valid JSON", "{}": "quantization is missing"} {
		write(text)
		_, err := checkpoint.Open(dir)
		wantError(t, err, name, want)
	}
}
