package cli

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

// settled reads a command line of serve, with its variables and file, and starts nothing.
func settled(args ...string) (s *serveCommand, log string, err error) {
	s = new(serveCommand)
	var stderr strings.Builder
	cmd := s.command()
	cmd.SetGlobalNormalizationFunc(newRoot().GlobalNormalizationFunc())
	cmd.SetErr(&stderr)
	if err = cmd.ParseFlags(args); err == nil {
		err = s.settle(cmd, cmd.Flags().Args())
	}
	return s, stderr.String(), err
}

func TestServeDefaults(t *testing.T) {
	t.Setenv("ALOFT_PORT", "tcp://127.0.0.1:80") // as Kubernetes sets it
	s, _, err := settled("m")
	if err != nil || s.host != "127.0.0.1" || s.port != 8000 || s.ModelName != "m" || s.engine.MaxQueueSize != 4096 ||
		s.engine.Policy.Capacity != "max-utilization" {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestServeTakesFlagsOverVariablesOverTheFile(t *testing.T) {
	const file = `# A comment.
---
model: from-file
port: 1
max-batch-size: 1
Max_Seq_Len: 1
served_model_name: 1.10
api-key: [007, "a,b"]
drain-delay: 1m
deterministic: true
device-ids: [4, 5]
`
	t.Setenv("ALOFT_PORT", "2")
	t.Setenv("ALOFT_MAX_BATCH_SIZE", "2\n")
	for _, text := range []string{file, "\uFEFF" + strings.ReplaceAll(file, "\n", " \r\n\r\n")} {
		t.Setenv("ALOFT_CONFIG", saved(t, "c.yaml", text))
		s, _, err := settled("--port=3")
		got := fmt.Sprintln(s.model, s.port, s.engine.MaxBatchSize, s.engine.MaxSeqLen, s.ModelName, s.Keys, s.engine.Deterministic, s.engine.DeviceIDs)
		if err != nil || got != "from-file 3 2 1 1.10 [007 a,b] true [4 5]\n" || s.DrainDelay != time.Minute {
			t.Errorf("got %s, %v", got, err)
		}
	}
}

func TestServeTakesTrtllmServesSpellings(t *testing.T) {
	file := saved(t, "c.yaml", "tensor_parallel_size: 1\nkv_cache_config:\n  enable_block_reuse: false\n  max_tokens: 512\n  free_gpu_memory_fraction: 0.1\n")
	s, log, err := settled(strings.Fields("m --tokenizer m --backend pytorch --tp_size 1 --max_batch_size 8 --trust_remote_code " +
		"--reasoning_parser deepseek-r1 --kv_cache_free_gpu_memory_fraction 0.8 --log_level warning --extra_llm_api_options " + file)...)
	kv := s.engine.KVCache
	if err != nil || kv.Fraction != 0.8 || kv.Tokens != 512 || !kv.NoReuse || s.engine.MaxBatchSize != 8 || s.engine.logLevel != slog.LevelWarn {
		t.Errorf("got %+v, %v", s.engine, err)
	}
	if !strings.Contains(log, "--backend") || !strings.Contains(log, "--trust-remote-code") {
		t.Errorf("the flags without effect go unnamed in %s", log)
	}
}

func TestBadConfigFilesNameTheFault(t *testing.T) {
	for text, want := range map[string]string{
		"prot: 1":                          `unknown key "prot"`,
		"cuda_graph_config:\n  on: true":   `unknown key "cuda_graph_config.on"`,
		"max-batch-size: 1.5":              `"1.5"`,
		"port: 70000":                      "out of range",
		"port: 1\nport: 2":                 "already defined",
		"port: 1\nPORT: 2":                 "the same setting",
		"port: [1, 2]":                     "port needs a value, and has 2",
		"api-key:":                         "api-key needs a value",
		"host: &a b":                       "line 1: host must be a plain value",
		"port 8000":                        "line 1: expected a key",
		"api-key: secret\nhost: [":         "c.yaml:2: ",
		"host: caf\xe9":                    "valid UTF-8",
		"host: " + strings.Repeat("[", 99): "the nesting passes the limit",
	} {
		_, _, err := settled("m", "--config", saved(t, "c.yaml", text))
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "c.yaml:") || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestServeRefusesToStartWrongly(t *testing.T) {
	for line, want := range map[string]string{
		"":                           "no model is given",
		"M --model M":                "not both",
		"M --api-key=":               "--api-key is empty",
		"M --tls-cert a":             "go together",
		"M --tls-cert a --tls-key b": "open a",
		"M --stall-timeout 0s":       "--stall-timeout",
		"M --ep_size 2":              "only 1",
		"M --config absent.yaml":     "absent.yaml",
		"../../serve/triton/repository/testdata/repository": "give it as --model-repository",
		"M --tokenizer absent":                              "absent/tokenizer.json",
	} {
		o := invoke(t, "", strings.Fields("serve --port=0 --device=cpu "+strings.ReplaceAll(line, "M", tinyLlama))...)
		if o.status != 1 || !strings.Contains(o.stderr, want) {
			t.Errorf("%s: got %+v, want %q", line, o, want)
		}
	}
	t.Setenv("ALOFT_API_KEY", "")
	if o := invoke(t, "", "serve", tinyLlama, "--port=0"); !strings.Contains(o.stderr, "--api-key is empty") {
		t.Errorf("got %+v", o)
	}
}

func TestTheOtherPortsFollowThePortOrAreOff(t *testing.T) {
	for line, want := range map[string]string{
		"":                                     "8001 8002",
		"--port 0":                             "0 0",
		"--port 9000 --grpc-port OFF":          " 9002",
		"--grpc-port 50051 --metrics-port off": "50051 ",
	} {
		s, _, err := settled(strings.Fields("m " + line)...)
		if got := s.sidePort(s.triton.grpcPort, 1) + " " + s.sidePort(s.triton.metricsPort, 2); err != nil || got != want {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add("a: 1\nb:\n  c: [x, 'y']\nd: |\n  e\n")
	f.Fuzz(func(t *testing.T, text string) {
		if settings, err := parseConfig(input.File{Text: text}); err == nil && settings[""] != nil {
			t.Errorf("accepted %q", settings)
		}
	})
}
