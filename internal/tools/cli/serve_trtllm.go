package cli

import (
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// trtllmServe is the flags of trtllm-serve.
var trtllmServe = dialect{
	names: map[string]string{
		"extra-llm-api-options":                    "config",
		"free-gpu-memory-fraction":                 "kv-cache-fraction",
		"kv-cache-free-gpu-memory-fraction":        "kv-cache-fraction",
		"kv-cache-config.free-gpu-memory-fraction": "kv-cache-fraction",
		"kv-cache-config.max-tokens":               "kv-cache-tokens",
		"kv-cache-config.dtype":                    "kv-cache-dtype",
		"kv-cache-config.host-cache-size":          "host-cache-size",
		"kv-cache-config.tokens-per-block":         "tokens-per-block",
		"kv-cache-config.enable-block-reuse":       "enable-block-reuse",
		"tensor-parallel-size":                     "tp-size",
		"context-parallel-size":                    "cp-size",
		"pipeline-parallel-size":                   "pp-size",
		"moe-expert-parallel-size":                 "ep-size",

		"scheduler-config.capacity-scheduler-policy": "scheduler-policy",
		"scheduler-config.context-chunking-policy":   "chunking-policy",
	},
	only: map[string]string{"ep-size": "1"},
	needlessValues: map[string]string{
		"backend":                 "--device chooses the back end",
		"max-beam-width":          "each request chooses its width",
		"num-postprocess-workers": "each request decodes its own text",
		"reasoning-parser":        "the chat template says how to find the reasoning",
	},
	needlessSwitches: map[string]string{
		"trust-remote-code":      "no code from a checkpoint is ever run",
		"enable-chunked-prefill": "long prompts always run in chunks",
	},
}

func (s *serveCommand) addTrtllmFlags(flags *pflag.FlagSet) {
	trtllmServe.add(flags, &s.needless)
	addHidden(flags, "enable-block-reuse", func(text string) error {
		reuse, err := strconv.ParseBool(text)
		if err != nil {
			return err
		}
		return setUnlessGiven(flags, "no-prefix-reuse", !reuse)
	})
	acceptTrtllmLevels(flags)
}

func acceptTrtllmLevels(flags *pflag.FlagSet) {
	respell(flags, "log-level", func(name string) string { return trtllmLevels.Replace(strings.ToLower(name)) })
}

var trtllmLevels = strings.NewReplacer("internal_error", "error", "warning", "warn", "verbose", "debug", "trace", "debug")
