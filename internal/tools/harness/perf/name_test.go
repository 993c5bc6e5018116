package perf

import (
	"reflect"
	"strings"
	"testing"
)

// canonical has the names that TensorRT-LLM's results would have.
var canonical = map[string]string{
	"llama_7b-cppmanager-exe-plugin_ifb-float16-input_output_len:128,128,+512,32": "llama_7b-cppmanager-exe-plugin_ifb-float16-maxbs:512-maxnt:2048-input_output_len:128,128+512,32",
	"m-bench-pytorch-bfloat16-kv_frac:0.90-input_output_len:1,2-beams:1-reqs:512": "m-bench-pytorch-bfloat16-maxbs:512-maxnt:2048-input_output_len:1,2",
	"m-bench-float16-maxbs:1-input_output_len:1,2-loras:8-quant:fp8-con:1-tp:2":   "m-bench-float16-maxbs:1-maxnt:2048-input_output_len:1,2-loras:8-quant:fp8-con:1-gpus:2",
	"m-bench-float16-input_output_len:1,2-tp:2-pp:2":                              "m-bench-float16-maxbs:512-maxnt:2048-input_output_len:1,2-tp:2-pp:2-gpus:4",
	"m-cpp-ootb-float16-gwp:1-mp-build_only":                                      "m-cpp-ootb-float16-gwp:1.0-mp-maxbs:512-maxnt:2048-build_only",
	"M-Plugin-FLOAT16-bs:1+8-input_output_len:60, 20":                             "M-cpp-plugin-float16-maxbs:512-maxnt:2048-bs:1+8-input_output_len:60,20",
	"gpt_350m-bs:1-input_output_len:128,8-num_runs:10":                            "gpt_350m-bs:1-input_output_len:128,8-num_runs:10",
	"llama_v2_7b-concurrency:16-max_input_len:300":                                "llama_v2_7b-concurrency:16-max_input_len:300",
}

var malformed = map[string]string{
	"":                                  "cannot be the name of a model",
	"../m-bench":                        "cannot be the name of a model",
	"m-float16-input_output_len:1,1":    "the runtime is missing",
	"m-bench-input_output_len:1,1":      "a label is missing: float32 or",
	"m-bench-flaot16":                   "the nearest are float16",
	"m-float16-bench":                   "bench must come before float16",
	"m-bench-float16-bfloat16":          "repeats",
	"m-bench-float16":                   "either input_output_len or input_len",
	"m-bench-plugin-float16-build_only": "only they",
	"m-cpp-plugin_ifb-float16-bs:1":     "plugin_ifb needs cppmanager",
	"m-bench-float16-build_only-bs:1":   "build_only takes no bs",
	"m-bench-float16-bs:0":              "bs:0: expected a whole number",
	"m-bench-float16-kv_frac:nan":       "from 0 to 1",
	"m-bench-float16-bs:" + strings.Repeat("1+", 32) + "1": "the limit is 32",
	"m-bench-float16-input_output_len:1,2,3":               "expected INPUT,OUTPUT",
	"m-bench-float16-input_output_len:1,1-tp:2-gpus:4":     "do not make gpus:4",
	"m-bs:1+2-input_output_len:1,1-num_runs:1":             "the limit is 1",
}

func mustParse(t *testing.T, labels string) Name {
	t.Helper()
	name, err := Parse(labels)
	if err != nil {
		t.Fatalf("%s: %v", labels, err)
	}
	return name
}

func TestNames(t *testing.T) {
	for labels, want := range canonical {
		if got := mustParse(t, labels).String(); got != want {
			t.Errorf("%s is %s", labels, got)
		}
	}
	for labels, want := range malformed {
		if _, err := Parse(labels); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", labels, err, want)
		}
	}
}

func TestRunsHaveTheBatchOutermost(t *testing.T) {
	var got []string
	for _, run := range mustParse(t, "m-cpp-plugin-float16-bs:1+8-input_output_len:1,2+3,4").Runs() {
		_, sizes, _ := strings.Cut(run.String(), "-bs:")
		got = append(got, strings.Replace(sizes, "-input_output_len", "", 1))
	}
	if strings.Join(got, " ") != "1:1,2 1:3,4 8:1,2 8:3,4" {
		t.Errorf("got %v", got)
	}
}

func FuzzName(f *testing.F) {
	for _, table := range []map[string]string{canonical, malformed} {
		for labels := range table {
			f.Add(labels)
		}
	}
	f.Fuzz(func(t *testing.T, labels string) {
		name, err := Parse(labels)
		if err != nil {
			return
		}
		inID, _ := LabelsOf(name.ID())
		if again := mustParse(t, inID); !reflect.DeepEqual(again, name) {
			t.Errorf("%+v came back from its id as %+v", name, again)
		}
		if len(name.Runs()) > maxListed*maxListed {
			t.Errorf("%d runs", len(name.Runs()))
		}
	})
}
