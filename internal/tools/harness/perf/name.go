// Package perf turns the name of a performance test into a case, and measures that.
package perf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Dialect is the pytest class of a perf test, which determines the form of its name.
type Dialect string

// TensorRT-LLM has one dialect, and its Triton backend two.
const (
	Main          Dialect = ""
	PythonBackend Dialect = "TestPythonBackendPerf::"
	Inflight      Dialect = "TestInflightBatchingPerf::"
)

// Name is what the labels in test_perf[...] say. labels.go has their spellings and their order.
type Name struct {
	Dialect Dialect

	Model, Subtype, Runtime, Executor, Backend string
	Streaming, StaticBatching, Mode, DType     string
	WeightShare                                float64
	Profiles                                   string
	MaxBatch, MaxTokens                        int
	KVFraction                                 float64
	BuildOnly                                  string
	Batches, InputLens                         []int
	Lengths                                    []Length
	Beams, LoRAs                               int
	Quantization, KVDType                      string
	Requests, Concurrency, EP, TP, PP, GPUs    int
	MoE                                        string

	Repeats, MaxInputLen int
	// Unread holds the unparsed labels of those kinds of test that are recognised by their first labels alone.
	Unread string
}

// Length is the tokens in a prompt and in its output.
type Length struct{ Input, Output int }

var idPattern = regexp.MustCompile(`(?is)^(?:(?:.*/)?test_perf\.py::)?(?:TestPythonBackendPerf::|TestInflightBatchingPerf::)?test_perf\[(.*)\]$`)

// LabelsOf returns what is in the brackets of a perf test's id, and whether it is one.
func LabelsOf(id string) (string, bool) {
	match := idPattern.FindStringSubmatch(id)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// Parse reads the labels of any dialect. Spaces are ignored, and so is letter case past the model's name.
func Parse(labels string) (Name, error) {
	words := strings.Split(strings.Join(strings.Fields(labels), ""), "-")
	n := Name{Model: words[0], WeightShare: -1, MaxBatch: 512, MaxTokens: 2048, KVFraction: 0.9, Beams: 1, KVDType: "auto", Requests: 512, TP: 1, PP: 1, GPUs: 1}
	if !validWord.MatchString(n.Model) {
		return n, fmt.Errorf("%.40q cannot be the name of a model", n.Model)
	}
	words = words[1:]
	for i := range words {
		words[i] = strings.ToLower(words[i])
	}
	has := func(prefix string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.HasPrefix(word, prefix) })
	}
	switch {
	case len(words) > 0 && (n.Model == "perf_sanity" || words[0] == "disagg_server"):
		n.Unread = strings.Join(words, "-")
		return n, nil
	case has("num_runs:"):
		n.Dialect = PythonBackend
	case has("concurrency:"):
		n.Dialect = Inflight
	case has("plugin") || has("ootb"):
		n.Runtime = "cpp" // older names omit this label
	}
	if err := read(n.labels(), words); err != nil || n.Dialect != Main {
		return n, err
	}
	return n, errors.Join(n.checkRuntime(), n.settleRanks(has("gpus:")))
}

func (n *Name) checkRuntime() error {
	compiled := n.Runtime == "cpp" || n.Runtime == "cppmanager"
	switch {
	case n.Runtime == "":
		return errors.New("the runtime is missing: cpp, cppmanager, bench or serve")
	case compiled != (n.Mode != ""):
		return errors.New("cpp and cppmanager, and only they, take one of plugin, plugin_ifb, ootb and ootb_except_mha")
	case n.Mode == "plugin_ifb" && n.Runtime != "cppmanager":
		return errors.New("plugin_ifb needs cppmanager")
	case n.BuildOnly != "" && (n.Batches != nil || n.Lengths != nil || n.InputLens != nil || n.Backend != ""):
		return errors.New("build_only takes no bs, no lengths and no pytorch")
	case n.BuildOnly == "" && (n.Lengths == nil) == (n.InputLens == nil):
		return errors.New("expected either input_output_len or input_len")
	case n.StaticBatching != "" && n.Batches == nil:
		return errors.New("static_batching needs bs")
	}
	return nil
}

func (n *Name) settleRanks(hasGPUs bool) error {
	switch {
	case n.TP*n.PP > maxNumber:
		return fmt.Errorf("tp and pp make more than %d ranks", maxNumber)
	case n.TP*n.PP == 1:
		n.TP = n.GPUs
	case !hasGPUs:
		n.GPUs = n.TP * n.PP
	case n.TP*n.PP != n.GPUs:
		return fmt.Errorf("tp:%d and pp:%d do not make gpus:%d", n.TP, n.PP, n.GPUs)
	}
	return nil
}

// String returns the canonical labels, by which results are matched to baselines.
func (n Name) String() string {
	if n.Unread != "" {
		return n.Model + "-" + n.Unread
	}
	if n.TP == n.GPUs {
		n.TP = 1
	}
	words := []string{n.Model}
	for _, l := range n.labels() {
		if word := l.format(); word != "" {
			words = append(words, word)
		}
	}
	return strings.Join(words, "-")
}

// ID is the canonical id of the test.
func (n Name) ID() string { return n.File() + "test_perf[" + n.String() + "]" }

// File is what precedes the function in the ids of the test and of its results.
func (n Name) File() string { return "perf/test_perf.py::" + string(n.Dialect) }

// Runs returns a name for each batch size and each pair of lengths.
func (n Name) Runs() (runs []Name) {
	if n.Dialect != Main {
		return []Name{n}
	}
	for b := range max(len(n.Batches), 1) {
		for l := range n.Lengths {
			run := n
			if run.Lengths = n.Lengths[l : l+1]; n.Batches != nil {
				run.Batches = n.Batches[b : b+1]
			}
			runs = append(runs, run)
		}
	}
	return runs
}

// Grid returns the Triton backend's tests, which need no list.
func Grid() (names []Name) {
	add := func(format string, args ...any) {
		name, _ := Parse(fmt.Sprintf(format, args...))
		names = append(names, name)
	}
	for _, model := range []string{"gpt_350m", "gptj_6b"} {
		for batch := 1; batch <= 64; batch *= 2 {
			add("%s-bs:%d-input_output_len:128,8-num_runs:10", model, batch)
			add("%s-bs:%d-input_output_len:512,32-num_runs:10", model, batch)
		}
	}
	for concurrency := 2; concurrency <= 16; concurrency *= 2 {
		for length := 300; length <= 500; length += 100 {
			add("llama_v2_7b-concurrency:%d-max_input_len:%d", concurrency, length)
		}
	}
	return names
}
