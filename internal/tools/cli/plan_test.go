package cli

import (
	"strings"
	"testing"
)

func TestPlanAsJSON(t *testing.T) {
	report := objects(t, succeed(t, "", "plan", tinyLlama, "--gpu", "h100", "--count", "2", "--json", "--max_batch_size", "7", "--input-len", "9"))[0]
	best := report["best"].(object)
	predicted := best["predicted"].(object)
	if report["input_len"] != 9.0 || count(report["fits"]) != 16 || predicted["step_batch"] != 7.0 ||
		best["command"] != "aloft serve "+tinyLlama+" --max-batch-size 7" {
		t.Errorf("got %v", report)
	}
	for _, figure := range []any{
		best["weight_bytes"], best["scratch_bytes"], best["kv_cache_tokens"], best["device_bytes"], best["copies"], best["tp_size"],
		predicted["ttft_ms"], predicted["tpot_ms"], predicted["step_ms"], predicted["output_tokens_per_s"],
	} {
		if number, _ := figure.(float64); number <= 0 {
			t.Errorf("a figure is missing from %v", best)
		}
	}
}

func TestPlanNamesMistakes(t *testing.T) {
	for flags, want := range map[string]string{
		"--gpu h1000":                           `unknown --gpu "h1000": choose from a10,`,
		"--gpu h100 --count 0":                  "--count is 0",
		"--gpu h100 --count 129":                "from 1 to 128",
		"--gpu h100 --gpus-per-node -1":         "--gpus-per-node is -1",
		"--count 2":                             "need --gpu",
		"--gpu h100 --from x.json":              "[from gpu] were all set",
		"--from absent.json":                    "absent.json",
		"--gpu h100 --input-len 0":              "--input-len is 0",
		"--gpu h100 --input-len 4000":           "a request has 4128 tokens, and the context only 4096",
		"--gpu h100 --max-seq-len 5000":         "the model's context is only 4096",
		"--gpu h100 --quantization int3":        `unknown --quantization "int3"`,
		"--gpu h100 --tp-size 2":                "takes 2 GPUs, and there are 1",
		"--gpu h100 --tp-size -2":               "--tp-size is -2",
		"--gpu h100 --count 7 --tp-size 7":      "heads do not divide",
		"--gpu a100 --quantization fp8":         "fp8 weights need sm_89",
		"--gpu h100 --kv-cache-fraction 1.5":    "--kv-cache-fraction is 1.5",
		"--gpu h100 --concurrency 999999999999": "--concurrency is",
	} {
		o := invoke(t, "", append([]string{"plan", tinyLlama}, strings.Fields(flags)...)...)
		if o.status != 1 || o.stdout != "" || !strings.Contains(o.stderr, want) || strings.Count(o.stderr, "\n") != 1 {
			t.Errorf("%s: got %+v, want %q", flags, o, want)
		}
	}
}

func TestPlanRefusesAnEngine(t *testing.T) {
	dir := t.TempDir() + "/engine"
	succeed(t, "", "build", tinyLlama, "--output-dir", dir)
	if o := invoke(t, "", "plan", dir, "--gpu", "h100"); !strings.Contains(o.stderr, "is an engine") {
		t.Errorf("got %+v", o)
	}
}
