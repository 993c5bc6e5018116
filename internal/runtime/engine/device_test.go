package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

func TestDeviceChoice(t *testing.T) {
	gpu := devices["cuda"]
	defer func(open func(*Options) (op.Backend, error)) { gpu.open = open }(gpu.open)
	noDriver, noLibrary := fmt.Errorf("no driver: %w", cuda.ErrNoDevice), errors.New("NVRTC not found: install it")

	for _, c := range []struct {
		options      Options
		gpuErr       error
		device, says string
	}{
		{Options{}, nil, "cuda", "INFO.*there is a GPU"},
		{Options{}, noDriver, "cpu", "INFO.*no NVIDIA GPU"},
		{Options{}, noLibrary, "cpu", "WARN.*install it"},
		{Options{DType: "float32"}, nil, "cpu", "INFO.*float32"},
		{Options{Device: "CPU"}, nil, "cpu", "INFO.*as asked"},
		{Options{Device: "cuda"}, noLibrary, "", ""},
	} {
		gpu.open = func(*Options) (op.Backend, error) { return optest.Reference(), c.gpuErr }
		var log strings.Builder
		o := c.options
		o.Log = slog.New(slog.NewTextHandler(&log, nil))
		if err := o.normalize(); err != nil {
			t.Fatal(err)
		}
		backend, err := openDevice(&o)
		if c.device == "" {
			wantError(t, err, "install it")
			continue
		}
		if err != nil {
			t.Fatal(err)
		}
		if o.Device != c.device || strings.Count(log.String(), "\n") != 1 || !regexp.MustCompile(c.says).MatchString(log.String()) {
			t.Errorf("%+v with %v: chose %s and logged %q", c.options, c.gpuErr, o.Device, &log)
		}
		if isGPU := backend.Device().Name == optest.Reference().Device().Name; isGPU != (c.device == "cuda") {
			t.Errorf("%+v with %v: opened %s", c.options, c.gpuErr, backend.Device().Name)
		}
		backend.Close()
	}
}

// configSpy notes the config that a back end compiles with.
type configSpy struct {
	op.Backend
	config *op.Config
}

func (s configSpy) Compile(ctx context.Context, program *op.Program, config op.Config) (op.Runner, error) {
	*s.config = config
	return s.Backend.Compile(ctx, program, config)
}

// No answer on a CPU would show it if this switch were lost on the way.
func TestDeterministicReachesTheBackEnd(t *testing.T) {
	host := devices["cpu"]
	defer func() { host.open = openCPU }()
	var got op.Config
	host.open = func(o *Options) (op.Backend, error) {
		backend, err := openCPU(o)
		return configSpy{backend, &got}, err
	}
	for _, want := range []bool{true, false} {
		if open(t, llama, Options{Deterministic: want}); got.Deterministic != want {
			t.Errorf("asked for %v, and compiled with %v", want, got.Deterministic)
		}
	}
}

func TestPrecisionByDevice(t *testing.T) {
	int4, fp8 := op.Quantization{Format: op.FormatInt4, GroupSize: 64}, op.Quantization{Format: op.FormatFP8}
	for _, c := range []struct {
		options       Options
		stored, dtype op.DType
		formats       model.Options
	}{
		{Options{Device: "cpu", Quantization: "int4"}, op.F32, op.F32, model.Options{Layers: int4, Output: int4}},
		{Options{Device: "cpu", Quantization: "fp8", DType: "float16"}, op.BF16, op.F16, model.Options{Layers: fp8}},
		{Options{Device: "cuda", Quantization: "int4"}, op.F32, op.BF16, model.Options{Layers: int4}},
		{Options{Device: "cuda"}, op.F16, op.F16, model.Options{}},
	} {
		d := devices[c.options.Device]
		if dtype, formats := d.dtype(&c.options, c.stored), d.weightFormats(&c.options); dtype != c.dtype || formats != c.formats {
			t.Errorf("%+v: got %v and %+v", c.options, dtype, formats)
		}
	}
}
