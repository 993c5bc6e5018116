// Package plan says, from a model's config alone, which precisions and layouts fit on some GPUs, and
// predicts their speed. Memory is planned by the engine's own code. docs/gpus.md gives the method.
package plan

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
)

// Load is the requests to predict for.
type Load struct {
	InputLen  int `json:"input_len"`
	OutputLen int `json:"output_len"`
	// Concurrency limits the requests that one replica runs at once. 0 means as many as fit.
	Concurrency int `json:"concurrency"`
}

// maxLen is far above any context length, and small enough that multiplying two lengths cannot overflow.
const maxLen = 1 << 30

func (l Load) validate() error {
	within := func(flag string, value, least int) error {
		if value < least || value > maxLen {
			return fmt.Errorf("%s is %d, and must be from %d to %d", flag, value, least, maxLen)
		}
		return nil
	}
	return cmp.Or(within("--input-len", l.InputLen, 1), within("--output-len", l.OutputLen, 1), within("--concurrency", l.Concurrency, 0))
}

// Question is what to plan.
type Question struct {
	Model   string
	Machine *Machine
	Load    Load
	// Options are the engine's. If Quantization is empty or a size of the layout is 0, every choice for it is tried.
	Options resolve.Options
	// Flags are added to the printed command. They carry the Options that a Setup does not cover.
	Flags []string
}

// Precision is the formats of weights and of the cache, as their flags name them.
type Precision struct {
	Quantization string `json:"quantization"`
	KVCacheDType string `json:"kv_cache_dtype"`
}

// Setup is one way to run the model.
type Setup struct {
	Precision
	world.Layout
}

// Fit is a setup that can serve the load.
type Fit struct {
	Setup
	// Copies is the number of replicas that fit on the machine.
	Copies int `json:"copies"`
	// Memory is the plan of the GPU with the least room, and DeviceBytes is its total.
	resolve.Memory
	DeviceBytes int64  `json:"device_bytes"`
	MaxSeqLen   int    `json:"max_seq_len"`
	Predicted   Speed  `json:"predicted"`
	Command     string `json:"command"`
}

// throughput returns the output tokens a second of all replicas together.
func (f Fit) throughput() float64 { return float64(f.Copies) * f.Predicted.OutputTokensPerS }

// Misfit is a setup that cannot serve the load.
type Misfit struct {
	Setup
	Reason string `json:"reason"`
}

// Report answers a Question. Its JSON is a contract.
type Report struct {
	Model   string   `json:"model"`
	Machine *Machine `json:"machine"`
	Load
	// Best has the greatest throughput in the most exact precision that fits.
	Best    Fit      `json:"best"`
	Fits    []Fit    `json:"fits"`
	Misfits []Misfit `json:"misfits"`
}

// Answer tries every setup, and returns an error if none fits.
func (q Question) Answer(ctx context.Context) (*Report, error) {
	if err := q.Load.validate(); err != nil {
		return nil, err
	}
	if _, err := q.Options.Normalized(); err != nil { // before any download
		return nil, err
	}
	files, err := source.FindConfig(ctx, q.Model, q.Options.Revision)
	if err != nil {
		return nil, err
	}
	settled, err := resolve.Settle(files, q.Options, 0)
	if err != nil {
		return nil, err
	}
	setups, err := q.setups(settled.Architecture)
	if err != nil {
		return nil, err
	}
	fits, reasons := make([]Fit, len(setups)), make([]error, len(setups))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, setup := range setups {
		group.Go(func() error {
			if ctx.Err() == nil {
				fits[i], reasons[i] = q.try(files, setup)
			}
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	r := &Report{Model: q.Model, Machine: q.Machine, Load: q.Load, Misfits: []Misfit{}}
	for i, fit := range fits {
		if reasons[i] != nil {
			r.Misfits = append(r.Misfits, Misfit{setups[i], invalid.AsFlags(reasons[i].Error())})
			continue
		}
		if r.Fits == nil || fit.Precision == r.Best.Precision && fit.throughput() > r.Best.throughput() {
			r.Best = fit
		}
		r.Fits = append(r.Fits, fit)
	}
	if r.Fits == nil {
		last := r.Misfits[len(r.Misfits)-1]
		return nil, fmt.Errorf("nothing fits on %d x %s; with %v and %v, %s", q.Machine.Count, q.Machine.GPU, last.Precision, last.Layout, last.Reason)
	}
	return r, nil
}

func (q Question) try(files source.Source, setup Setup) (Fit, error) {
	o, m := q.Options, q.Machine
	o.Quantization, o.KVCacheDType, o.Layout = setup.Quantization, setup.KVCacheDType, setup.Layout
	gpu := world.Device{TotalBytes: m.spec.memoryMiB << 20, FreeBytes: m.FreeBytes}
	r, err := resolve.Resolve(resolve.Files{Model: files}, o, resolve.Alike(resolve.CUDA, o.Layout, gpu, m.spec.Footprint))
	if err != nil {
		return Fit{}, err
	}
	if tokens := q.Load.InputLen + q.Load.OutputLen; tokens > r.Config.MaxSeqLen {
		return Fit{}, fmt.Errorf("a request has %d tokens, and the context only %d", tokens, r.Config.MaxSeqLen)
	}
	return Fit{
		Setup: setup, Copies: m.Count / setup.Size(),
		Memory: r.Memory, DeviceBytes: r.Memory.DeviceBytes(), MaxSeqLen: r.Config.MaxSeqLen,
		Predicted: predict(r, roofline{m.spec.ceilings(), r.Config, m.wiring(setup.Layout), m.spec.GPU}, q.Load),
		Command:   q.command(setup),
	}, nil
}

// setups come in order of precision, the most exact first, and end with the one that needs least memory.
func (q Question) setups(shape *model.Config) (setups []Setup, err error) {
	layouts, err := q.layouts(shape)
	precisions := []Precision{{"none", "auto"}, {"fp8", "fp8"}, {"int8", "auto"}, {"int4", "auto"}}
	asked := strings.ToLower(q.Options.Quantization)
	if shape.Latent { // which has no FP8 cache
		precisions[1].KVCacheDType = "auto"
	}
	if own := shape.Quantized.Format; own != op.Unquantized && (asked == "" || asked == "none") {
		asked = own.Name
	}
	if asked != "" {
		precisions = []Precision{{asked, "auto"}}
	}
	for _, precision := range precisions {
		precision.KVCacheDType = cmp.Or(strings.ToLower(q.Options.KVCacheDType), precision.KVCacheDType)
		for _, layout := range layouts {
			setups = append(setups, Setup{precision, layout})
		}
	}
	return setups, err
}

// layouts lists the parallel layouts that the model and the options allow, smallest first. Unless the
// options ask for it, a layout's size divides the number of GPUs or is a power of two.
func (q Question) layouts(shape *model.Config) (layouts []world.Layout, _ error) {
	asked, gpus := q.Options.Layout, q.Machine.Count
	least := world.Layout{TP: max(asked.TP, 1), PP: max(asked.PP, 1), CP: max(asked.CP, 1)}
	if least.Size() > gpus {
		return nil, fmt.Errorf("%v takes %d GPUs, and there are %d", least, least.Size(), gpus)
	}
	choices := func(asked, total int) (sizes []int) {
		for size := total; size > 0; size-- {
			if total%size == 0 && (asked == 0 || size == asked) {
				sizes = append(sizes, size)
			}
		}
		return sizes
	}
	for size := 1; size <= gpus; size++ {
		if gpus%size != 0 && bits.OnesCount(uint(size)) > 1 && size != least.Size() {
			continue
		}
		for _, cp := range choices(asked.CP, size) {
			for _, pp := range choices(asked.PP, size/cp) {
				layouts = append(layouts, world.Layout{TP: size / cp / pp, PP: pp, CP: cp})
			}
		}
	}
	return slices.DeleteFunc(layouts, func(l world.Layout) bool {
		return asked.TP != 0 && l.TP != asked.TP || shape.CheckLayout(l) != nil
	}), shape.CheckLayout(least)
}
