package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// ownDefinition has a case that passes and one that fails.
const ownDefinition = `name: test_own
model: gpt2
axes: {tokens: {right: 3, wrong: 4}}
server: {max-batch-size: 2}
requests:
  - inputs: {text_input: hello, max_tokens: "${tokens}", end_id: -1, return_log_probs: true}
    expect: {output_log_probs: {count: 3}, text_output: {matches: ^hello}}
metrics:
  - {name: nv_inference_count, labels: {model: tensorrt_llm}, increase: 1}
`

func TestHarnessChooses(t *testing.T) {
	l := newLab(t)
	l.write("defs/own.yml", ownDefinition)
	l.write("list.txt", `test_own
test_own[right] # again
test_own[rihgt]
full:L4/test_own[limited]
test_perf[llama-bench-float16-input_output_len:1,1-tp:2]
test_perf[t5_base-bench-float16-input_output_len:1,1]
test_perf[llama-bench-float16-input_output_len:1,1] XFAIL (known)`)
	l.write("waives.txt", "test_own[wrong] SKIP (why)\ntest_perf[llama-bench-float16-maxbs:512-input_output_len:1,1-gpus:2] SKIP\nnot_listed SKIP")
	l.write("db.yml", `l0: [{condition: {ranges: {system_gpu_count: {gte: 1}}}, tests: ["test_own[right]"]}, {tests: [a]}]`)
	for flags, want := range map[string]string{
		"-f list.txt":                                 "run run unknown unsupported unsupported run",
		"-f list.txt --waives-file waives.txt":        "run waived unknown waived unsupported run",
		"-f list.txt --test-prefix L4-Perf -k own":    "run run unknown unknown",
		"-f list.txt -k 'perf and not t5'":            "unsupported run",
		"-f list.txt --regexp 'r[a-z]+t.$'":           "run unknown",
		"-f list.txt --splits 2 --group 2":            "run unsupported run",
		"-f db.yml":                                   "unknown",
		`-f db.yml --match '{"system_gpu_count": 8}'`: "run unknown",
		"-k absent":                            "",
		"--perf -k 'gpt_350m-bs:1- and 128,8'": "run",
	} {
		var tests []map[string]string
		if err := json.Unmarshal([]byte(l.run("aloft test -l --json -D defs "+flags, 0)), &tests); err != nil || tests == nil {
			t.Fatalf("%s gave no array: %v", flags, err)
		}
		var statuses []string
		for _, test := range tests {
			if statuses = append(statuses, test["status"]); len(test) != 3 || test["id"] == "" || test["status"] != "run" && test["reason"] == "" {
				t.Errorf("%s has %v", flags, test)
			}
		}
		if got := strings.Join(statuses, " "); got != want {
			t.Errorf("%s gave %s, want %s", flags, got, want)
		}
	}
	l.run("mkdir away; cd away; LLM_BACKEND_ROOT=.. aloft test -l -D defs -f list.txt", 0, "list.txt:3: there is no such test; the nearest are test_own[right]")
	l.run("test ! -e test-results", 0)

	l.write("pytest/test_a.py", "")
	l.run("aloft test -l -D pytest --test-python3-exe python3 2>notice | grep -c ^test_triton_llm.py::test_gpt_350m_ib; wc -l <notice", 0, "204\n1\n")
}

func TestHarnessKnowsItsOwnLists(t *testing.T) {
	l := newLab(t, "LLM_MODELS_ROOT=")
	for _, list := range []string{"test-db/l0.yml", "qa/functional.txt", "qa/perf.txt", "dev/cpu.txt", "bloom/l0_functional.txt", "waives.txt"} {
		const flags = ` -P any --match '{"system_gpu_count": 1, "gpu_memory": 81559, "supports_fp8": true, "compute_capability": 8.0}'`
		if listed := l.run("aloft test -l --json -f "+list+flags, 0, `"id"`); strings.Contains(listed, `"unknown"`) {
			t.Errorf("%s has %s", list, listed)
		}
	}
}

func TestHarnessExitStatuses(t *testing.T) {
	l := newLab(t)
	l.write("defs/own.yml", ownDefinition)
	l.write("bad.txt", "a\nb SKIP why")
	const test = "aloft test -D defs "
	said := l.run(test+"-k test_own --save-workspace && exit 9; ls test-results/workspace/repositories/*/tensorrt_llm/config.pbtxt", 0,
		"passed  test_own[right]", "output_log_probs has 4 values, and should have 3")
	_, line, _ := strings.Cut(said, "reproduce: ")
	l.run("cd /; "+strings.Split(line, "\n")[0]+" -O "+l.dir, 1, "failed  test_own[wrong]")

	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"'test_own[wrong] XFAIL (known)'", 0, "excused"},
		{"'test_own[right]' absent", 2, "1 passed, 1 broken"},
		{"'test_own[right]' absent --allow-unsupported", 0, "1 passed, 1 skipped"},
		{"'test_own[right]' 'absent SKIP'", 0, "1 passed, 1 skipped"},
		{"absent --allow-unsupported", 2, "nothing ran"},
		{"-k test_onw", 2, "the nearest are test_own"},
		{"-l -f bad.txt", 2, "bad.txt:2: "},
		{"--colour", 2, "unknown flag"},
		{"--threshold 2", 2, "--threshold must be"},
	} {
		l.run(test+c.args, c.status, c.says)
	}
}

// harnessDrivesTriton runs both kinds of case against a real Triton, which has aloft's library among its backends.
func harnessDrivesTriton(t *testing.T, triton, backends string) {
	l, address, metrics := newLab(t), freeAddress(t), freeAddress(t)
	model, _ := filepath.Abs(tinyLlama)
	l.write("models/tensorrt_llm/1/empty", "")
	l.write("models/tensorrt_llm/config.pbtxt", fmt.Sprintf(`backend: "tensorrtllm" max_batch_size: 8 instance_group { kind: KIND_CPU }
input { name: "input_ids" data_type: TYPE_INT32 dims: -1 }
input { name: "input_lengths" data_type: TYPE_INT32 dims: 1 }
input { name: "request_output_len" data_type: TYPE_INT32 dims: 1 }
input { name: "end_id" data_type: TYPE_INT32 dims: 1 }
output { name: "output_ids" data_type: TYPE_INT32 dims: [-1, -1] }
output { name: "sequence_length" data_type: TYPE_INT32 dims: -1 }
parameters { key: "gpt_model_path" value { string_value: %q } }`, model))
	l.write("defs/ids.yml", `name: test_ids
model: unused
requests:
  - {model: tensorrt_llm, inputs: {input_ids: [5, 6], input_lengths: 2, request_output_len: 3, end_id: -1}, expect: {output_ids: {count: 5}}}
  - {model: tensorrt_llm, inputs: {input_ids: [5, 6]}, refused: expected 4 inputs}
metrics:
  - {name: nv_inference_request_success, labels: {model: tensorrt_llm}, increase: 1}`)
	_, port, _ := net.SplitHostPort(address)
	_, metricsPort, _ := net.SplitHostPort(metrics)
	server := exec.CommandContext(t.Context(), triton, "--model-repository", l.dir+"/models", "--backend-directory", backends, "--allow-grpc=false",
		"--allow-gpu-metrics=false", "--http-address=127.0.0.1", "--http-port="+port, "--metrics-address=127.0.0.1", "--metrics-port="+metricsPort)
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() }) // the test's context has killed it by then
	servetest.Eventually(t, "Triton is ready", func() bool {
		response, err := http.Get("http://" + metrics + "/metrics")
		return err == nil && response.Body.Close() == nil
	})
	l.run(fmt.Sprintf("aloft test -D defs test_ids 'test_perf[any-bs:1-input_output_len:8,4-num_runs:2]' --url http://%s --metrics-url http://%s/metrics", address, metrics),
		0, "2 passed", "latency is")
}
