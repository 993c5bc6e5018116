package cli

import (
	"errors"
	"log/slog"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// trtllmNames maps the names of trtllm-serve's flags, and the keys of its YAML file, to aloft's.
var trtllmNames = map[string]string{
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
}

// needless says why each of these trtllm-serve flags has no effect in aloft.
var needless = map[string]string{
	"backend":                 "--device chooses the back end",
	"max-beam-width":          "each request chooses its width",
	"num-postprocess-workers": "each request decodes its own text",
	"trust-remote-code":       "no code from a checkpoint is ever run",
	"reasoning-parser":        "the chat template says how to find the reasoning",
	"enable-chunked-prefill":  "long prompts always run in chunks",
}

// addTrtllmFlags makes trtllm-serve command lines work unchanged. The flags are hidden from the help.
func addTrtllmFlags(flags *pflag.FlagSet) {
	add := func(name string, set func(string) error) {
		flags.VarPF(value{"value", set}, name, "", "").Hidden = true
	}
	for name := range needless {
		add(name, func(string) error { return nil })
	}
	flags.Lookup("trust-remote-code").NoOptDefVal = "true"
	flags.Lookup("enable-chunked-prefill").NoOptDefVal = "true"
	add("ep-size", func(size string) error {
		if size != "1" {
			return errors.New("there is no expert parallelism, so only 1 is supported")
		}
		return nil
	})
	add("enable-block-reuse", func(text string) error {
		reuse, err := strconv.ParseBool(text)
		if err != nil || flags.Changed("no-prefix-reuse") {
			return err
		}
		return flags.Set("no-prefix-reuse", strconv.FormatBool(!reuse))
	})
	for theirs, ours := range trtllmNames {
		if !strings.Contains(theirs, ".") {
			add(theirs, func(text string) error { return flags.Set(ours, text) })
		}
	}
	acceptTrtllmLevels(flags)
}

func acceptTrtllmLevels(flags *pflag.FlagSet) {
	level := flags.Lookup("log-level")
	setLevel := level.Value.Set
	level.Value = value{"level", func(name string) error {
		return setLevel(trtllmLevels.Replace(strings.ToLower(name)))
	}}
}

var trtllmLevels = strings.NewReplacer("internal_error", "error", "warning", "warn", "verbose", "debug", "trace", "debug")

func logNeedlessFlags(flags *pflag.FlagSet, log *slog.Logger) {
	flags.Visit(func(flag *pflag.Flag) {
		if reason, ok := needless[flag.Name]; ok {
			log.Warn("a flag has no effect", "flag", "--"+flag.Name, "reason", reason)
		}
	})
}
