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

// ReadShape takes the names that Open takes, but for engines and TensorRT-LLM's checkpoints, and
// downloads no weights. It refuses the options that are wrong on any device.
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

// Summary is that of model.Config.
func (m *Shape) Summary() string { return m.source.architecture.Summary() }

// CheckLayout says why the model cannot be divided in that way, if it cannot.
func (m *Shape) CheckLayout(l world.Layout) error { return m.source.architecture.CheckLayout(l) }

// DryRunResult is what Open would settle on.
type DryRunResult struct {
	Plan
	Config op.Config
	// Stages has the program of each pipeline stage's first rank, which has the most to hold and to do.
	Stages []*op.Program
}

// DryRun takes Open's decisions for o.Layout on GPUs of one kind, each with so many bytes free.
func (m *Shape) DryRun(o Options, card cuda.GPU, freeBytes int64) (DryRunResult, error) {
	o.Device = "cuda"
	return m.dryRun(o, card.Footprint, freeBytes)
}

// DryRunOnCPU takes Open's decisions for one rank on this machine's processor.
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
