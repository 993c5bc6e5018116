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
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
	"github.com/aloft/aloft/internal/runtime/resolve"
)

func TestDeviceChoice(t *testing.T) {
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
		replaceBackend(t, resolve.CUDA, func(Options, int) (op.Backend, error) { return optest.Reference(), c.gpuErr })
		var log strings.Builder
		o := c.options
		o.Log = slog.New(slog.NewTextHandler(&log, nil))
		o, err := o.Normalized()
		if err != nil {
			t.Fatal(err)
		}
		d := devices{kind: o.Device, backends: map[int]op.Backend{}}
		gpu, err := d.openDevice(o, 0)
		if c.device == "" {
			wantError(t, err, "install it")
			continue
		}
		if err != nil {
			t.Fatal(err)
		}
		backend := d.backends[gpu]
		if d.kind != c.device || strings.Count(log.String(), "\n") != 1 || !regexp.MustCompile(c.says).MatchString(log.String()) {
			t.Errorf("%+v with %v: chose %s and logged %q", c.options, c.gpuErr, d.kind, &log)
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

func (s configSpy) Compile(ctx context.Context, program *op.Model, config op.Config) (op.Runner, error) {
	*s.config = config
	return s.Backend.Compile(ctx, program, config)
}

// No answer on a CPU would show it if this switch were lost on the way.
func TestDeterministicReachesTheBackEnd(t *testing.T) {
	var got op.Config
	openCPU := openers[resolve.CPU]
	replaceBackend(t, resolve.CPU, func(o Options, _ int) (op.Backend, error) {
		backend, err := openCPU(o, 0)
		return configSpy{backend, &got}, err
	})
	for _, want := range []bool{true, false} {
		if open(t, llama, Options{Deterministic: want}); got.Deterministic != want {
			t.Errorf("asked for %v, and compiled with %v", want, got.Deterministic)
		}
	}
}
