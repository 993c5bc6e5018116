package cli

import (
	"strings"
	"testing"
)

func TestBenchRunsEachCaseAtExactLengths(t *testing.T) {
	// The bias would end every request at once, if the benchmark let it.
	reports := objects(t, succeed(t, "", "bench", tinyLlama+"/config.json", "--json", "--profile", `--logit-bias={"1": 100}`,
		"--input-len=40,64", "--output_len=500", "--requests=6", "--concurrency=2,0"))
	if len(reports) != 2 {
		t.Fatalf("got %v", reports)
	}
	for i, want := range []object{
		{"input_tokens": 240.0, "output_tokens": 3000.0, "step_batch": 2.0, "failed": 0.0},
		{"input_tokens": 384.0, "output_tokens": 3000.0, "step_batch": 6.0, "failed": 0.0},
	} {
		report := reports[i]
		for key, value := range want {
			if report[key] != value {
				t.Errorf("case %d: %s is %v, want %v", i, key, report[key], value)
			}
		}
		positive := func(in any, keys ...string) {
			for _, key := range keys {
				if value, _ := in.(object)[key].(float64); value <= 0 {
					t.Errorf("case %d: %s is not positive in %v", i, key, in)
				}
			}
		}
		positive(report, "output_tokens_per_s", "device_busy", "startup_s", "peak_device_bytes", "peak_resident_bytes")
		for _, times := range []string{"ttft_ms", "tpot_ms", "step_ms"} {
			positive(report[times], "mean", "p50", "p99")
		}
		positive(report["hardware"], "memory_bytes")
		positive(report["profile"], "ceiling_bytes_per_s", "ceiling_flops_per_s")
		positive(report["profile"].(object)["ops"].([]any)[0], "calls", "time_ms", "share", "bytes_per_s")
	}
}

func TestBenchPrintsATable(t *testing.T) {
	got := succeed(t, "", "bench", tinyGPT2, "--input-len=8", "--output-len=8", "--requests=1", "--n=3", "--top-p=0.9")
	for _, want := range []string{"8/8, 1 requests", "output tokens/s", "first token", "step at batch 3"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from\n%s", want, got)
		}
	}
}

func TestBenchCountsFailures(t *testing.T) {
	o := invoke(t, "", "bench", tinyLlama, "--json", "--requests=50", "--max-batch-size=1", "--max-queue-size=1")
	if report := objects(t, o.stdout)[0]; o.status != 1 || report["failed"] == 0.0 || !strings.Contains(o.stderr, "queue is full") {
		t.Errorf("got %+v", o)
	}
}
