package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"

	"github.com/klauspost/cpuid/v2"

	"github.com/aloft/aloft/internal/backend/cpu"
	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/hardware/topo"
	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/world"
)

// devices is the back ends that this process has opened for a model's ranks.
type devices struct {
	job   *world.Job // or nil
	world *world.World
	kind  string
	// gpus has the ordinal of each rank's GPU, and backends the back end of each ordinal. The CPU counts as 0.
	gpus     map[int]int
	backends map[int]op.Backend
}

// openers open a back end for each kind of device.
var openers = map[string]func(o Options, gpu int) (op.Backend, error){
	resolve.CUDA: func(o Options, gpu int) (op.Backend, error) { return cuda.New(cuda.Options{Ordinal: gpu, Log: o.Log}) },
	resolve.CPU:  func(o Options, _ int) (op.Backend, error) { return cpu.New(cpu.Options{Threads: o.Threads}) },
}

func (d *devices) backendOf(rank int) op.Backend { return d.backends[d.gpus[rank]] }

// openDevices opens the device of each of this process's ranks.
func (d *devices) openDevices(model *resolve.Model) (err error) {
	o := model.Options
	if d.world, err = world.New(o.Layout, d.job); err != nil {
		return err
	}
	gpus, err := chooseGPUs(o)
	if err != nil {
		return err
	}
	d.kind, d.gpus, d.backends = o.Device, map[int]int{}, map[int]op.Backend{}
	if len(o.DeviceIDs) > 0 {
		d.kind = resolve.CUDA
	}
	for _, rank := range d.world.Ranks() {
		turn := rank.Index
		if d.job != nil {
			turn = d.job.LocalRank
		}
		if d.gpus[rank.Index], err = d.openDevice(o, gpus[turn%len(gpus)]); err != nil {
			return err
		}
		name := "the CPU"
		if d.kind == resolve.CUDA {
			name = fmt.Sprint("GPU ", d.gpus[rank.Index])
		}
		if rank.Size() > 1 || model.Source.About().IsEngine() || len(o.DeviceIDs) > 0 {
			o.Log.Info(fmt.Sprintf("Rank %d is using %s", rank.Index, name))
		}
	}
	if d.job == nil {
		return nil
	}
	if runtime.NumCPU() <= max(cpuid.CPU.ThreadsPerCore, 1) {
		o.Log.Warn(fmt.Sprintf("rank %d has only one core: if the launcher bound it, add --bind-to none", d.job.Rank))
	}
	// The identity has everything that a follower decides for itself. Rank 0 sends it the rest.
	files, err := model.Source.Fingerprint()
	d.world.Identity = fmt.Sprintf("[release %s, files %08x, %v, quantization %s, KV cache %s, context %d, %s]",
		Version(), files, o.Layout, o.Quantization, o.KVCacheDType, model.Architecture.MaxSeqLen, d.kind)
	return err
}

// openDevice opens a GPU, or the CPU, unless it is open already, and returns its ordinal. The first call settles
// the kind of device, and logs the choice with its reason.
func (d *devices) openDevice(o Options, gpu int) (ordinal int, err error) {
	auto, level, why := d.kind == "auto", slog.LevelInfo, "as asked"
	if auto && o.Precision() == op.F32 {
		d.kind, why = resolve.CPU, "as only it computes in float32"
	} else if auto {
		d.kind, why = resolve.CUDA, "as there is a GPU"
	}
	if d.kind == resolve.CPU {
		gpu = 0
	}
	if d.backends[gpu] != nil {
		return gpu, nil
	}
	backend, err := openers[d.kind](o, gpu)
	if err != nil && auto && d.kind == resolve.CUDA {
		d.kind, gpu, why = resolve.CPU, 0, "as there is no NVIDIA GPU"
		if !errors.Is(err, cuda.ErrNoDevice) {
			level, why = slog.LevelWarn, "as the GPU cannot be used: "+err.Error()
		}
		backend, err = openers[d.kind](o, gpu)
	}
	if err != nil {
		return 0, err
	}
	d.backends[gpu] = backend
	hardware := backend.Device()
	o.Log.Log(context.Background(), level, fmt.Sprintf("using %s (%s; %s), %s", d.kind, hardware.Name, hardware.Detail, why))
	return gpu, nil
}

// chooseGPUs returns the GPUs that a machine's ranks are assigned to, round robin.
func chooseGPUs(o Options) ([]int, error) {
	if len(o.DeviceIDs) > 0 {
		busIDs, err := cuda.BusIDs()
		if err != nil {
			return nil, invalid.DeviceIDs.Wrap(err)
		}
		if highest := slices.Max(o.DeviceIDs); highest >= len(busIDs) {
			return nil, invalid.DeviceIDs.Errorf("names GPU %d, and only GPUs 0 to %d are visible", highest, len(busIDs)-1)
		}
		return o.DeviceIDs, nil
	}
	if o.Layout.Size() == 1 || o.Device == resolve.CPU || o.Precision() == op.F32 {
		return []int{0}, nil
	}
	busIDs, err := cuda.BusIDs()
	if err != nil {
		return []int{0}, nil //nolint:nilerr // openDevice meets the same error, and knows what to do about it
	}
	gpus, warnings := topo.ChooseGPUs(busIDs, min(o.Layout.Size(), len(busIDs), cmp.Or(o.GPUsPerNode, len(busIDs))), o.Layout.TP)
	for _, warning := range warnings {
		o.Log.Warn(warning)
	}
	return gpus, nil
}

// hardware describes the devices of all ranks, in order. It waits for the other processes.
func (d *devices) hardware() (resolve.Hardware, error) {
	hardware := resolve.Hardware{Kind: d.kind, Ranks: make([]resolve.Rank, d.world.Size())}
	add := func(index int, device world.Device, remote bool, footprintOf resolve.Footprint) {
		hardware.Ranks[index] = resolve.Rank{Index: index, Device: device, Remote: remote,
			Footprint: func(program *op.Model, config op.Config) (op.Footprint, error) {
				footprint, err := footprintOf(program, config)
				if err != nil {
					err = d.world.Blame(index, err)
				}
				return footprint, err
			},
		}
	}
	peers, err := d.world.Peers()
	if err != nil {
		return hardware, err
	}
	for _, peer := range peers {
		hardware.Processes = d.job.Size
		add(peer.Index, peer.Device, true, func(_ *op.Model, config op.Config) (op.Footprint, error) { return peer.Footprint(config) })
	}
	for _, rank := range d.world.Ranks() {
		device, err := world.DeviceOf(d.backendOf(rank.Index))
		if err != nil {
			return hardware, err
		}
		add(rank.Index, device, false, d.backendOf(rank.Index).Footprint)
	}
	return hardware, nil
}

// openBeside opens the device of another model's rank 0 once more, for all the ranks of a layout.
func (d *devices) openBeside(other *devices, o Options) (err error) {
	if d.world, err = world.New(o.Layout, nil); err != nil {
		return err
	}
	d.kind, d.gpus, d.backends = other.kind, map[int]int{}, map[int]op.Backend{}
	for rank := range o.Layout.Size() {
		if d.gpus[rank], err = d.openDevice(o, other.gpus[0]); err != nil {
			return err
		}
	}
	return nil
}

func (d *devices) closeDevices() (err error) {
	for _, backend := range d.backends {
		err = errors.Join(err, backend.Close())
	}
	return err
}
