package engine

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/world"
)

// dense is a float32 matrix, or a vector if it has one row.
type dense [][]float32

func writeSafetensors(t *testing.T, path string, tensors map[string]dense) {
	stored := map[string]storedTensor{}
	for name, rows := range tensors {
		shape := []int{len(rows), len(rows[0])}
		if len(rows) == 1 {
			shape = shape[1:]
		}
		if !strings.HasSuffix(name, ".bias") {
			name += ".weight"
		}
		stored[name] = storedTensor{"F32", shape, slices.Concat(rows...)}
	}
	writeStored(t, path, stored)
}

// storedTensor is an entry of a safetensors file. numbers is a slice of its dtype.
type storedTensor struct {
	dtype   string
	shape   []int
	numbers any
}

func writeStored(t *testing.T, path string, tensors map[string]storedTensor) {
	header, data := map[string]any{}, []byte{}
	for name, tensor := range tensors {
		start := len(data)
		data, _ = binary.Append(data, binary.LittleEndian, tensor.numbers)
		header[name] = map[string]any{"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": []int{start, len(data)}}
	}
	text, _ := json.Marshal(header)
	writeFile(t, path, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data))
}

func writeFile(t *testing.T, path string, data []byte) {
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
}

const wideShape = `"num_hidden_layers": 9, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 8,
	"num_key_value_heads": 2, "vocab_size": 51, "max_position_embeddings": 256`

// wideLlama writes a random model with 8 heads, 2 KV heads and 9 layers, and returns its tensors too.
func wideLlama(t *testing.T) (string, map[string]dense) {
	random, tensors := rand.New(rand.NewPCG(1, 1)), map[string]dense{}
	draw := func(name string, rows, cols int) {
		for range rows {
			row := make([]float32, cols)
			for i := range row {
				if row[i] = float32(0.15 * random.NormFloat64()); rows == 1 {
					row[i]++
				}
			}
			tensors[name] = append(tensors[name], row)
		}
	}
	draw("model.embed_tokens", 51, 64)
	draw("model.norm", 1, 64)
	draw("lm_head", 51, 64)
	for layer := range 9 {
		names := []string{
			"input_layernorm", "post_attention_layernorm", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj",
			"self_attn.o_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj",
		}
		for i, shape := range [][2]int{{1, 64}, {1, 64}, {64, 64}, {16, 64}, {16, 64}, {64, 64}, {96, 64}, {96, 64}, {64, 96}} {
			draw(fmt.Sprintf("model.layers.%d.%s", layer, names[i]), shape[0], shape[1])
		}
	}
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "config.json"), []byte(`{"model_type": "llama", "rms_norm_eps": 1e-5, `+wideShape+`}`))
	writeSafetensors(t, filepath.Join(dir, "model.safetensors"), tensors)
	return dir, tensors
}

// answers is a model's output for a workload of chunked prefill, cached prefixes, sampling and beam search.
type answers struct {
	tokens   []int32
	logProbs []float32
}

func answersOf(t *testing.T, model string, o Options) answers {
	t.Helper()
	o.DType, o.MaxNumTokens, o.MaxSeqLen, o.KVCache.TokensPerBlock, o.KVCache.Tokens = "float32", 24, 64, 16, 1024
	e := open(t, model, o)
	defer e.Close()
	return answersFrom(t, e)
}

func answersFrom(t *testing.T, e *Engine) (a answers) {
	t.Helper()
	long := randomPrompt(1, 45)
	scored, beams, forked := exactly(4, randomPrompt(2, 30)), exactly(5, randomPrompt(3, 19)), seeded(1, 1, exactly(4, long[:35]))
	scored.PromptLogProbs, beams.Width, forked.N = true, 3, 2
	results := together(t, e, exactly(8, long), exactly(6, long[:1]), scored, beams)
	results = append(results, together(t, e, exactly(3, long[:40]), forked)...)
	if results[4].Stats.ReusedTokens == 0 {
		t.Error("no prefix was reused")
	}
	for _, result := range results {
		a.logProbs = append(a.logProbs, result.Prompt.LogProbs...)
		for _, output := range result.Outputs {
			a.tokens, a.logProbs = append(a.tokens, output.Tokens...), append(a.logProbs, output.LogProbs...)
		}
	}
	return a
}

func (a answers) mustBeNear(t *testing.T, what any, want answers, tolerance float64) {
	t.Helper()
	near := func(x, y float32) bool { return math.Abs(float64(x-y)) <= tolerance }
	if len(a.logProbs) == 0 || !slices.Equal(a.tokens, want.tokens) || !slices.EqualFunc(a.logProbs, want.logProbs, near) {
		t.Errorf("%v: got\n%v, want\n%v", what, a, want)
	}
}

// everyLayout compares each layout of up to 8 ranks that fits a model with one rank.
func everyLayout(t *testing.T, model string, fits func(world.Layout) bool) {
	want := answersOf(t, model, Options{})
	for i := range 8 * 8 * 8 {
		if layout := (world.Layout{TP: 1 + i%8, PP: 1 + i/8%8, CP: 1 + i/64}); layout.Size() > 1 && layout.Size() <= 8 && fits(layout) {
			answersOf(t, model, Options{Layout: layout}).mustBeNear(t, layout, want, 1e-3)
		}
	}
}

func TestEveryLayoutOfALlamaWithGQA(t *testing.T) {
	model, _ := wideLlama(t)
	everyLayout(t, model, func(l world.Layout) bool { return 8%(l.TP*l.CP) == 0 })
}

func TestEveryLayoutOfGPT2(t *testing.T) {
	if os.Getenv("ALOFT_TEST_LARGE_MODELS") == "" {
		t.Skip("set ALOFT_TEST_LARGE_MODELS to load gpt2 in every layout, which takes minutes")
	}
	everyLayout(t, "openai-community/gpt2", func(l world.Layout) bool { return 12%(l.TP*l.CP) == 0 })
}

func everyFamily(t *testing.T, check func(t *testing.T, model string)) {
	models, _ := filepath.Glob("../../../testdata/models/*")
	if len(models) == 0 {
		t.Fatal("no models")
	}
	for _, model := range models {
		t.Run(filepath.Base(model), func(t *testing.T) { check(t, model) })
	}
}

func TestEveryFamilyShards(t *testing.T) {
	everyFamily(t, func(t *testing.T, model string) {
		want, stages := answersOf(t, model, Options{}), min(configOf(t, model).Layers, 2)
		for _, layout := range []world.Layout{{TP: 2, PP: stages}, {CP: 2, PP: stages}} {
			if layout.CP > 1 && refusesContextParallelism(t, model) {
				continue
			}
			answersOf(t, model, Options{Layout: layout}).mustBeNear(t, layout, want, 1e-3)
		}
	})
}

func configOf(t *testing.T, folder string) *model.Config {
	config, err := model.Parse(readFile(t, folder, "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

// refusesContextParallelism reports whether the model has layers whose tokens cannot be split.
func refusesContextParallelism(t *testing.T, folder string) bool {
	err := configOf(t, folder).CheckLayout(world.Layout{TP: 1, PP: 1, CP: 2})
	return err != nil && strings.Contains(err.Error(), "cannot be split")
}

// useReference replaces the CPU back end with the reference one, which also checks every step's rules.
func useReference(t *testing.T) {
	replaceBackend(t, resolve.CPU, func(Options, int) (op.Backend, error) { return optest.Reference(), nil })
}

// replaceBackend changes how a kind of device is opened, until the test ends.
func replaceBackend(t *testing.T, kind string, open func(Options, int) (op.Backend, error)) {
	usual := openers[kind]
	t.Cleanup(func() { openers[kind] = usual })
	openers[kind] = open
}

func TestTheReferenceShardsAlike(t *testing.T) {
	want := answersOf(t, llama, Options{})
	useReference(t)
	answersOf(t, llama, Options{Layout: world.Layout{TP: 2, PP: 2, CP: 2}}).mustBeNear(t, "reference", want, 1e-3)
}

func TestImpossibleRanksAreRefused(t *testing.T) {
	for want, o := range map[string]Options{
		"4 attention heads do not divide among --tp-size 3": {Layout: world.Layout{TP: 3}},
		"--tp-size 2 x --cp-size 4":                         {Layout: world.Layout{TP: 2, CP: 4}},
		"2 layers are too few for --pp-size 3":              {Layout: world.Layout{PP: 3}},
		"--cp-size is -1":                                   {Layout: world.Layout{CP: -1}},
		"their product at most 1024":                        {Layout: world.Layout{TP: 1024, PP: 2}},
		"GPU 1 twice":                                       {DeviceIDs: []int{1, 0, 1}},
		"GPU -1":                                            {DeviceIDs: []int{-1}},
		"--gpus-per-node is 1":                              {DeviceIDs: []int{0, 1}, GPUsPerNode: 1},
		"--device is cpu":                                   {DeviceIDs: []int{0}, Device: "cpu"},
		"--device-ids":                                      {DeviceIDs: []int{4096}},
	} {
		_, err := Open(t.Context(), llama, o)
		wantError(t, err, want)
	}
}
