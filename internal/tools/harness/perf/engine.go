package perf

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/tools/bench"
	"github.com/aloft/aloft/internal/tools/harness/child"
	"github.com/aloft/aloft/internal/tools/harness/workspace"
)

// The label cpp times this many batches, after this many warm-up batches.
const cppBatches, cppWarmUps = 10, 3

// Engine is a case as one binary has built it.
type Engine struct {
	*Case
	aloft child.Aloft
	path  string
}

func flag(name string, value any) string { return fmt.Sprint("--", name, "=", value) }

// Build writes the case's engine, and then loads it once with the smallest KV cache. Loading packs the
// weights and compiles the kernels, which corresponds to the part of TensorRT's build that needs a GPU.
// role keeps two binaries' engines apart.
func (c *Case) Build(ctx context.Context, aloft child.Aloft, space *workspace.Workspace, role string) (*Engine, []Value, error) {
	source, err := c.source(space)
	e := &Engine{c, aloft, source}
	if err != nil || !c.builds() {
		return e, nil, err
	}
	if err := e.allocatePaths(space, role+"-"+c.Name.String()); err != nil {
		return nil, nil, err
	}
	args := slices.Concat([]string{"build", source, flag("output-dir", e.path), "--json"}, c.modelFlags(c.options.MaxBatchSize, c.options.MaxSeqLen))
	built, err := child.Run[struct {
		Seconds   float64 `json:"seconds"`
		PeakBytes float64 `json:"peak_memory_bytes"`
		Bytes     float64 `json:"bytes"`
	}](ctx, aloft, args...)
	if err != nil {
		return nil, nil, err
	}
	loaded, _, err := e.bench(ctx, e.path, flag("device", c.options.Device), flag("kv-cache-tokens", max(c.options.MaxSeqLen, 2)),
		"--input-len=1", "--output-len=1", "--requests=1")
	if err != nil {
		return nil, nil, err
	}
	v := values{command: aloft.Line(args...)}
	v.add(BuildTime, built[0].Seconds+loaded[0].StartupS)
	v.add(buildCPUMemory, max(built[0].PeakBytes, float64(loaded[0].PeakResidentBytes))/megabyte)
	if loaded[0].Engine.Device == "cuda" {
		v.add(buildGPUMemory, float64(loaded[0].PeakDeviceBytes)/float64(c.Name.GPUs)/megabyte)
	}
	v.add(engineSize, built[0].Bytes/megabyte)
	return e, v.list, nil
}

// allocatePaths chooses the engine's folder and an empty kernel cache, so that earlier runs do not affect a
// build's measures.
func (e *Engine) allocatePaths(space *workspace.Workspace, name string) (err error) {
	if e.path, err = space.Path(workspace.Engines, name); err != nil {
		return err
	}
	if e.aloft.KernelCache, err = space.Path(workspace.Kernels, name); err != nil {
		return err
	}
	return os.RemoveAll(e.aloft.KernelCache)
}

// source returns the checkpoint, or a bare config.
func (c *Case) source(space *workspace.Workspace) (string, error) {
	if c.model.dir != "" {
		return c.model.dir, nil
	}
	path, err := space.Path(workspace.Shapes, c.Name.Model)
	if err != nil {
		return "", err
	}
	return path, os.WriteFile(path, c.model.config, 0o666)
}

// modelFlags are those that build, bench and serve all take.
func (c *Case) modelFlags(maxBatchSize, maxSeqLen int) []string {
	o := c.options
	return []string{
		flag("dtype", o.DType), flag("quantization", o.Quantization), flag("tp-size", o.Layout.TP), flag("pp-size", o.Layout.PP),
		flag("max-batch-size", maxBatchSize), flag("max-num-tokens", o.MaxNumTokens), flag("max-seq-len", maxSeqLen),
	}
}

// open returns the arguments that bench and serve need to open the engine for a run.
func (e *Engine) open(run Name) []string {
	o := e.options
	return slices.Concat([]string{
		e.path, flag("device", o.Device), flag("kv-cache-dtype", o.KVCacheDType), flag("kv-cache-fraction", o.KVCache.Fraction),
		flag("batching-type", o.Policy.Batching), flag("scheduler-policy", o.Policy.Capacity),
	}, e.modelFlags(run.batch()*run.Beams, run.length().Input+run.length().Output))
}

// load returns the flags of bench that describe a run's requests, and how many of its reports are warm-ups.
func (n Name) load() (flags []string, warmUps int) {
	requests := fmt.Sprint(n.Requests)
	batches := func(count int) string { return strings.Repeat(fmt.Sprint(",", n.batch()), count)[1:] }
	switch {
	case n.Dialect == Inflight:
		requests = fmt.Sprint(inflightRequests)
	case n.Dialect == PythonBackend:
		requests = batches(n.Repeats)
	case n.Runtime == "cpp":
		requests, warmUps = batches(cppWarmUps+cppBatches), cppWarmUps
	}
	flags = []string{flag("input-len", n.length().Input), flag("output-len", n.length().Output), flag("requests", requests), flag("concurrency", n.Concurrency)}
	if n.Beams > 1 {
		flags = append(flags, flag("beam-width", n.Beams))
	}
	if n.LoRAs > 0 {
		flags = append(flags, flag("loras", n.LoRAs), flag("lora-rank", loraRank))
	}
	return flags, warmUps
}

func (e *Engine) bench(ctx context.Context, args ...string) (_ []bench.Report, command string, _ error) {
	args = slices.Concat([]string{"bench"}, args, []string{"--json"})
	reports, err := child.Run[bench.Report](ctx, e.aloft, args...)
	return reports, e.aloft.Line(args...), err
}

// Measure measures one of the name's Runs, in new processes.
func (e *Engine) Measure(ctx context.Context, run Name) ([]Value, error) {
	var v values
	load, warmUps := run.load()
	if run.Dialect != Main || run.Runtime == "serve" {
		if err := e.measureServed(ctx, &v, run); err != nil {
			return nil, err
		}
	}
	if run.Runtime == "serve" { // the server is timed separately, so this run measures only memory
		load = []string{"--input-len=1", "--output-len=1", "--requests=1"}
	}
	reports, command, err := e.bench(ctx, slices.Concat(e.open(run), load)...)
	if err != nil {
		return nil, err
	}
	if v.command = command; run.Runtime != "serve" {
		if err := v.addTimes(run, reports[min(warmUps, len(reports)-1):]); err != nil {
			return nil, err
		}
	}
	v.addMemory(run, reports[len(reports)-1])
	return v.list, nil
}

// addTimes adds the means of the reports.
func (v *values) addTimes(run Name, reports []bench.Report) error {
	var seconds, requests, firstToken, laterToken float64
	count, outputLen := float64(len(reports)), run.length().Output
	for _, r := range reports {
		if r.Completed == 0 || r.Completed != r.Requests || r.OutputTokens < r.Requests*outputLen {
			return fmt.Errorf("%d of %d requests completed, with %d tokens in all where each asked for %d", r.Completed, r.Requests, r.OutputTokens, outputLen)
		}
		seconds, requests = seconds+r.DurationS, requests+float64(r.Completed)
		firstToken, laterToken = firstToken+r.TTFT.Mean/count, laterToken+r.TPOT.Mean/count
	}
	requestMS := firstToken + laterToken*float64(outputLen-1)
	if run.Runtime == "serve" {
		v.add(inferenceTime, requestMS)
	} else {
		v.add(inferenceTime, 1e3*seconds/count)
	}
	v.add(tokenThroughput, requests*float64(outputLen)/seconds)
	v.add(seqThroughput, requests/seconds)
	v.add(seqLatency, requestMS)
	v.add(firstTokenTime, firstToken)
	v.add(outputTokenTime, laterToken)
	return nil
}

func (v *values) addMemory(run Name, r bench.Report) {
	if r.Engine.Device == "cuda" {
		v.add(peakGPUMemory, float64(r.PeakDeviceBytes)/float64(run.GPUs)/gigabyte)
		v.add(contextMemory, float64(r.Engine.ScratchBytes)/megabyte)
	}
	v.add(kvCacheSize, float64(r.Engine.KVBytes)/gigabyte)
	if run.Runtime != "serve" {
		v.add(peakCPUMemory, float64(r.PeakResidentBytes)/megabyte)
	}
}
