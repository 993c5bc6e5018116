package main

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/aloft/aloft/internal/hardware/gputest"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const (
	quickCase   = "test_perf[llama-bench-pytorch-float16-input_output_len:4,4-reqs:1]"
	buildOnCPU  = "build_time build_peak_cpu_memory engine_size "
	timesOfARun = "inference_time token_throughput seq_throughput seq_latency first_token_time output_token_time "
	runOnCPU    = timesOfARun + "kv_cache_size inference_peak_cpu_memory "
)

func TestHarnessMeasuresEachKindOfCase(t *testing.T) {
	// The served case is long, since a few tokens can come in one chunk, with no time between them.
	for labels, c := range map[string]struct{ measures, logs string }{
		"llama-cppmanager-exe-plugin_ifb-float16-input_output_len:8,8,+16,2": {buildOnCPU + runOnCPU + runOnCPU, `"input_len":16,"output_len":2,"requests":512`},
		"mixtral-cpp-plugin-float32-bs:2-input_output_len:4,4-quant:int8":    {buildOnCPU + runOnCPU, `"quantization":"int8"`},
		"llama-bench-bfloat16-input_output_len:4,4-loras:3-reqs:6":           {buildOnCPU + runOnCPU, `"loras":3,"lora_rank":16,"completed":6`},
		"llama-cpp-plugin-float16-build_only":                                {buildOnCPU, ""},
		"llama-serve-pytorch-float16-input_output_len:4,999-reqs:2":          {timesOfARun + "kv_cache_size", "--url=http://127.0.0.1:"},
		"gpt2-bs:2-input_output_len:8,4-num_runs:3":                          {buildOnCPU + "latency " + runOnCPU, " serve "},
		"gpt2-concurrency:2-max_input_len:8":                                 {buildOnCPU + "latency " + runOnCPU, `"requests":32,"concurrency":2`},
	} {
		l := newLab(t, "ALOFT_API_KEY=secret")
		l.write("perf.txt", "perf/test_perf.py::test_perf["+labels+"]")
		l.run("aloft test --perf --test-list=perf.txt && test ! -e test-results/workspace", 0, "weights: /")
		if got := l.measures(); got != strings.TrimSpace(c.measures) || !strings.Contains(l.read("test-results/logs/*"), c.logs) {
			t.Errorf("%s measured %s, or its log lacks %s", labels, got, c.logs)
		}
	}
}

func TestHarnessBuildsAShapeWithRandomWeights(t *testing.T) {
	l := newLab(t)
	const test = " aloft test --output-dir=out --perf-log-formats csv --perf-log-formats yaml -k 'test_perf[shape-cpp-plugin-float16-build_only]'"
	l.run(`cp "$LLM_MODELS_ROOT/qwen3-moe/config.json" shape.json; LLM_MODELS_ROOT=. SKIP_CLEANUP_ENGINES=1`+test, 0, "weights: random, in the shape of ", "shape.json")
	l.run("LLM_MODELS_ROOT=."+test+" --workspace=w --save-workspace && ls w/shapes/* w/engines/* out/workspace/engines/* && test ! -e out/workspace/shapes", 0)
	if weights := l.column("out/perf_script_test_results.csv", "weights"); len(weights) != 6 || len(slices.Compact(weights)) != 1 || !strings.HasSuffix(weights[0], "shape.json") {
		t.Errorf("two runs of three measures have the weights %v", weights)
	}
	l.run("cd out; ls perf_script_test_results.yaml results.xml report.html session_properties.csv session_data.yml gpu_monitoring.csv", 0)
}

// steadyBuild is a binary whose requests take exactly so many seconds.
func steadyBuild(seconds float64) string {
	return fmt.Sprintf("#!/bin/sh\necho '{\"requests\": 1, \"completed\": 1, \"output_tokens\": 4, \"duration_s\": %v}'", seconds)
}

func TestHarnessGate(t *testing.T) {
	l := newLab(t)
	l.write("old", steadyBuild(1))
	l.write("near", steadyBuild(1.01))
	l.write("slow", steadyBuild(1.05))
	l.write("crashes", "#!/bin/sh\necho 'aloft: out of luck' >&2; exit 1")
	l.write("idle", "#!/bin/sh\necho {}")
	l.write("short", strings.Replace(steadyBuild(0.5), "4", "2", 1))
	const test = "aloft test '" + quickCase + "' "

	l.run(test+"--binary old --baseline base.csv", 2, "base.csv: no such file")
	l.run(test+"--binary old --baseline base.csv --update-baseline", 0)
	for _, gate := range []string{"--against old ", "--baseline base.csv "} {
		l.run(test+gate+"--binary near", 0)
		said := l.run(test+gate+"--binary slow", 1, "inference_time is 1050 ms against 1000: worse by +5.0%")
		_, line, _ := strings.Cut(said, "reproduce: ")
		report := l.read("test-results/results.xml")
		l.run("mkdir -p elsewhere; cd elsewhere; "+line, 1, "worse by +5.0%")
		if l.run(line, 1); l.read("test-results/results.xml") != report {
			t.Errorf("%s replaced the report of the run", line)
		}
		l.run(test+gate+"--binary idle", 2, "0 of 0 requests completed")
		l.run(test+gate+"--binary crashes", 2, "out of luck")
		l.run(test+gate+"--binary short", 2, "2 tokens in all where each asked for 4")
	}
	l.run(test+"--against old --binary slow --threshold 6%", 0)
	l.run(test+"--against old", 0, "passed") // the real one, which is far faster
	l.run(strings.Replace(test, "4,4", "5,4", 1)+"--binary old --baseline base.csv", 2, "has no row for llama-bench")
	l.write("other.csv", strings.ReplaceAll(l.read("base.csv"), l.column("base.csv", "device_subtype")[0], "L4"))
	l.run(test+"--binary old --baseline other.csv", 0, "different hardware: L4")

	l.write("noisy", "#!/bin/sh\nif [ -e odd ]; then rm odd; slow; else touch odd; old; fi")
	l.run(test+"--binary noisy --against old --max-rounds 6", 2, "so far, inference_time is", "too noisy to decide", "or --threshold")
	l.run(test+"--binary noisy --baseline base.csv --max-rounds 4 --threshold 50%", 2, "--threshold counts only with", "its threshold in base.csv")
	l.run(test+"--binary noisy --baseline base.csv --update-baseline", 0, "a smaller regression will pass")
}

func TestHarnessJoinsNoBaselineOfAnotherShape(t *testing.T) {
	l := newLab(t)
	l.write("steady", steadyBuild(1))
	as := func(model string) string {
		return `cp "$LLM_MODELS_ROOT/` + model + `/config.json" big.json; LLM_MODELS_ROOT=. aloft test --binary steady --max-rounds 4 ` +
			"'" + strings.Replace(quickCase, "llama", "big", 1) + "' --baseline "
	}
	l.run(as("llama")+"base.csv --update-baseline; cp "+results+" results.csv", 0)
	for _, file := range []string{"base.csv", "results.csv"} {
		l.run(as("llama")+file, 0)
		l.run(as("llama-tied")+file, 2, "has no row for big-bench", "width:48", `only in "llama layers:2 width:32 heads:4/2x16 mlp:64 vocab:320`)
	}

	// The first release's files have no shape column. Their rows match any shape, and rows can be appended
	// to its results.
	l.run(`sed 's/,[^,]*\r$/\r/' base.csv > first.csv; sed 's/,[^,]*\r$/\r/' results.csv > `+results+"; ! grep layers: first.csv "+results, 0)
	l.run(as("llama-tied")+"first.csv", 0)
	l.run("cp "+results+" appended.csv; "+as("llama-tied")+"appended.csv", 0)

	l.run(as("llama-tied")+"base.csv --update-baseline", 0)
	l.run(as("llama-tied")+"base.csv && "+as("llama")+"base.csv", 0)
}

func TestHarnessShardsShareABaseline(t *testing.T) {
	l := newLab(t)
	update := func(lengths, flags string) string {
		return "aloft test '" + strings.Replace(quickCase, "4,4", lengths, 1) + "' --baseline new/base.csv --update-baseline --max-rounds 2 " + flags
	}
	l.write("steady", steadyBuild(1))
	// The second shard starts and ends while the first measures.
	l.write("overtaken", steadyBuild(1)+"; [ -e second ] || "+update("5,4", "--binary steady -O second >&2"))
	l.run(update("4,4", "--binary overtaken"), 0)
	if base := l.read("new/base.csv"); !strings.Contains(base, "len:4,4") || !strings.Contains(base, "len:5,4") {
		t.Errorf("the baseline is\n%s", base)
	}
}

func TestHarnessReproducesWithTheSameGPUsLimitAndWorkspace(t *testing.T) {
	l := newLab(t, "CUDA_VISIBLE_DEVICES=-1")
	l.write("crashes", "#!/bin/sh\nexit 1")
	said := l.run("aloft test --binary crashes --workspace big '"+quickCase+" TIMEOUT (90)'", 2)
	_, line, _ := strings.Cut(said, "reproduce: ")
	l.run("cd /; unset CUDA_VISIBLE_DEVICES; "+line, 2, " CUDA_VISIBLE_DEVICES=-1 ", quickCase+" TIMEOUT (90)'", "/big\n")
}

// gpuLab has one fake GPU, which computes nothing.
func gpuLab(t *testing.T, topology string) lab {
	t.Helper()
	gputest.SetTopology(t, gputest.One+topology)
	l := newLab(t, "CUDA_VISIBLE_DEVICES=0", "LD_LIBRARY_PATH="+fakeCUDA(t)+":"+gputest.Build(t, gputest.FakeNVML), "ALOFT_CACHE_DIR="+t.TempDir())
	l.write("gpu_configs.yml", "GPUs: {H100 80GB HBM3: {sm_clk: 1000, mem_clk: 1593}}")
	return l
}

func TestHarnessOnAGPU(t *testing.T) {
	l := gpuLab(t, "set 0 sag_mhz 100")
	l.run("aloft test --save-workspace 'test_perf[llama-cppmanager-exe-plugin_ifb-float16-maxbs:2-input_output_len:8,8-reqs:2]' && ls test-results/workspace/kernels/*/*", 0)
	const want = "build_time build_peak_cpu_memory build_peak_gpu_memory engine_size " + timesOfARun +
		"inference_peak_gpu_memory context_gpu_memory kv_cache_size inference_peak_cpu_memory"
	if got := l.measures(); got != want || l.column(results, "device_subtype")[0] != "H100_80GB_HBM3" ||
		l.column("test-results/gpu_monitoring.csv", "gpu_clock__MHz")[0] != "1400" || len(gputest.ClockSettings()) > 0 {
		t.Errorf("the results are\n%s\nand the clocks were set to %v", l.read("test-results/*.csv"), gputest.ClockSettings())
	}

	const held = "exec aloft test --perf-clock-gpu-configs-file gpu_configs.yml '" + quickCase + "' "
	l.write("long", steadyBuild(1)+"; sleep 3") // for three samples
	l.run("rm -r test-results; "+held+"--binary long", 2, "GPU 0 drifted to 900")
	if states := l.column(results, "state"); states[0] != "invalid" {
		t.Errorf("the states are %v", states)
	}

	l.write("hangs", steadyBuild(1)+`; case "$*" in *input-len=9*) echo yes > hanging; exec sleep 60; esac`)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
		l.run("rm -rf test-results hanging", 0)
		cmd := l.command(held + "--binary hangs '" + strings.Replace(quickCase, "4,4", "9,4", 1) + "'")
		if err := cmd.Start(); err != nil {
			t.Fatal(err)
		}
		servetest.Eventually(t, "the second case runs", func() bool { return l.read("hanging") != "" })
		if got := l.measures(); !strings.HasPrefix(got, "inference_time") {
			t.Errorf("the first case has only %q so far", got)
		}
		if err := cmd.Process.Signal(signal); err != nil || cmd.Wait() == nil || cmd.ProcessState.ExitCode() != 2 {
			t.Errorf("%v gave %v, %v", signal, err, cmd.ProcessState)
		}
	}
	if got := gputest.ClockSettings(); !slices.Equal(got, slices.Repeat([]string{"0:1000/1593", "0:1500/2500"}, 4)) {
		t.Errorf("four runs set the clocks to %v", got)
	}
}
