package cli

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

// vllm is the common flags of vllm serve. One that would change answers and that aloft cannot honour, such as
// --hf-overrides, is left out, so that it is refused.
var vllm = dialect{
	names: map[string]string{
		"max-model-len":          "max-seq-len",
		"max-num-seqs":           "max-batch-size",
		"max-num-batched-tokens": "max-num-tokens",
		"block-size":             "tokens-per-block",
		"tensor-parallel-size":   "tp-size",
		"pipeline-parallel-size": "pp-size",
		"lora-modules":           "lora",
		"ssl-certfile":           "tls-cert",
		"ssl-keyfile":            "tls-key",
	},
	only: map[string]string{"data-parallel-size": "1", "cpu-offload-gb": "0"},
	needlessValues: map[string]string{
		"tool-call-parser":             "the chat template says how tools are called",
		"chat-template-content-format": "a template gets a message's content as text",
		"guided-decoding-backend":      "aloft has one back end for structured outputs",
		"attention-backend":            "aloft has its own kernels",
		"compilation-config":           "aloft has its own kernels",
		"distributed-executor-backend": "ranks are threads of this process, or an MPI launcher's processes",
		"speculative-config":           "--draft-model and --draft-lookup turn on speculative decoding",
		"scheduling-policy":            "requests run in the order of their priority, and then of their arrival",
		"swap-space":                   "--host-cache-size keeps evicted blocks in host memory",
		"max-cpu-loras":                "--lora-cache-size bounds the adapters in host memory",
		"download-dir":                 "HF_HUB_CACHE names the folder for downloads",
		"load-format":                  "the files say what format they are in, and a bare config.json gets random weights",
		"tokenizer-mode":               "the files say which tokenizer they hold",
		"seed":                         "each request has its own seed",
		"max-logprobs":                 "the limit on log-probabilities is fixed",
		"limit-mm-per-prompt":          "aloft takes only text",
		"uvicorn-log-level":            "--log-level sets what is logged",
	},
	needlessSwitches: map[string]string{
		"enable-auto-tool-choice":      "tool_choice auto always works",
		"enable-lora":                  "--lora, --lora-root or --max-loras turns adapters on",
		"enable-prompt-tokens-details": "usage always has the cached tokens",
		"enable-expert-parallel":       "tensor parallelism shards each expert",
		"language-model-only":          "aloft takes only text",
		"enforce-eager":                "CUDA graphs are always used for decode steps",
		"async-scheduling":             "scheduling always overlaps with the device",
		"disable-custom-all-reduce":    "all-reduces are always NCCL's",
		"calculate-kv-scales":          "the scales of an FP8 KV cache always come from the weights",
		"enable-log-requests":          "--log-level sets what is logged",
		"disable-log-requests":         "--log-level sets what is logged",
		"disable-log-stats":            "statistics are at /metrics, and are not logged",
		"disable-uvicorn-access-log":   "--log-level sets what is logged",
	},
}

// checkpointMethods are vLLM's values of --quantization that only repeat what a checkpoint's config says.
var checkpointMethods = strings.Fields("awq awq_marlin gptq gptq_marlin compressed-tensors modelopt modelopt_fp4 modelopt_mixed")

func (s *serveCommand) addVLLMFlags(flags *pflag.FlagSet) {
	vllm.add(flags, &s.needless)
	respell(flags, "max-model-len", func(text string) string { return cmp.Or(map[string]string{"-1": "auto"}[text], text) })
	addSwitch(flags, "enable-prefix-caching", func(on bool) error { return setUnlessGiven(flags, "no-prefix-reuse", !on) })
	addHidden(flags, "generation-config", func(from string) error {
		s.engine.NoSamplingDefaults = from == "vllm"
		return expect(from, "auto", "vllm")
	})
	respell(flags, "quantization", func(method string) string {
		if !slices.Contains(checkpointMethods, strings.ToLower(method)) {
			return method
		}
		s.needless = append(s.needless, needlessFlag{"quantization", "a quantized checkpoint's config says how it is stored"})
		return "none"
	})
}

// acceptVLLMValues lets the engine's flags take vLLM's spellings of their values.
func acceptVLLMValues(flags *pflag.FlagSet) {
	renamed := func(names map[string]string) func(string) string {
		return func(text string) string { return cmp.Or(names[strings.ToLower(text)], text) }
	}
	respell(flags, "dtype", renamed(map[string]string{"half": "float16", "float": "float32"}))
	respell(flags, "kv-cache-dtype", renamed(map[string]string{"fp8_e4m3": "fp8"}))
	respell(flags, "max-seq-len", expandCount)
	respell(flags, "max-num-tokens", expandCount)
}

var abbreviatedCount = regexp.MustCompile(`^(\d+(?:\.\d+)?)([kKmM])$`)

// expandCount turns 32k into 32000, 32K into 32768, and auto into 0, which leaves the choice to the engine.
func expandCount(text string) string {
	if strings.EqualFold(text, "auto") {
		return "0"
	}
	parts := abbreviatedCount.FindStringSubmatch(text)
	if parts == nil {
		return text
	}
	number, _ := strconv.ParseFloat(parts[1], 64) // too large a number is infinite, which the flag refuses
	unit := map[string]float64{"k": 1e3, "K": 1 << 10, "m": 1e6, "M": 1 << 20}[parts[2]]
	return strconv.FormatFloat(math.Round(number*unit), 'f', 0, 64)
}

var (
	vllmShortFlags = map[string]string{"-tp": "--tp-size", "-pp": "--pp-size", "-dp": "--data-parallel-size", "-q": "--quantization"}
	// vllmListFlags take all the words up to the next flag.
	vllmListFlags = []string{"--api-key", "--served-model-name", "--lora-modules"}
)

// fromArgparse rewrites what Python's argparse takes and pflag does not, in the arguments of aloft serve: short
// flags of several letters, and lists. Words after the value of a list's flag continue the list if a model has been
// given, and are otherwise the model. Without this a second API key would be looked up on the hub as a model.
func fromArgparse(flags *pflag.FlagSet, args []string) (rewritten []string, _ error) {
	hasModel := slices.ContainsFunc(args, func(word string) bool { return word == "--model" || strings.HasPrefix(word, "--model=") })
	list, takesValue, modelAfterList := "", false, false
	for _, word := range args {
		switch name, value, joined := strings.Cut(word, "="); {
		case takesValue:
			takesValue = false
		case strings.HasPrefix(word, "-"):
			name = strings.ReplaceAll(cmp.Or(vllmShortFlags[name], name), "_", "-")
			if word, list, modelAfterList = name, "", false; joined {
				word += "=" + value
			}
			if slices.Contains(vllmListFlags, name) {
				list = name
			}
			flag := flags.Lookup(strings.TrimPrefix(name, "--"))
			takesValue = flag != nil && flag.NoOptDefVal == "" && !joined
		case modelAfterList:
			return nil, fmt.Errorf("the words after %s could be more of its values or more models: put the models first", list)
		case list != "" && hasModel:
			word = list + "=" + word
		default:
			hasModel, modelAfterList = true, list != ""
		}
		rewritten = append(rewritten, word)
	}
	return rewritten, nil
}
