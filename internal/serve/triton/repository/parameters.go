package repository

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

const tokenizerDir = "tokenizer_dir"

var batchingTypes = map[string]sched.Batching{"inflight_fused_batching": sched.Fused, "inflight_batching": sched.Fused, "v1": sched.Static}

type setter func(m *Model, value string) error

// parameters lists the parameters that have an effect, by the kind of model. A flag overrides an engine parameter.
var parameters = map[trtllm.Kind]map[string]setter{
	trtllm.Preprocessing:  {tokenizerDir: readByLink, "add_special_tokens": boolean(func(m *Model, on bool) { m.BarePrompt = !on })},
	trtllm.Postprocessing: {tokenizerDir: readByLink, "skip_special_tokens": boolean(func(m *Model, on bool) { m.KeepSpecial = !on })},
	trtllm.BLS:            {"tensorrt_llm_model_name": readByLink, "accumulate_tokens": boolean(func(m *Model, on bool) { m.Accumulate = on })},
	trtllm.Tokens: {
		"gpt_model_path": func(m *Model, path string) error {
			m.Weights = path
			return nil
		},
		"exclude_input_in_output": boolean(func(m *Model, on bool) { m.ExcludeInput = on }),
		"enable_kv_cache_reuse":   boolean(func(m *Model, on bool) { m.Options.KVCache.NoReuse = m.Options.KVCache.NoReuse || !on }),
		"gpt_model_type":          option(func(m *Model) *sched.Batching { return &m.Options.Policy.Batching }, oneOf(batchingTypes)),
		"batch_scheduler_policy": option(func(m *Model) *sched.Capacity { return &m.Options.Policy.Capacity },
			oneOf(map[string]sched.Capacity{"guaranteed_no_evict": sched.NoEvict, "max_utilization": sched.MaxUtilization})),
		"max_tokens_in_paged_kv_cache": option(func(m *Model) *int { return &m.Options.KVCache.Tokens }, strconv.Atoi),
		"kv_cache_free_gpu_mem_fraction": option(func(m *Model) *float64 { return &m.Options.KVCache.Fraction },
			func(text string) (float64, error) { return strconv.ParseFloat(text, 64) }),
		"kv_cache_host_memory_bytes": option(func(m *Model) *int64 { return &m.Options.KVCache.HostBytes },
			func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }),
		"lora_cache_max_adapter_size": option(func(m *Model) *int { return &m.Options.LoRA.MaxRank }, strconv.Atoi),
		"lora_cache_host_memory_bytes": option(func(m *Model) *int64 { return &m.Options.LoRA.CacheBytes },
			func(text string) (int64, error) { return strconv.ParseInt(text, 10, 64) }),
		"gpu_device_ids": setDevices,
	},
}

// parameter is "" for one that is absent or was never filled in.
func (m *Model) parameter(name string) string {
	if value := strings.TrimSpace(m.Parameters[name].GetStringValue()); !isUnfilled(value) {
		return value
	}
	return ""
}

// applyParameters skips a value that it cannot parse, as NVIDIA's backend does.
func (m *Model) applyParameters() {
	for _, name := range slices.Sorted(maps.Keys(m.Parameters)) {
		switch value, set := m.parameter(name), parameters[m.Kind][name]; {
		case value == "":
		case set == nil:
			m.Notes = append(m.Notes, fmt.Sprintf("the parameter %s has no effect", name))
		case set(m, value) != nil:
			m.Notes = append(m.Notes, fmt.Sprintf("the parameter %s cannot be %q, and keeps its default", name, value))
		}
	}
	if cache := &m.Options.KVCache; cache.NoReuse && cache.HostBytes > 0 {
		cache.HostBytes = 0
		m.Notes = append(m.Notes, "the host's KV cache has no effect without enable_kv_cache_reuse")
	}
}

func readByLink(*Model, string) error { return nil }

func boolean(set func(*Model, bool)) setter {
	parse := oneOf(map[string]bool{
		"true": true, "t": true, "yes": true, "y": true, "1": true, "false": false, "f": false, "no": false, "n": false, "0": false,
	})
	return func(m *Model, text string) error {
		on, err := parse(text)
		if err == nil {
			set(m, on)
		}
		return err
	}
}

func option[T comparable](field func(*Model) *T, parse func(string) (T, error)) setter {
	return func(m *Model, text string) error {
		value, err := parse(text)
		if err == nil {
			*field(m) = cmp.Or(*field(m), value)
		}
		return err
	}
}

func oneOf[T any](choices map[string]T) func(string) (T, error) {
	return func(text string) (T, error) {
		value, known := choices[strings.ToLower(text)]
		if !known {
			return value, errors.ErrUnsupported
		}
		return value, nil
	}
}

// setDevices takes the GPUs of the first instance, since aloft starts only one instance of an engine.
func setDevices(m *Model, text string) error {
	text, others, _ := strings.Cut(text, ";")
	if others != "" {
		m.Notes = append(m.Notes, "gpu_device_ids names several instances, and only the first is started")
	}
	var ids []int
	for field := range strings.SplitSeq(text, ",") {
		id, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil {
			return err
		}
		ids = append(ids, id)
	}
	if m.Options.Device == "cpu" {
		m.Notes = append(m.Notes, fmt.Sprintf("the parameter gpu_device_ids has no effect with %v cpu", invalid.Device))
	} else if m.Options.DeviceIDs == nil {
		m.Options.DeviceIDs = ids
	}
	return nil
}
