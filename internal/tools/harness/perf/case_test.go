package perf

import (
	"errors"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/op/optest"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/world"
)

var h100 = Room{GPUs: 1, GPU: cuda.GPU{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10}, FreeBytes: 78 << 30, DiskBytes: 1 << 40}

func fitted(t *testing.T, labels string, room Room) (*Case, error) {
	t.Helper()
	c, err := NewCase(mustParse(t, labels))
	if err == nil {
		err = c.Fit(room)
	}
	return c, err
}

func TestLabelsBecomeFlags(t *testing.T) {
	t.Setenv("LLM_MODELS_ROOT", "")
	room := h100
	room.GPUs = 4
	const lengths = "-input_output_len:7,9"
	for labels, want := range map[string]string{
		"llama_7b-cppmanager-exe-plugin_ifb-float16" + lengths: "device=cuda dtype=float16 quantization=none batching-type=inflight-fused kv-cache-fraction=0.9 " +
			"scheduler-policy=guaranteed-no-evict max-batch-size=512 max-num-tokens=2048 max-seq-len=16 input-len=7 output-len=9 requests=512 concurrency=0",
		"llama_7b-cppmanager-streaming-plugin_ifb-float16" + lengths:              "scheduler-policy=max-utilization",
		"llama_7b-cppmanager-plugin-float16-bs:4" + lengths:                       "batching-type=static max-batch-size=4",
		"llama_7b-bench-static_batching-float16-bs:4" + lengths:                   "batching-type=static",
		"llama_7b-cpp-plugin-float16-bs:2" + lengths + "-beams:3":                 "requests=2,2,2,2,2,2,2,2,2,2,2,2,2 beam-width=3 max-batch-size=6",
		"llama_7b-bench-bfloat16-maxbs:8-maxnt:99-kv_frac:0.5" + lengths:          "dtype=bfloat16 max-batch-size=8 max-num-tokens=99 kv-cache-fraction=0.5",
		"llama_7b-bench-float16" + lengths + "-quant:fp8-reqs:5-con:2":            "quantization=fp8 kv-cache-dtype=fp8 requests=5 concurrency=2",
		"llama_7b-bench-float16" + lengths + "-quant:int4_awq-kv_cache_dtype:fp8": "quantization=int4 kv-cache-dtype=fp8",
		"llama_v3.1_8b_instruct_fp8-bench-pytorch-float8" + lengths:               "quantization=fp8 kv-cache-dtype=auto",
		"llama_70b-bench-float16" + lengths + "-tp:2-pp:2":                        "tp-size=2 pp-size=2",
		"llama_70b-bench-float16" + lengths + "-gpus:4":                           "tp-size=4 pp-size=1",
		"gpt_350m-bs:4" + lengths + "-num_runs:3":                                 "requests=4,4,4",
		"llama_v2_7b-concurrency:2-max_input_len:300":                             "input-len=300 output-len=64 requests=32 concurrency=2",
	} {
		c, err := fitted(t, labels, room)
		if err != nil {
			t.Errorf("%s: %v", labels, err)
			continue
		}
		run := c.Name.Runs()[0]
		load, _ := run.load()
		flags := append((&Engine{Case: c}).open(run), load...)
		for flag := range strings.FieldsSeq(want) {
			if !slices.Contains(flags, "--"+flag) {
				t.Errorf("%s lacks %s in %v", labels, flag, flags)
			}
		}
	}
}

func TestWhatCannotRunSaysWhy(t *testing.T) {
	t.Setenv("LLM_MODELS_ROOT", "")
	const lengths = "-input_output_len:8,8"
	for labels, want := range map[string]string{
		"llama_7b-bench-_autodeploy-float16" + lengths:                    "_autodeploy needs",
		"llama_7b-bench-float4" + lengths:                                 "FP4",
		"llama_7b_fp4-bench-float16" + lengths:                            "quantization nvfp4",
		"llama_7b-bench-float16" + lengths + "-quant:int8_sq_per_tensor":  "quantization int8_sq_per_tensor",
		"llama_7b-bench-float16-gwp:0.5" + lengths:                        "gwp needs",
		"llama_7b-bench-float16-input_len:8":                              "encoders",
		"llama_7b-bench-float16" + lengths + "-kv_cache_dtype:nvfp4":      "KV cache in nvfp4",
		"llama_7b-serve-float16" + lengths + "-loras:1":                   "loras with serve",
		"llama_7b-serve-float16" + lengths + "-beams:2":                   "beams with serve",
		"mixtral_8x7b-bench-float16" + lengths + "-ep:2-gpus:2":           "expert parallelism",
		"mixtral_8x7b-bench-float16" + lengths + "-moe:cutlass":           "moe needs",
		"llama_7b-disagg_server-ctx_dp:4-gen_tp:4":                        "disaggregated",
		"t5_base-bench-float16" + lengths:                                 "an encoder-decoder model",
		"gpt_350m-bench-float16-input_output_len:1000,25":                 "context is only 1024",
		"llama_7b-bench-float16" + lengths + "-gpus:2":                    "needs 2 GPUs, and the run has 1",
		"llama_7b-bench-float32" + lengths:                                "only with --device cpu",
		"llama_70b-bench-float16" + lengths:                               "too large",
		"llama_7b-bench-float16-kv_frac:0.001-input_output_len:2000,2000": "this machine cannot run it",
		"llama_7-bench-float16" + lengths:                                 "the nearest are llama_7b",
	} {
		_, err := fitted(t, labels, h100)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrUnknown) != strings.Contains(want, "nearest") {
			t.Errorf("%s gave %v, want %s", labels, err, want)
		}
	}
	room := h100
	room.DiskBytes = 1 << 30
	if _, err := fitted(t, "llama_7b-bench-float16"+lengths, room); err == nil || !strings.Contains(err.Error(), "room for 1.0 GiB") {
		t.Errorf("a full disk gave %v", err)
	}
}

// TestShapesHaveTheirSizes holds each shape to the size in its name or, where that is far off or says too little, to the published count.
func TestShapesHaveTheirSizes(t *testing.T) {
	t.Setenv("LLM_MODELS_ROOT", "")
	published := map[string]float64{
		"llama_7b": 6.738e9, "llama_v3.1_8b": 8.030e9, "mixtral_8x7b": 46.70e9, "mixtral_8x22b": 140.6e9, "qwen3_30b_a3b": 30.53e9, "qwen3_235b_a22b": 235.1e9,
		"phi_2": 2.780e9, "phi_3_mini_4k": 3.821e9, "phi_3_medium_4k": 13.96e9, "phi_4": 14.66e9, "phi_4_mini": 3.836e9,
		"gemma_2b": 2.506e9, "gemma_7b": 8.538e9, "gemma_2_2b": 2.614e9, "granite_3.3_2b": 2.534e9, "llama_v3.2_1b": 1.236e9,
	}
	inName := regexp.MustCompile(`_([\d.]+)([mb])(_|$)`)
	for _, shape := range models().Shapes {
		name := strings.Fields(shape.Names)[0]
		c, err := NewCase(mustParse(t, name+"-bench-float16-input_output_len:8,8"))
		if err != nil {
			t.Errorf("%s: %v", name, err)
			continue
		}
		want, tolerance := published[name], 0.001
		if want == 0 {
			size := inName.FindStringSubmatch(name)
			want, _ = strconv.ParseFloat(size[1], 64)
			want, tolerance = want*map[string]float64{"m": 1e6, "b": 1e9}[size[2]], 0.11
		}
		boundless := resolve.Alike(resolve.CPU, world.Single, world.Device{FreeBytes: 1 << 50}, optest.Reference().Footprint)
		plan, err := resolve.Resolve(resolve.Files{Model: c.settled.Source}, c.options, boundless)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if got := float64(plan.Memory.WeightBytes) / 4; math.Abs(got/want-1) > tolerance {
			t.Errorf("%s has %.4g weights, want %.4g", name, got, want)
		}
	}
}

func TestWeightsComeFromTheModelsRoot(t *testing.T) {
	root := t.TempDir()
	t.Setenv("LLM_MODELS_ROOT", root)
	tiny := os.DirFS("../../../../testdata/models/gpt2")
	if err := errors.Join(os.CopyFS(filepath.Join(root, "gpt2-medium"), tiny), os.CopyFS(filepath.Join(root, "own"), tiny),
		os.CopyFS(filepath.Join(root, "pickled"), os.DirFS("../../../../testdata/saved/llama-tied")),
		os.Link(filepath.Join(root, "own", "config.json"), filepath.Join(root, "shape.json")), os.Mkdir(filepath.Join(root, "llama_7b"), 0o700)); err != nil {
		t.Fatal(err)
	}
	for model, want := range map[string]string{
		"gpt_350m": root + "/gpt2-medium", "own": root + "/own", "pickled": root + "/pickled",
		"shape": "random, in the shape of " + root + "/shape.json", "llama_7b": "random",
	} {
		if c, err := NewCase(mustParse(t, model+"-bench-float16-input_output_len:8,8")); err != nil || c.Weights() != want {
			t.Errorf("%s: %v, or its weights are not %s", model, err, want)
		}
	}
}

func TestAQuantizedCheckpointKeepsItsFormat(t *testing.T) {
	t.Setenv("LLM_MODELS_ROOT", "../../../../testdata/quantized")
	for label, runs := range map[string]bool{"": true, "-quant:int4_awq": true, "-quant:fp8": false} {
		if _, err := fitted(t, "awq-bench-float16-input_output_len:8,8"+label, Room{DiskBytes: 1 << 30}); (err == nil) != runs {
			t.Errorf("%q gave %v", label, err)
		}
	}
}

// TestPublishedNames has the count that docs/testing.md gives.
func TestPublishedNames(t *testing.T) {
	t.Setenv("LLM_MODELS_ROOT", "")
	paths, _ := filepath.Glob(filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "reference", "test-lists", "*.[ty][xm][tl]"))
	if paths == nil {
		t.Skip("ALOFT_TEST_DATA has no published test lists")
	}
	runs, ids := map[string]bool{}, regexp.MustCompile(`(?m)^[^#\n]*test_perf\[(\S*?)\]`)
	for _, path := range paths {
		text, _ := os.ReadFile(path)
		for _, id := range ids.FindAllStringSubmatch(string(text), -1) {
			_, err := NewCase(mustParse(t, id[1]))
			if runs[id[1]] = err == nil; errors.Is(err, ErrUnknown) {
				t.Error(err)
			}
		}
	}
	all := len(runs)
	maps.DeleteFunc(runs, func(_ string, ok bool) bool { return !ok })
	if len(runs) != 91 || all != 140 {
		t.Errorf("%d of %d names run", len(runs), all)
	}
}
