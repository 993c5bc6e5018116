package cli

import (
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/tools/harness/input"
)

// settled reads a command line of serve, with its variables and file, and starts nothing.
func settled(args ...string) (s *serveCommand, log string, err error) {
	s = new(serveCommand)
	var stderr strings.Builder
	cmd := s.command()
	cmd.SetGlobalNormalizationFunc(newRoot().GlobalNormalizationFunc())
	cmd.SetErr(&stderr)
	if args, err = fromArgparse(cmd.Flags(), args); err != nil {
		return s, "", err
	}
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
		got := fmt.Sprintln(s.models[0], s.port, s.engine.MaxBatchSize, s.engine.MaxSeqLen, s.ModelName, s.Keys, s.engine.Deterministic, s.engine.DeviceIDs)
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

func TestServeTakesVLLMsSpellings(t *testing.T) {
	s, log, err := settled(strings.Fields("m --max-model-len 32K --gpu-memory-utilization 0.9 -tp 2 --pipeline_parallel_size=3 --max-num-seqs 8 " +
		"--max-num-batched-tokens 2.5k --dtype half --kv-cache-dtype fp8_e4m3 -q awq --block-size 64 --no-enable-prefix-caching " +
		"--generation-config vllm --enable-auto-tool-choice --tool-call-parser hermes --api-key a b --enforce-eager " +
		"--language-model-only --limit-mm-per-prompt {} --enable-lora --lora-modules x=1 y=2 --served-model-name n")...)
	want := engine.Options{
		Device: "auto", DType: "float16", KVCacheDType: "fp8", Quantization: "none", Layout: world.Layout{TP: 2, PP: 3},
		MaxBatchSize: 8, MaxNumTokens: 2500, MaxSeqLen: 32768, MaxQueueSize: 4096, Policy: s.engine.Policy, NoSamplingDefaults: true,
		KVCache: engine.KVCacheOptions{GPUUtilization: 0.9, TokensPerBlock: 64, NoReuse: true},
		LoRA:    engine.LoRAOptions{Adapters: []engine.NamedAdapter{{Name: "x", Dir: "1"}, {Name: "y", Dir: "2"}}},
	}
	if err != nil || !reflect.DeepEqual(s.engine.Options, want) || fmt.Sprint(s.models, s.Keys, s.ModelName) != "[m] [a b]n" {
		t.Errorf("got %+v with the models %v and the keys %v, %v", s.engine.Options, s.models, s.Keys, err)
	}
	for _, flag := range []string{"--quantization", "--enable-auto-tool-choice", "--tool-call-parser", "--enforce-eager", "--enable-lora", "--language-model-only"} {
		if strings.Count(log, `"flag":"`+flag+`"`) != 1 {
			t.Errorf("%s is not named once in %s", flag, log)
		}
	}

	file := saved(t, "c.yaml", "max-model-len: 4k\nmax_num_seqs: 3\nenable-prefix-caching: false\ntrust-remote-code: true\n")
	if s, _, err = settled("m", "--config", file, "--max-num-seqs", "5"); err != nil || s.engine.MaxSeqLen != 4000 || s.engine.MaxBatchSize != 5 || !s.engine.KVCache.NoReuse {
		t.Errorf("got %+v, %v", s.engine.Options, err)
	}
	if s, _, err = settled("m", "--max-model-len", "-1"); err != nil || s.engine.MaxSeqLen != 0 {
		t.Errorf("got %+v, %v", s.engine.Options, err)
	}
}

func TestAKeyIsNeverTakenForAModel(t *testing.T) {
	for line, want := range map[string]string{
		"--api-key a m":                            "[m] [a]",
		"m n --api-key a b":                        "[m n] [a b]",
		"--port 1 --deterministic m --api_key=a b": "[m] [a b]",
		"--api-key a b --model m":                  "[m] [a b]",
		"m --api-key -tp --port 1 n":               "[m n] [-tp]",
	} {
		if s, _, err := settled(strings.Fields(line)...); err != nil || fmt.Sprint(s.models, s.Keys) != want {
			t.Errorf("%s: got the models %v and the keys %v, %v", line, s.models, s.Keys, err)
		}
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
		"M M":                        "two models have the name",
		"M b --served-model-name x":  "gives 1 names to 2 models",
		"M b --lora a=b":             "--lora applies to one model",
		"--api-key a b M":            "put the models first",
		"M -dp 2":                    "only 1",
		"M --hf-overrides {}":        "unknown flag",
		"M --generation-config dir":  "only auto or vllm",
		"M --max-model-len 1K --kv-cache-tokens 256": "--max-seq-len is 1024, and the KV cache holds only 256",
		"M --ep_size 2":          "only 1",
		"M --config absent.yaml": "absent.yaml",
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
