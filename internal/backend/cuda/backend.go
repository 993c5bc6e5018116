// Package cuda runs models on NVIDIA GPUs from sm_80 on.
//
// A model is compiled to a [plan]: a layout of device memory and a list of stages that launch
// kernels. The kernels are CUDA C++ in the kernels folder, compiled at run time for the model's
// dimensions. A [runner] loads the weights and then plays the stages for each step.
package cuda

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// ErrNoDevice is wrapped by New's error on a machine without a driver or a GPU.
var ErrNoDevice = cu.ErrNoDevice

// Options chooses a GPU.
type Options struct {
	// Ordinal counts among the visible GPUs.
	Ordinal int
	// CacheDir holds compiled kernels. The default is ALOFT_CACHE_DIR, or else the user's cache folder.
	CacheDir string
	// Log hears warnings. The default is slog's.
	Log *slog.Logger

	// portable forces the kernels of sm_80 on a Hopper GPU, with the least shared memory that any
	// GPU has, so that tests can check them there.
	portable bool
}

// Backend is an op.Backend on one GPU.
type Backend struct {
	device   *cu.Device
	hardware hardware
	kernels  *kernelSet
}

// hardware is what planning needs to know of a GPU.
type hardware struct {
	capability      int
	multiprocessors int
	sharedBytes     int // for one block
	// hopper selects the kernels that use wgmma, TMA copies and clusters. Without it, large
	// matmuls go to cuBLASLt.
	hopper bool
	// dependentLaunch lets a kernel start before the one before it has ended.
	dependentLaunch bool
}

func (h hardware) architecture() string {
	if h.hopper {
		return "sm_90a"
	}
	return fmt.Sprint("sm_", h.capability)
}

func (h hardware) hasFP8() bool { return h.capability >= 89 }

// New opens a GPU. If a library is missing, the error says what to install.
func New(options Options) (*Backend, error) {
	device, err := cu.Open(options.Ordinal)
	if err != nil {
		return nil, err
	}
	b := &Backend{device: device, hardware: hardware{
		capability: device.Capability, multiprocessors: device.Multiprocessors, sharedBytes: device.SharedBytes,
		hopper: device.Capability == 90 && !options.portable,
		// Graphs can hold such launches from CUDA 12.3 on.
		dependentLaunch: device.Capability >= 90 && device.CUDAVersion >= 12030,
	}}
	if options.portable {
		b.hardware.sharedBytes = 99 << 10
	}
	if err := b.openLibraries(options); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return b, nil
}

func (b *Backend) openLibraries(options Options) error {
	if b.hardware.capability < 80 {
		return fmt.Errorf("%s is %s, and aloft needs sm_80 or later", b.device.Name, b.hardware.architecture())
	}
	if b.device.CUDAVersion < 12000 {
		return fmt.Errorf("the driver is for CUDA %s, and aloft needs 12.0 or later, which is driver 525", cu.VersionText(b.device.CUDAVersion))
	}
	nvrtc, err := cu.OpenNVRTC(b.device.CUDAVersion, b.hardware.capability)
	if err != nil {
		return err
	}
	b.kernels = &kernelSet{device: b.device, compiler: newCompiler(nvrtc, b.hardware, options)}
	if b.hardware.hopper {
		return nil
	}
	return b.device.CheckBLAS()
}

// Device implements op.Backend.
func (b *Backend) Device() op.Device {
	d := op.Device{
		Name:   b.device.Name,
		Detail: b.hardware.architecture() + ", CUDA " + cu.VersionText(b.device.CUDAVersion),
	}
	// After a fault the sizes stay 0, and the next real call reports the cause.
	_ = b.device.Do(func() (err error) {
		d.UUID, _ = b.device.UUID()
		d.FreeBytes, d.TotalBytes, err = b.device.Memory()
		return err
	})
	return d
}

// driverReserveBytes is left for the kernels' code and the graphs, which the driver allocates.
const driverReserveBytes = 256 << 20

// Footprint implements op.Backend.
func (b *Backend) Footprint(model *op.Model, config op.Config) (op.Footprint, error) {
	config.Blocks, config.HostBlocks = make([]int, len(model.Groups)), nil
	p, err := lower(model, config, b.hardware, 0)
	if err != nil {
		return op.Footprint{}, err
	}
	footprint := op.Footprint{
		WeightBytes:  int64(p.memory.weightBytes),
		ScratchBytes: int64(p.memory.size - p.memory.weightBytes + driverReserveBytes),
	}
	if model.Placement.Ranks > 1 {
		footprint.ScratchBytes += ncclReserveBytes
	}
	for _, cache := range p.caches {
		footprint.BlockBytes = append(footprint.BlockBytes, int64(cache.Layers*cache.blockBytes))
	}
	return footprint, nil
}

// Compile implements op.Backend.
func (b *Backend) Compile(ctx context.Context, model *op.Model, config op.Config) (op.Runner, error) {
	r := &runner{device: b.device}
	if err := b.device.Do(func() error { return r.start(ctx, b, model, config) }); err != nil {
		_ = r.Close() // it can only repeat the cause
		return nil, err
	}
	return r, nil
}

// Close implements op.Backend.
func (b *Backend) Close() error { return errors.Join(b.device.Do(b.kernels.unload), b.device.Close()) }
