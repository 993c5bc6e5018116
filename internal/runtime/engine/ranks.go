package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"runtime"
	"slices"

	"github.com/klauspost/cpuid/v2"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/hardware/topo"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// ErrFollowed is what Open returns under an MPI launcher in every process but rank 0's. There Open runs the
// process's rank, and returns once rank 0 has closed the model.
var ErrFollowed = errors.New("this process ran its rank for rank 0, which has closed the model")

// Follows reports whether Open would return ErrFollowed, so that this process must take no requests.
func Follows() bool { return world.Follows() }

// assignRanks opens the devices of this process's ranks and records their programs. It returns the first
// rank's program.
func (e *Engine) assignRanks(ctx context.Context, s *source, o *Options) (first *op.Program, err error) {
	gpus, err := o.chooseGPUs(e.world.Layout)
	if err != nil {
		return nil, err
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	opened := map[int]op.Backend{}
	for _, rank := range e.world.Ranks() {
		turn := rank.Index
		if e.job != nil {
			turn = e.job.LocalRank
		}
		if o.gpu = gpus[turn%len(gpus)]; o.Device == "cpu" {
			o.gpu = 0
		}
		backend := opened[o.gpu]
		if backend == nil {
			if backend, err = openDevice(o); err != nil {
				return nil, err
			}
			opened[o.gpu], e.backends = backend, append(e.backends, backend)
		}
		program, err := s.record(rank, devices[o.Device].weightFormats(o))
		if err != nil {
			return nil, err
		}
		if kvDTypes[o.KVCacheDType] == op.FP8 {
			if err := model.ScaleKVCache(ctx, program); err != nil {
				return nil, fmt.Errorf("--kv-cache-dtype fp8: %w", err)
			}
		}
		deviceName := "the CPU"
		if o.Device == "cuda" {
			deviceName = fmt.Sprint("GPU ", o.gpu)
		}
		if rank.Size() > 1 || s.built != nil || o.DeviceIDs != nil {
			o.Log.Info(fmt.Sprintf("Rank %d is using %s", rank.Index, deviceName))
		}
		e.world.Assign(rank.Index, program, backend, fmt.Sprint(host, backend.Device().UUID))
		if first == nil {
			first, e.firstGPU = program, o.gpu
		}
	}
	if e.job == nil {
		return first, nil
	}
	if runtime.NumCPU() <= max(cpuid.CPU.ThreadsPerCore, 1) {
		o.Log.Warn(fmt.Sprintf("rank %d has only one core: if the launcher bound it, add --bind-to none", e.job.Rank))
	}
	e.world.Identity, err = s.identity(o, e.world.Layout)
	return first, err
}

// identity describes everything that a follower process decides for itself, which must match rank 0. Rank 0
// sends it the rest of the configuration.
func (s *source) identity(o *Options, layout world.Layout) (string, error) {
	files, err := s.files.Fingerprint()
	if s.built != nil {
		files = crc32.ChecksumIEEE(fmt.Append(nil, s.built.Format.Checksums))
	}
	return fmt.Sprintf("[release %s, files %08x, %v, quantization %s, context %d, %s]",
		Version(), files, layout, o.Quantization, s.architecture.MaxSeqLen, o.Device), err
}

// chooseGPUs returns the GPUs that a machine's ranks are assigned to, round robin. It sets o.Device only if
// the options name GPUs.
func (o *Options) chooseGPUs(layout world.Layout) ([]int, error) {
	if o.DeviceIDs == nil && (layout.Size() == 1 || o.Device == "cpu" || dtypes[o.DType] == op.F32) {
		return []int{0}, nil
	}
	if o.Device == "cpu" {
		return nil, errors.New("--device-ids names GPUs, and --device is cpu")
	}
	busIDs, err := cuda.BusIDs()
	if o.DeviceIDs == nil {
		if err != nil {
			return []int{0}, nil //nolint:nilerr // openDevice meets the same error, and knows what to do about it
		}
		gpus, warnings := topo.ChooseGPUs(busIDs, min(layout.Size(), len(busIDs), cmp.Or(o.GPUsPerNode, len(busIDs))), layout.TP)
		for _, warning := range warnings {
			o.Log.Warn(warning)
		}
		return gpus, nil
	}
	if err != nil {
		return nil, fmt.Errorf("--device-ids: %w", err)
	}
	if highest := slices.Max(o.DeviceIDs); highest >= len(busIDs) {
		return nil, fmt.Errorf("--device-ids names GPU %d, and only GPUs 0 to %d are visible", highest, len(busIDs)-1)
	}
	o.Device = "cuda"
	return o.DeviceIDs, nil
}

// checkRanks refuses the layouts and device ids that are wrong on any machine.
func (o *Options) checkRanks() error {
	if len(o.DeviceIDs) == 0 {
		o.DeviceIDs = nil
	}
	for i, id := range o.DeviceIDs {
		if id < 0 {
			return fmt.Errorf("--device-ids names GPU %d, and they count from 0", id)
		}
		if slices.Contains(o.DeviceIDs[:i], id) {
			return fmt.Errorf("--device-ids names GPU %d twice: ranks share cards when there are fewer ids than ranks", id)
		}
	}
	if o.GPUsPerNode > 0 && len(o.DeviceIDs) > o.GPUsPerNode {
		return fmt.Errorf("--device-ids names %d GPUs, and --gpus-per-node is %d", len(o.DeviceIDs), o.GPUsPerNode)
	}
	return errors.Join(
		atMost("--tp-size", o.Layout.TP, world.MaxRanks), atMost("--pp-size", o.Layout.PP, world.MaxRanks),
		atMost("--cp-size", o.Layout.CP, world.MaxRanks), atMost("--gpus-per-node", o.GPUsPerNode, world.MaxRanks))
}
