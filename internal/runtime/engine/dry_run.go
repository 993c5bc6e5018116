package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/hub"
)

// Shape is a model of which only the config has been read. It is safe for goroutines.
type Shape struct{ source *source }

// ReadShape accepts the same names as Open, except engines and TensorRT-LLM checkpoints, and downloads no
// weights. It refuses the options that are wrong on any device.
func ReadShape(ctx context.Context, name string, o Options) (*Shape, error) {
	if err := o.normalize(); err != nil {
		return nil, err
	}
	var partial string
	errEnough := errors.New("the weights are not needed")
	path, err := hub.Resolve(ctx, name, hub.Options{Revision: o.Revision, Check: func(dir string) error {
		partial = dir
		return errEnough
	}})
	if errors.Is(err, errEnough) {
		path = partial
	} else if err != nil {
		return nil, err
	}
	s, err := sourceAt(path)
	if err != nil {
		return nil, err
	}
	if s.built != nil {
		return nil, fmt.Errorf("%s is an engine, whose precision and layout are fixed: name the model that it was built from", name)
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		s.dir = filepath.Join(path, "config.json")
	}
	if err := s.load(nil); err != nil {
		return nil, err
	}
	return &Shape{s}, cmp.Or(s.fitContext(&o), s.settleQuantization(&o))
}

// Quantization names the format of a checkpoint that is quantized already, or is empty.
func (m *Shape) Quantization() string { return m.source.quantization(&Options{}) }

// ShapeOf is ReadShape for the text of a config.json.
func ShapeOf(config []byte, o Options) (*Shape, error) {
	architecture, parseErr := model.Parse(config)
	files, filesErr := checkpoint.WithoutTensors(config, "")
	if err := cmp.Or(o.normalize(), parseErr, filesErr); err != nil {
		return nil, err
	}
	s := &source{name: "the model", files: files, architecture: architecture}
	return &Shape{s}, cmp.Or(s.fitContext(&o), s.settleQuantization(&o))
}

// Summary returns the model's family and sizes, as model.Config.Summary does.
func (m *Shape) Summary() string { return m.source.architecture.Summary() }

// CheckLayout says why the model cannot be sharded in that layout, if it cannot.
func (m *Shape) CheckLayout(l world.Layout) error { return m.source.architecture.CheckLayout(l) }

// DryRunResult is the memory plan and the configuration that Open would choose.
type DryRunResult struct {
	Plan
	Config op.Config
	// Stages has the program of each pipeline stage's first rank, which has the most to hold and to do.
	Stages []*op.Program
}

// DryRun makes Open's decisions for o.Layout on GPUs of one kind, each with freeBytes of free memory.
func (m *Shape) DryRun(o Options, gpu cuda.GPU, freeBytes int64) (DryRunResult, error) {
	o.Device = "cuda"
	return m.dryRun(o, gpu.Footprint, freeBytes)
}

// DryRunOnCPU makes Open's decisions for one rank on the local CPU.
func (m *Shape) DryRunOnCPU(o Options) (DryRunResult, error) {
	o.Device, o.Layout = "cpu", world.Single
	backend, err := openCPU(&o)
	if err != nil {
		return DryRunResult{}, err
	}
	defer backend.Close()
	return m.dryRun(o, backend.Footprint, backend.Device().FreeBytes)
}

func (m *Shape) dryRun(o Options, footprintOf func(*op.Program, op.Config) (op.Footprint, error), freeBytes int64) (r DryRunResult, err error) {
	if err := errors.Join(o.normalize(), o.Layout.Validate()); err != nil {
		return r, err
	}
	o.Log = slog.New(slog.DiscardHandler)
	if err := m.source.settleQuantization(&o); err != nil {
		return r, err
	}
	device := devices[o.Device]
	r.Config = device.config(m.source, &o)
	if err := new(Adapters).open(&o, m.source, &r.Config); err != nil {
		return r, err
	}
	var needs []world.Need
	for stage := range o.Layout.PP {
		rank := world.Rank{Layout: o.Layout}
		rank.Index = rank.InStage(stage)
		program, err := m.source.record(rank, device.weightFormats(&o))
		if err != nil {
			return r, err
		}
		footprint, err := footprintOf(program, r.Config)
		if err != nil {
			return r, err
		}
		r.Stages, needs = append(r.Stages, program), append(needs, world.Need{Footprint: footprint, FreeBytes: freeBytes})
	}
	r.Plan, err = planMemory(needs, r.Stages[0].Groups, &r.Config, &o)
	return r, err
}
