package plan

import (
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
)

const llama8B = "../../../bench/shapes/llama-3.1-8b.json"

var short = Load{InputLen: 128, OutputLen: 128}

func named(t *testing.T, name string, count, perNode int) *Machine {
	t.Helper()
	m, err := Named(name, count, perNode)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func answer(t *testing.T, q Question) *Report {
	t.Helper()
	r, err := q.Answer(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func llama70B(t *testing.T) string {
	return save(t, "70b.json", `{"model_type": "llama", "torch_dtype": "bfloat16", "num_hidden_layers": 80, "hidden_size": 8192,
		"intermediate_size": 28672, "num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 8192}`)
}

// The figures are aloft bench's on an H100 80GB HBM3, in the cases that the efficiencies were fitted to.
func TestAgreesWithTheH100(t *testing.T) {
	const memory, speed = 0.005, 0.08
	kvTokens := func(f Fit) float64 { return float64(f.KVTokens) }
	firstToken := func(f Fit) float64 { return f.Predicted.FirstTokenMS }
	token := func(f Fit) float64 { return f.Predicted.TokenMS }
	step := func(f Fit) float64 { return f.Predicted.StepMS }
	bf16, fp8 := Precision{"none", "auto"}, Precision{"fp8", "fp8"}
	for _, c := range []struct {
		Precision
		load                Load
		figure              func(Fit) float64
		measured, tolerance float64
	}{
		{bf16, short, kvTokens, 477_440, memory},
		{bf16, short, func(f Fit) float64 { return float64(f.DeviceBytes) }, 80.9e9, memory},
		{bf16, short, token, 4.83, speed},
		{bf16, Load{768, 512, 64}, step, 8.20, speed},
		{bf16, Load{768, 512, 256}, step, 17.92, speed},
		{bf16, short, firstToken, 6.16, speed},
		{bf16, Load{2048, 1, 0}, firstToken, 42.8, speed},
		{bf16, short, Fit.throughput, 18_922, speed},
		{fp8, short, kvTokens, 1_053_696, memory},
		{fp8, short, token, 2.82, speed},
		{fp8, short, Fit.throughput, 33_154, speed},
		{fp8, Load{2048, 128, 0}, Fit.throughput, 3_858, speed},
		{Precision{"int8", "auto"}, short, token, 3.10, speed},
		{Precision{"int4", "auto"}, short, token, 2.06, speed},
	} {
		options := resolve.Options{Quantization: c.Quantization, KVCacheDType: c.KVCacheDType}
		got := c.figure(answer(t, Question{Model: llama8B, Machine: named(t, "h100", 1, 0), Load: c.load, Options: options}).Best)
		if !(math.Abs(got/c.measured-1) <= c.tolerance) {
			t.Errorf("%v, %+v: predicted %v, and measured %v", c.Precision, c.load, got, c.measured)
		}
	}
}

func TestBestIsTheMostExactThatFits(t *testing.T) {
	model := llama70B(t) // 141 GB in 16 bits
	for gpuName, c := range map[string]struct{ flags, refusal string }{
		"b200": {"", ""},
		"h200": {"", ""},
		"h100": {" --quantization fp8 --kv-cache-dtype fp8", "Not in 16-bit, as the model is too large: 1x1x1"},
		"a100": {" --quantization int8", "Not in fp8 + fp8 KV, as an fp8 KV cache needs sm_89"},
		"l40s": {" --quantization int4", "Not in int8, as the model is too large: 1x1x1"},
	} {
		r := answer(t, Question{Model: model, Machine: named(t, gpuName, 1, 0), Load: short, Options: resolve.Options{MaxBatchSize: 64, MaxNumTokens: 2048}})
		if r.Best.Command != "aloft serve "+model+c.flags || !strings.Contains(r.String(), c.refusal) || (c.refusal == "") != (len(r.Misfits) == 0) {
			t.Errorf("%s: want %+v, got\n%v", gpuName, c, r)
		}
	}
	_, err := Question{Model: model, Machine: named(t, "l4", 1, 0), Load: short}.Answer(t.Context())
	if want := "nothing fits on 1 x l4; with int4 and TP 1 x PP 1 x CP 1, the model is too large"; !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestLayouts(t *testing.T) {
	files, err := source.FindConfig(t.Context(), llama8B, "")
	if err != nil {
		t.Fatal(err)
	}
	shape, err := model.Parse(files.About().Config)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		gpus  int
		asked world.Layout
		want  string
	}{
		{2, world.Layout{}, "1x1x1 1x1x2 1x2x1 2x1x1"},
		{3, world.Layout{}, "1x1x1 1x1x2 1x2x1 2x1x1 1x3x1"}, // 32 heads do not divide by 3
		{6, world.Layout{TP: 2, CP: 1}, "2x1x1 2x2x1 2x3x1"},
		{8, world.Layout{PP: 3}, "1x3x1"},
	} {
		layouts, err := Question{Machine: named(t, "h100", c.gpus, 0), Options: resolve.Options{Layout: c.asked}}.layouts(shape)
		var got []string
		for _, l := range layouts {
			got = append(got, Setup{Layout: l}.shortLayout())
		}
		if err != nil || strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %v and %v", c, got, err)
		}
	}
}

func TestEachParallelismDividesItsOwn(t *testing.T) {
	fits := map[string]Fit{}
	q := Question{Model: llama8B, Machine: named(t, "h100", 2, 0), Load: Load{4096, 128, 0}, Options: resolve.Options{Quantization: "none"}}
	for _, f := range answer(t, q).Fits {
		fits[f.shortLayout()] = f
	}
	one, tp, pp, cp := fits["1x1x1"], fits["2x1x1"], fits["1x2x1"], fits["1x1x2"]
	for claim, holds := range map[string]bool{
		"two copies fit, and are best at throughput": one.Copies == 2 && tp.Copies == 1 && one.throughput() > tp.throughput(),
		"TP and PP divide the weights":               max(tp.WeightBytes, pp.WeightBytes) < one.WeightBytes*6/10,
		"CP does not":                                cp.WeightBytes == one.WeightBytes,
		"all divide the cache":                       min(tp.KVTokens, pp.KVTokens, cp.KVTokens) > one.KVTokens*19/10,
		"all shorten a long prompt":                  max(tp.Predicted.FirstTokenMS, pp.Predicted.FirstTokenMS, cp.Predicted.FirstTokenMS) < 0.85*one.Predicted.FirstTokenMS,
		"none by more than half":                     min(tp.Predicted.FirstTokenMS, pp.Predicted.FirstTokenMS, cp.Predicted.FirstTokenMS) > 0.5*one.Predicted.FirstTokenMS,
		"only TP shortens a token":                   tp.Predicted.TokenMS < one.Predicted.TokenMS && min(pp.Predicted.TokenMS, cp.Predicted.TokenMS) > one.Predicted.TokenMS,
	} {
		if !holds {
			t.Errorf("not so: %s, in %+v", claim, fits)
		}
	}
}

func TestTensorGroupsStayWithinANode(t *testing.T) {
	options := resolve.Options{Quantization: "none", Layout: world.Layout{CP: 1}}
	model := llama70B(t)
	best := answer(t, Question{Model: model, Machine: named(t, "a100-40gb", 4, 2), Load: Load{2048, 128, 0}, Options: options}).Best
	if want := "mpirun -n 4 -N 2 --hostfile HOSTS --bind-to none aloft serve " + model; best.TP > 2 || !strings.HasPrefix(best.Command, want) {
		t.Errorf("got %+v", best)
	}
}

func TestAttendedIsTheMeanOverPositions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, count, window := rapid.IntRange(0, 50).Draw(t, "from"), rapid.IntRange(1, 50).Draw(t, "count"), rapid.IntRange(0, 80).Draw(t, "window")
		pairs := 0
		for query := from; query < from+count; query++ {
			for key := range query + 1 {
				if window == 0 || query-key < window {
					pairs++
				}
			}
		}
		if got, want := (step{from: from, to: from + count}).attended(window), float64(pairs)/float64(count); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestPredictionsAreSane(t *testing.T) {
	models := []string{"gemma3", "gpt2", "gptj", "llama", "mistral", "qwen3"}
	rapid.Check(t, func(rt *rapid.T) {
		q := Question{
			Model:   "../../../testdata/models/" + rapid.SampledFrom(models).Draw(rt, "model"),
			Machine: named(t, rapid.SampledFrom(GPUNames()).Draw(rt, "GPU"), rapid.IntRange(1, 4).Draw(rt, "count"), rapid.IntRange(0, 2).Draw(rt, "per node")),
			Load:    Load{rapid.IntRange(1, 30).Draw(rt, "in"), rapid.IntRange(1, 30).Draw(rt, "out"), rapid.IntRange(0, 5).Draw(rt, "at once")},
			Options: resolve.Options{Quantization: "none", MaxNumTokens: rapid.IntRange(1, 64).Draw(rt, "step")},
		}
		r, err := q.Answer(t.Context())
		if err != nil {
			rt.Fatal(err)
		}
		for _, f := range r.Fits {
			p := f.Predicted
			if sane := f.DeviceBytes <= q.Machine.FreeBytes && p.Batch >= 1 && p.Batch*(q.Load.InputLen+q.Load.OutputLen) <= f.KVTokens &&
				p.FirstTokenMS > 0 && p.TokenMS > 0 && p.StepMS >= p.TokenMS && p.OutputTokensPerS > 0 && p.OutputTokensPerS < math.Inf(1); !sane {
				rt.Fatalf("%+v", f)
			}
		}
	})
}

func TestHubIsNotAskedForWeights(t *testing.T) {
	config, err := os.ReadFile(llama8B)
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		switch name := path.Base(r.URL.Path); {
		case name == "config.json":
			w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(config)))
			http.ServeFile(w, r, llama8B)
		case strings.HasSuffix(name, ".safetensors"):
			t.Errorf("%s was asked for", name)
			fallthrough
		default:
			w.Header().Set("X-Error-Code", "EntryNotFound")
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "0")
	r := answer(t, Question{Model: "owner/model", Machine: named(t, "h100", 1, 0), Load: short})
	if r.Best.Command != "aloft serve owner/model" || r.Best.WeightBytes/1e9 != 16 {
		t.Errorf("got %+v", r.Best)
	}
}

func TestCommandQuotesForTheShell(t *testing.T) {
	q := Question{Model: "it's $HOME", Machine: named(t, "h100", 8, 0), Flags: []string{"--revision", "a;b"}}
	got := q.command(Setup{Precision{"int4", "auto"}, world.Layout{TP: 2, PP: 1, CP: 4}})
	if want := `aloft serve 'it'"'"'s $HOME' --quantization int4 --tp-size 2 --cp-size 4 --revision 'a;b'`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTextNamesEverySetup(t *testing.T) {
	r := answer(t, Question{Model: llama8B, Machine: named(t, "a10", 4, 0), Load: short, Options: resolve.Options{Quantization: "none", KVCache: resolve.KVCacheOptions{Tokens: 4096}}})
	words := strings.Fields(r.String())
	for _, f := range r.Fits {
		if !slices.Contains(words, f.shortLayout()) {
			t.Errorf("%v is missing from\n%v", f.Layout, r)
		}
	}
	if len(r.Fits) != 10 || !strings.Contains(r.String(), "predictions, from the GPU's datasheet ceilings") {
		t.Errorf("%d fit, in\n%v", len(r.Fits), r)
	}
}

// These shapes had no part in the fit. The figures are aloft bench's, at 128/128 in bfloat16.
func TestAgreesWithTheH100OnOtherShapes(t *testing.T) {
	const memory, speed = 0.005, 0.13
	for shape, measured := range map[string]struct{ kvTokens, bytes, firstToken, token, step, throughput float64 }{
		"qwen3-8b":   {426_816, 80.90e9, 6.55, 4.90, 10.72, 15_780},
		"gemma-2-9b": {176_000, 81.03e9, 8.78, 6.29, 15.71, 11_489},
	} {
		best := answer(t, Question{Model: "../../../bench/shapes/" + shape + ".json", Machine: named(t, "h100", 1, 0), Load: Load{128, 128, 256}}).Best
		for _, c := range []struct{ got, want, tolerance float64 }{
			{float64(best.KVTokens), measured.kvTokens, memory},
			{float64(best.DeviceBytes), measured.bytes, memory},
			{best.Predicted.FirstTokenMS, measured.firstToken, speed},
			{best.Predicted.TokenMS, measured.token, speed},
			{best.Predicted.StepMS, measured.step, speed},
			{best.throughput(), measured.throughput, speed},
		} {
			if !(math.Abs(c.got/c.want-1) <= c.tolerance) {
				t.Errorf("%s: predicted %v, and measured %v", shape, c.got, c.want)
			}
		}
	}
}

func TestASlidingWindowDoesNotLimitTheBatchOfLongRequests(t *testing.T) {
	model := save(t, "windows.json", `{"model_type": "gemma2", "torch_dtype": "bfloat16", "num_hidden_layers": 24, "hidden_size": 2048,
		"intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 64, "vocab_size": 32000,
		"sliding_window": 128, "max_position_embeddings": 131072}`)
	q := Question{Model: model, Machine: named(t, "h100", 1, 0), Load: Load{7168, 1024, 0}, Options: resolve.Options{Quantization: "none"}}
	if best := answer(t, q).Best; best.Predicted.Batch != best.KVTokens/8192 {
		t.Errorf("the batch is %d requests of 8,192 tokens, in a cache for %d tokens", best.Predicted.Batch, best.KVTokens)
	}
}

func TestBothShapesOfGPTOSSFitOneH100InMXFP4(t *testing.T) {
	// The sizes count 4.25 bits for a weight of an expert, and 16 for any other.
	for shape, bytes := range map[string]float64{"gpt-oss-20b": 13.8e9, "gpt-oss-120b": 65.3e9} {
		best := answer(t, Question{Model: "../../../bench/shapes/" + shape + ".json", Machine: named(t, "h100", 1, 0), Load: short}).Best
		if best.Quantization != "mxfp4" || math.Abs(float64(best.WeightBytes)/bytes-1) > 0.05 {
			t.Errorf("%s has %d bytes of weights in %s", shape, best.WeightBytes, best.Quantization)
		}
	}
}

func TestAQuantizedCheckpointIsPlannedOnlyInItsOwnFormat(t *testing.T) {
	q := Question{Model: "../../../testdata/quantized/modelopt-nvfp4", Machine: named(t, "a100", 1, 0), Load: Load{InputLen: 8, OutputLen: 8}}
	for _, q.Options.Quantization = range []string{"", "none", "NVFP4"} {
		if best := answer(t, q).Best; best.Quantization != "nvfp4" {
			t.Errorf("with %q the plan is for %s", q.Options.Quantization, best.Quantization)
		}
	}
	q.Options.Quantization = "mxfp4"
	if _, err := q.Answer(t.Context()); !strings.Contains(fmt.Sprint(err), "are nvfp4 already") {
		t.Errorf("another format gives %v", err)
	}
}
