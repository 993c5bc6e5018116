package engine

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/world"
)

// quantized has a checkpoint from each library, and its answer. scripts/quantized_models.py writes them.
const quantized = "../../../testdata/quantized"

func everyQuantized(t *testing.T, check func(t *testing.T, model string)) {
	models, _ := filepath.Glob(quantized + "/*")
	if len(models) == 0 {
		t.Fatal("no models")
	}
	for _, model := range models {
		t.Run(filepath.Base(model), func(t *testing.T) { check(t, model) })
	}
}

func roundsInputs(model string) bool {
	return strings.Contains(model, "fp8") && !strings.Contains(model, "blocks")
}

// distance returns how far the logits of the model at path lie from the library's for model, at the worst
// position. With FP8 activations it takes the median position, since a last bit can flip a rounding. In 16 bits
// it leaves out the worst, where a rounding may have changed a token's top-k experts.
func distance(t *testing.T, model, path string, o Options) float64 {
	t.Helper()
	var answer struct {
		Tokens []int32
		Logits []byte
	}
	if err := json.Unmarshal(readFile(t, model, "answer.json"), &answer); err != nil {
		t.Fatal(err)
	}
	want := make([]float32, len(answer.Logits)/op.F32.Size())
	op.F32.Decode(want, answer.Logits)
	kept := len(want) / len(answer.Tokens)

	o.MaxNumTokens, o.KVCache.Tokens = 24, 64
	e := open(t, path, o)
	defer e.Close()
	request := exactly(0, answer.Tokens)
	request.PromptLogits = true
	got := complete(t, e, request).Prompt.Logits
	if len(got) < len(answer.Tokens)-1 {
		t.Fatalf("logits at %d of %d positions", len(got), len(answer.Tokens))
	}
	worst := make([]float64, len(got))
	for position, logits := range got {
		for token, want := range want[position*kept:][:kept] {
			worst[position] = max(worst[position], math.Abs(float64(logits[token]-want)))
		}
	}
	if slices.Sort(worst); roundsInputs(model) && !math.IsNaN(worst[0]) {
		return worst[len(worst)/2]
	}
	if o.DType != "float32" && !math.IsNaN(worst[0]) {
		return worst[len(worst)-2]
	}
	return slices.Max(worst)
}

func TestQuantizedCheckpointsMatchTheirLibraries(t *testing.T) {
	everyQuantized(t, func(t *testing.T, model string) {
		layouts := []world.Layout{world.Single, {CP: 2}, {TP: 2}, {TP: 4}, {TP: 2, CP: 2}}
		if strings.HasSuffix(model, "gptq-act-order") { // which has two layers
			layouts = append(layouts, world.Layout{TP: 2, PP: 2, CP: 2})
		}
		if strings.HasSuffix(model, "qwen3.5") { // whose recurrent layers take no context parallelism
			layouts = []world.Layout{world.Single, {TP: 2}, {TP: 4}, {TP: 2, PP: 2}}
		}
		for _, layout := range layouts {
			if layout.CP > 1 && refusesContextParallelism(t, model) {
				continue
			}
			tolerance := 1e-4
			if roundsInputs(model) && layout.TP > 1 {
				tolerance = 0.3 // each rank scales its own shard of a token's activations
			}
			o := Options{DType: "float32", Layout: layout}
			folder := distance(t, model, model, o)
			engine := distance(t, model, built(t, model, build.Options{Options: Options{Layout: layout}}), o)
			if !(folder <= tolerance) || engine != folder {
				t.Errorf("%v: the folder's logits are off by %v, and the engine's by %v", layout, folder, engine)
			}
		}
	})
}

func TestQuantizedCheckpointsInTheirOwnPrecision(t *testing.T) {
	everyQuantized(t, func(t *testing.T, model string) {
		// The logits have a deviation of 1.3, and a wrong code or scale moves them by as much.
		if d := distance(t, model, model, Options{}); !(d <= 0.4) {
			t.Errorf("the logits are off by %v", d)
		}
	})
}

func TestTheReferenceReadsQuantizedCheckpoints(t *testing.T) {
	useReference(t)
	everyQuantized(t, func(t *testing.T, model string) {
		if d := distance(t, model, model, Options{DType: "float32"}); !(d <= 1e-4) {
			t.Errorf("the logits are off by %v", d)
		}
	})
}

func TestAQuantizedCheckpointIsNotQuantizedAgain(t *testing.T) {
	model := quantized + "/awq"
	for _, path := range []string{model, built(t, model, build.Options{Options: Options{Quantization: "int4"}})} {
		for _, asked := range []string{"", "INT4"} {
			if d := distance(t, model, path, Options{DType: "float32", Quantization: asked}); !(d <= 1e-4) {
				t.Errorf("--quantization %q: the logits are off by %v", asked, d)
			}
		}
		if got := open(t, path, Options{}).Info.Quantization; got != "int4" {
			t.Errorf("the quantization is given as %q", got)
		}
		_, err := Open(t.Context(), path, Options{Device: "cpu", Quantization: "int8"})
		wantError(t, err, "--quantization is int8", "int4 already")
	}
}

func TestAFormatThatIsOnlyReadCanBeNamedForItsOwnCheckpoints(t *testing.T) {
	model, o := quantized+"/mxfp4", Options{DType: "float32", Quantization: "MXFP4"}
	if d := distance(t, model, model, o); !(d <= 1e-4) {
		t.Errorf("the logits are off by %v", d)
	}
	_, err := Open(t.Context(), llama, o)
	wantError(t, err, "--quantization is mxfp4", "does not quantize to")
}

func TestOtherRoundingThanTheCheckpointsIsLogged(t *testing.T) {
	for name, want := range map[string][]string{
		"awq":                   nil,
		"compressed-fp8":        nil,
		"compressed-w8a8":       {"inputs of the quantized matrices"},
		"compressed-fp8-blocks": {"in place of the calibrated ones"},
		"modelopt-fp8":          {"in place of the calibrated ones", "FP8 scale of their own"},
	} {
		var log strings.Builder
		e, err := Open(t.Context(), filepath.Join(quantized, name), Options{Device: "cpu", KVCacheDType: "fp8", Log: slog.New(slog.NewTextHandler(&log, nil))})
		if err != nil || e.Close() != nil {
			t.Fatalf("%s: %v", name, err)
		}
		for _, remark := range []string{"inputs of the quantized matrices", "in place of the calibrated ones", "FP8 scale of their own"} {
			if strings.Contains(log.String(), remark) != slices.Contains(want, remark) {
				t.Errorf("%s: want %q in\n%s", name, want, &log)
			}
		}
	}
}

func TestAnUnsupportedQuantizationCostsNoDownloadOfWeights(t *testing.T) {
	files := map[string][]byte{
		"config.json":          readFile(t, quantized, "modelopt-fp8/config.json"),
		"hf_quant_config.json": []byte(`{"quantization": {"quant_algo": "MXFP8"}}`),
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		w.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		if text, ok := files[name]; ok {
			w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(text)))
			http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(text))
			return
		}
		if path.Ext(name) == ".safetensors" {
			t.Errorf("%s was asked for", name)
		}
		w.Header().Set("X-Error-Code", "EntryNotFound")
		http.NotFound(w, r)
	}))
	defer server.Close()
	t.Setenv("HF_ENDPOINT", server.URL)
	t.Setenv("HF_HUB_CACHE", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "0")
	_, err := Open(t.Context(), "someone/model", Options{Device: "cpu"})
	wantError(t, err, "MXFP8")
}
