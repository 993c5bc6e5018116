package model_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// listing shows each op with the values that it writes and reads. Scored rows are marked with a *.
func listing(p *op.Model) string {
	var seen []*op.Value
	names := func(values []*op.Value) (names string) {
		for _, v := range values {
			if !slices.Contains(seen, v) {
				seen = append(seen, v)
			}
			names += fmt.Sprintf(" %d%s", slices.Index(seen, v), strings.Repeat("*", int(v.Rows)))
		}
		return names
	}
	var text strings.Builder
	for _, o := range p.Main {
		kind := strings.TrimPrefix(fmt.Sprintf("%T", o), "*op.")
		if collective, ok := o.(*op.Collective); ok {
			kind = collective.Kind.String()
		}
		fmt.Fprintf(&text, "\n%s%s ->%s", kind, names(op.Reads(o)), names(op.Writes(o)))
	}
	return text.String()
}

func wantListing(t *testing.T, name string, rank world.Rank, want string) {
	t.Helper()
	if got := listing(record(t, filepath.Join(modelsDir, name), nil, model.Options{Rank: rank})); got != want {
		t.Errorf("%s, %+v:%s", name, rank, got)
	}
}

// The last three of the six layers share KV. In a later pipeline stage, the first of each type writes its own copy.
func TestLayersThatShareKVRunOnScoredRows(t *testing.T) {
	for rank, want := range map[world.Rank]string{
		{Layout: world.Single}:                                "wwwsss",
		{Layout: world.Layout{TP: 2, PP: 2, CP: 1}, Index: 2}: "wws",
		{Layout: world.Layout{TP: 1, PP: 1, CP: 2}}:           "wwwrrr",
	} {
		var got []byte
		for _, a := range opsOf[*op.Attention](record(t, filepath.Join(modelsDir, "gemma4"), nil, model.Options{Rank: rank})) {
			switch {
			case a.WritesKV():
				got = append(got, 'w')
			case a.Q.Rows == op.ScoredTokens:
				got = append(got, 's')
			default:
				got = append(got, 'r')
			}
		}
		if string(got) != want {
			t.Errorf("%+v: the layers write, read, or read for scored rows: %s, want %s", rank, got, want)
		}
	}
}

func TestTheLastLayerRunsOnScoredRows(t *testing.T) {
	wantListing(t, "llama", world.Rank{}, `
Embed -> 0
Norm 0 -> 1
Linear 1 -> 2
Attention 2 -> 3
Linear 3 -> 4
Add 0 4 -> 5
Norm 5 -> 6
Linear 6 -> 7
Linear 7 -> 8
Add 5 8 -> 9
Norm 9 -> 10
Linear 10 -> 11
Attention 11 -> 12
Pick 12 -> 13*
Pick 9 -> 14*
Linear 13* -> 15*
Add 14* 15* -> 16*
Norm 16* -> 17*
Linear 17* -> 18*
Linear 18* -> 19*
Add 16* 19* -> 20*
Norm 20* -> 21*
Output 21* ->`)
}

func TestRoutedAndSharedExpertsShareAnAllReduce(t *testing.T) {
	wantListing(t, "qwen2-moe", world.Rank{Layout: world.Layout{TP: 2, PP: 2, CP: 1}}, `
Embed -> 0
Norm 0 -> 1
Linear 1 -> 2
Attention 2 -> 3
Linear 3 -> 4
all-reduce 4 -> 5
Add 0 5 -> 6
Norm 6 -> 7
Linear 7 -> 8
Linear 8 -> 9
Linear 7 -> 10
Mul 9 10 -> 11
Linear 7 -> 12
Route 12 -> 13 14
Experts 7 13 14 -> 15
Add 11 15 -> 16
all-reduce 16 -> 17
Add 6 17 -> 18
send 18 ->`)
}

func opsOf[T op.Op](p *op.Model) (ops []T) {
	for _, o := range p.Main {
		if o, ok := o.(T); ok {
			ops = append(ops, o)
		}
	}
	return ops
}

func TestAStoredOutputIsTiedOnlyIfEveryRowIsTheEmbeddings(t *testing.T) {
	source := filepath.Join(modelsDir, "llama")
	config := strings.Replace(string(open(t, source).Config), `"tie_word_embeddings": false`, `"tie_word_embeddings": true`, 1)
	file := must(os.ReadFile(filepath.Join(source, "model.safetensors")))(t)
	stored := func(name string) []byte {
		tensor := must(open(t, source).Tensor(name, 320, 32))(t)
		rows := make([]byte, tensor.Rows*tensor.RowBytes())
		check(t, tensor.Source.ReadRows(rows, 0))
		before, _, _ := bytes.Cut(file, rows)
		return file[len(before):][:len(rows)]
	}
	output, tokens := stored("lm_head.weight"), stored("model.embed_tokens.weight")
	for _, changed := range []int{-1, 0, len(output) - 1} {
		if copy(output, tokens); changed >= 0 {
			output[changed] ^= 1
		}
		dir := t.TempDir()
		check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
		check(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), file, 0o600))
		p := record(t, dir, nil, model.Options{})
		if tied := opsOf[*op.Embed](p)[0].Table == opsOf[*op.Output](p)[0].Weight; tied != (changed < 0) {
			t.Errorf("with byte %d changed, tied is %v", changed, tied)
		}
	}
}

func TestQuantizationAndTying(t *testing.T) {
	options := model.Options{
		Layers: op.Quantization{Format: op.FormatInt4, GroupSize: 32}, Output: op.Quantization{Format: op.FormatFP8},
	}
	for name, tied := range map[string]bool{"llama": false, "llama-tied": true, "gpt2": true} {
		p := record(t, filepath.Join(modelsDir, name), nil, options)
		tokens, output := opsOf[*op.Embed](p)[0].Table, opsOf[*op.Output](p)[0].Weight
		if (tokens == output) != tied || output.Quantization != options.Output {
			t.Errorf("%s: tied is %v, and the output is %+v", name, tokens == output, output.Quantization)
		}
		if !tied && tokens.Quantization != (op.Quantization{}) {
			t.Errorf("%s: the embedding is quantized", name)
		}
		for _, linear := range opsOf[*op.Linear](p) {
			if linear.Weight.Quantization != options.Layers {
				t.Errorf("%s: %s is %+v", name, linear.Weight.Parts[0].Matrix.Name, linear.Weight.Quantization)
			}
		}
	}
}

func TestExpertsAreQuantizedAndRoutersAreNot(t *testing.T) {
	options := model.Options{Layers: op.Quantization{Format: op.FormatInt4, GroupSize: 32}}
	for _, name := range []string{"mixtral", "mixtral-stacked", "granite-moe/config.json", "gpt-oss"} {
		p := record(t, filepath.Join(modelsDir, name), nil, options)
		moe := opsOf[*op.Experts](p)[0]
		if router := p.Main[slices.Index(p.Main, op.Op(moe))-2].(*op.Linear); router.Out != opsOf[*op.Route](p)[0].Scores || router.Weight.Quantization != (op.Quantization{}) {
			t.Errorf("%s: the router is %+v", name, router.Weight)
		}
		if slices.ContainsFunc(moe.Operands().Weights, func(w *op.Weight) bool { return w.Quantization != options.Layers }) {
			t.Errorf("%s: an expert is not quantized", name)
		}
	}
}

func TestLayersShareRopesAndGroups(t *testing.T) {
	p := record(t, filepath.Join(modelsDir, "gemma3"), nil, model.Options{})
	want := []op.StateGroup{{Layers: 2, KVHeads: 1, HeadDim: 16, Window: 8}, {Layers: 1, KVHeads: 1, HeadDim: 16}}
	if !slices.Equal(p.Groups, want) {
		t.Errorf("groups %+v, want %+v", p.Groups, want)
	}
	if a := opsOf[*op.Attention](p); a[0].Rope != a[2].Rope || a[0].Rope == a[1].Rope {
		t.Error("the sliding layers must share a RoPE, and the full layer have its own")
	}

	p = record(t, filepath.Join(modelsDir, "gemma2"), edited(t, "gemma2", `{"sliding_window": 64}`), model.Options{})
	if want := []op.StateGroup{{Layers: 2, KVHeads: 1, HeadDim: 16}}; !slices.Equal(p.Groups, want) {
		t.Errorf("with a window as long as the context: groups %+v, want %+v", p.Groups, want)
	}
}

func TestBareConfigGetsRandomTensors(t *testing.T) {
	for _, name := range []string{"llama", "gpt2", "gemma3", "gpt-neox"} {
		p := record(t, filepath.Join(modelsDir, name, "config.json"), nil, model.Options{})
		seeds := map[uint64]bool{}
		for _, linear := range opsOf[*op.Linear](p) {
			for _, part := range linear.Weight.Parts {
				m := part.Matrix
				if m.Source != nil || m.Random.Mean != 0 || m.Random.Deviation != 0.02 || seeds[m.Random.Seed] {
					t.Errorf("%s: matrix %+v", name, m)
				}
				seeds[m.Random.Seed] = true
			}
		}
		for _, norm := range opsOf[*op.Norm](p) {
			if g := norm.Gain; g.Source != nil || g.Random.Mean != 1 || g.Random.Deviation != 0 {
				t.Errorf("%s: gain %+v", name, g)
			}
		}
	}
}

func TestRecordNamesTheTensorThatDisagrees(t *testing.T) {
	for _, c := range []struct{ name, edit, want string }{
		{"llama", `{"num_hidden_layers": 3}`, "model.layers.2.input_layernorm.weight is missing"},
		{"llama", `{"attention_bias": true}`, "model.layers.0.self_attn.q_proj.bias is missing"},
		{"llama-tied", `{"tie_word_embeddings": false}`, "lm_head.weight is missing"},
		{"llama", `{"intermediate_size": 72}`, "gate_proj.weight has shape [64 32], but config.json implies [72 32]"},
		{"qwen3-moe", `{"mlp_only_layers": []}`, "model.layers.1.mlp.gate.weight is missing"},
		{"granite-moe", `{"intermediate_size": 8}`, "input_linear.weight has shape [8 32 32], but config.json implies [8 16 32]"},
		{"gpt2", `{"n_inner": 64}`, "c_fc.weight has shape [32 128], but config.json implies [32 64]"},
	} {
		config := must(model.Parse(edited(t, c.name, c.edit)))(t)
		_, err := model.Record(config, open(t, filepath.Join(modelsDir, c.name)), model.Options{})
		wantError(t, err, c.name, c.want)
	}
}
