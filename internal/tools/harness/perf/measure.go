package perf

// Measure is a kind of result. Its megabytes and gigabytes are binary, as TensorRT-LLM's are.
type Measure struct {
	Name, Unit     string
	HigherIsBetter bool
	// Slack is a change that is never a regression, in the measure's unit.
	Slack float64
}

// The measures, under TensorRT-LLM's names where it has them.
var (
	BuildTime      = &Measure{Name: "build_time", Unit: "s", Slack: 30}
	buildCPUMemory = &Measure{Name: "build_peak_cpu_memory", Unit: "MB", Slack: 100}
	buildGPUMemory = &Measure{Name: "build_peak_gpu_memory", Unit: "MB", Slack: 100}
	engineSize     = &Measure{Name: "engine_size", Unit: "MB"}

	latency         = &Measure{Name: "latency", Unit: "ms"}
	inferenceTime   = &Measure{Name: "inference_time", Unit: "ms"}
	tokenThroughput = &Measure{Name: "token_throughput", Unit: "tokens/s", HigherIsBetter: true}
	seqThroughput   = &Measure{Name: "seq_throughput", Unit: "requests/s", HigherIsBetter: true}
	seqLatency      = &Measure{Name: "seq_latency", Unit: "ms"}
	firstTokenTime  = &Measure{Name: "first_token_time", Unit: "ms"}
	outputTokenTime = &Measure{Name: "output_token_time", Unit: "ms"}

	peakGPUMemory = &Measure{Name: "inference_peak_gpu_memory", Unit: "GB", Slack: 0.1}
	contextMemory = &Measure{Name: "context_gpu_memory", Unit: "MB", Slack: 50}
	kvCacheSize   = &Measure{Name: "kv_cache_size", Unit: "GB", HigherIsBetter: true, Slack: 0.1}
	peakCPUMemory = &Measure{Name: "inference_peak_cpu_memory", Unit: "MB", Slack: 50}
)

const (
	megabyte = 1 << 20
	gigabyte = 1 << 30
)

// Value is what a command measured.
type Value struct {
	*Measure
	Amount  float64
	Command string
}

// ResultName is the last part of a result's id.
func ResultName(measure string, run Name) string {
	return "test_perf_metric_" + measure + "[" + run.String() + "]"
}

// values collects the results of a stage, with the most important one first.
type values struct {
	list    []Value
	command string
}

// add leaves out a 0, which means that there was nothing to measure.
func (v *values) add(m *Measure, amount float64) {
	if amount > 0 {
		v.list = append(v.list, Value{m, amount, v.command})
	}
}
