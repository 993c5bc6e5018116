package perf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/aloft/aloft/internal/backend/cpu"
	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/world"
)

// The load of the continuous batching (in-flight) dialect. It replaces the news articles that the Triton
// backend's harness reads from a file.
const inflightRequests, inflightOutputLen = 32, 64

const loraRank = 16

// Case is a name with its model, and with the options that honour its labels.
type Case struct {
	Name    Name
	model   model
	options engine.Options
	settled *resolve.Model
}

// precision is how weights and the KV cache are stored.
type precision struct{ weights, kv string }

// precisions has the quant labels that aloft honours. A time does not depend on how weights were
// calibrated, so AWQ and GPTQ stand for their storage: 4-bit groups with scales and zero points.
var precisions = map[string]precision{
	"": {}, "full_prec": {},
	"fp8": {"fp8", "fp8"}, "fp8_gemm": {weights: "fp8"}, "fp8_kv_cache": {kv: "fp8"},
	"int8": {weights: "int8"}, "int8_weight_only": {weights: "int8"},
	"int4_wo": {weights: "int4"}, "int4_weight_only": {weights: "int4"}, "int4_weight_only_awq": {weights: "int4"},
	"int4_weight_only_gptq": {weights: "int4"}, "int4_awq": {weights: "int4"}, "w4a16_awq": {weights: "int4"},
}

// NewCase returns the case, or the reason why aloft cannot run it on any machine.
func NewCase(n Name) (*Case, error) {
	switch {
	case n.Model == "perf_sanity":
		return nil, errors.New("perf_sanity tests are described by files of TensorRT-LLM's")
	case n.Unread != "":
		return nil, errors.New("disagg_server needs disaggregated serving, which aloft does not have")
	}
	m, err := findModel(n.Model)
	if err != nil {
		return nil, err
	}
	c := &Case{Name: n, model: m}
	if err := cmp.Or(n.absentLabel(), c.setPrecision()); err != nil {
		return nil, err
	}
	c.setLimits()
	files, err := m.files()
	if err != nil {
		return nil, err
	}
	if c.settled, err = resolve.Settle(files, c.options, 0); err != nil {
		return nil, err
	}
	return c, nil
}

func (n Name) absentLabel() error {
	lacks := func(label, feature string) error {
		return fmt.Errorf("%s needs %s, which aloft does not have", label, feature)
	}
	switch {
	case n.Backend == "_autodeploy":
		return lacks(n.Backend, "PyTorch's graph compiler")
	case n.DType == "float4":
		return lacks(n.DType, "FP4")
	case n.WeightShare != -1 && n.WeightShare != 1:
		return lacks("gwp", "weights that stream from the host")
	case n.InputLens != nil:
		return lacks("input_len", "encoders")
	case n.LoRAs > 0 && n.Runtime == "serve":
		return lacks("loras with serve", "random adapters in the server")
	case n.EP > 1:
		return lacks("ep", "expert parallelism")
	case n.MoE != "":
		return lacks("moe", "a choice of kernels")
	case n.KVDType != "auto" && n.KVDType != "fp8":
		return lacks("kv_cache_dtype", "a KV cache in "+n.KVDType)
	case n.KVFraction == 0:
		return errors.New("kv_frac:0.0 leaves no KV cache")
	case n.Runtime == "serve" && n.Beams > 1:
		return lacks("beams with serve", "streamed beam search")
	}
	return nil
}

func (c *Case) setPrecision() error {
	n, o := c.Name, &c.options
	label := cmp.Or(n.Quantization, c.model.quantization)
	p, honoured := precisions[label]
	if !honoured {
		return fmt.Errorf("aloft does not have the quantization %s", label)
	}
	o.DType, o.Quantization, o.KVCacheDType = cmp.Or(n.DType, "float16"), p.weights, cmp.Or(p.kv, n.KVDType)
	if n.DType == "float8" {
		o.DType, o.Quantization = "auto", cmp.Or(p.weights, "fp8")
	}
	o.Quantization = cmp.Or(o.Quantization, "none")
	return nil
}

func (c *Case) setLimits() {
	n, o := c.Name, &c.options
	o.Layout = world.Layout{TP: n.TP, PP: n.PP, CP: 1}
	o.MaxBatchSize, o.MaxNumTokens = slices.Max(append([]int{n.MaxBatch}, n.Batches...))*n.Beams, n.MaxTokens
	o.KVCache.Fraction = n.KVFraction
	if n.LoRAs > 0 {
		o.LoRA = engine.LoRAOptions{MaxLoRAs: n.LoRAs, MaxRank: loraRank}
	}
	for _, run := range n.Runs() {
		o.MaxSeqLen = max(o.MaxSeqLen, run.length().Input+run.length().Output)
	}
	o.Policy = sched.Policy{Batching: sched.Fused, Capacity: sched.NoEvict}
	if n.StaticBatching != "" || n.Runtime == "cppmanager" && n.Mode != "plugin_ifb" {
		o.Policy.Batching = sched.Static
	} else if n.Runtime == "cppmanager" && n.Streaming != "" {
		o.Policy.Capacity = sched.MaxUtilization
	}
}

// length and batch return the single length and batch size of a name that Runs returned.
func (n Name) length() Length {
	if n.Dialect == Inflight {
		return Length{n.MaxInputLen, inflightOutputLen}
	}
	return n.Lengths[0]
}

func (n Name) batch() int { return append(slices.Clone(n.Batches), n.MaxBatch)[0] }

// Weights says where the model's weights come from.
func (c *Case) Weights() string {
	if c.model.file != "" {
		return "random, in the shape of " + c.model.file
	}
	return cmp.Or(c.model.dir, "random")
}

// Shape describes the model's family and sizes, which its name alone does not determine.
func (c *Case) Shape() string { return c.settled.Architecture.Summary() }

// Room describes a machine's resources.
type Room struct {
	// GPUs is 0 for a run on the CPU. GPU and FreeBytes describe the smallest GPU.
	GPUs      int
	GPU       cuda.GPU
	FreeBytes int64
	// DiskBytes is the disk space available for one engine.
	DiskBytes int64
}

// Fit chooses the device, or says why the machine cannot run the case.
func (c *Case) Fit(room Room) error {
	if c.Name.GPUs > max(room.GPUs, 1) {
		return fmt.Errorf("it needs %d GPUs, and the run has %d", c.Name.GPUs, room.GPUs)
	}
	if room.GPUs > 0 && c.options.DType == "float32" {
		return errors.New("float32 runs only with --device cpu")
	}
	plan, err := c.resolve(room)
	if tooLarge, ok := errors.AsType[*resolve.TooLargeError](err); ok {
		err = errors.New(tooLarge.Cause) // without the advice about flags, since a test has only labels
	}
	if err != nil {
		return fmt.Errorf("this machine cannot run it: %w", err)
	}
	c.options.Device = plan.Options.Device
	if bytes := plan.Memory.WeightBytes * int64(c.Name.GPUs); c.builds() && bytes > room.DiskBytes {
		return fmt.Errorf("its engine takes %s, and the workspace has room for %s", humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(room.DiskBytes)))
	}
	return nil
}

func (c *Case) resolve(room Room) (*resolve.Plan, error) {
	files, layout := resolve.Files{Model: c.settled.Source}, c.settled.Options.Layout
	if room.GPUs > 0 {
		return resolve.Resolve(files, c.options, resolve.Alike(resolve.CUDA, layout, world.Device{FreeBytes: room.FreeBytes}, room.GPU.Footprint))
	}
	backend, err := cpu.New(cpu.Options{})
	if err != nil {
		return nil, err
	}
	defer backend.Close()
	device, err := world.DeviceOf(backend)
	if err != nil {
		return nil, err
	}
	return resolve.Resolve(files, c.options, resolve.Alike(resolve.CPU, layout, device, backend.Footprint))
}

// builds is false for the label pytorch, which runs a checkpoint as it is.
func (c *Case) builds() bool { return c.Name.Backend == "" }
