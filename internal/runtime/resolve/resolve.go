// Package resolve makes every decision about how a model will run, before anything is loaded. Resolve turns a
// model's files, the user's options and a description of the hardware into a Plan, which package engine carries
// out. It changes none of its inputs, takes no device memory and logs nothing, so it also serves for GPUs that are
// only described.
//
// Settle is the first half of Resolve, which needs no hardware. It is all that building an engine needs, and all
// that a process under an MPI launcher decides unless it is rank 0's.
package resolve

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
)

// Files is a model's files, and its draft model's if Speculation.Model names one. They must stay open until the
// plan has been loaded.
type Files struct{ Model, Draft source.Source }

// Plan is how a model will run.
type Plan struct {
	*Model
	// Config is what each rank is compiled with.
	Config op.Config
	// Programs has the program of each of Hardware.Ranks, or nil for a remote rank.
	Programs []*op.Model
	// Memory is that of the device with the least room.
	Memory Memory
	// SiblingBytes is what the other models of a call of Together take of rank 0's device.
	SiblingBytes int64
	// Policy is the scheduler's, and Ridge the device's ridge point in tokens.
	Policy sched.Policy
	Ridge  int
	// LoRA is nil if adapters are off, and Draft without a draft model.
	LoRA  *LoRA
	Draft *Plan

	kind *kind
	// needs has an entry for each device, and rank 0's is first.
	needs []need
	// tokensPerState divides the cache between KV and recurrent state.
	tokensPerState int
}

// Resolve plans a model on some hardware.
func Resolve(files Files, options Options, hardware Hardware) (*Plan, error) {
	plans, err := Together(Input{files, options, hardware})
	if err != nil {
		return nil, err
	}
	return plans[0], nil
}

// Input is the arguments of Resolve.
type Input struct {
	Files
	Options
	Hardware
}

// Together is Resolve for models that will be open at the same time. On each device they share one budget for
// their KV caches, and they share the host cache.
func Together(inputs ...Input) ([]*Plan, error) {
	blame := func(i int, err error) error {
		if len(inputs) > 1 {
			return fmt.Errorf("%s: %w", inputs[i].Model.About().Name, err)
		}
		return err
	}
	var plans []*Plan
	for i, in := range inputs {
		in.KVCache.HostBytes = (in.KVCache.HostBytes + int64(len(inputs)) - 1) / int64(len(inputs))
		p, err := in.plan()
		if err != nil {
			return nil, blame(i, err)
		}
		plans = append(plans, p)
	}
	if failed, err := shareMemory(plans); err != nil {
		return nil, blame(slices.Index(plans, failed), err)
	}
	return plans, nil
}

// plan makes the decisions that do not depend on the free memory.
func (in Input) plan() (*Plan, error) {
	m, err := Settle(in.Model, in.Options, in.Processes)
	if err != nil {
		return nil, err
	}
	p, err := m.plan(in.Hardware)
	if err != nil || in.Draft == nil {
		return p, err
	}
	if p.Draft, err = p.planDraft(in.Draft, in.Hardware); err != nil {
		return nil, invalid.DraftModel.Wrap(err)
	}
	return p, nil
}

func (m *Model) plan(hardware Hardware) (_ *Plan, err error) {
	m.Options.Device = hardware.Kind
	p := &Plan{Model: m, kind: kinds[hardware.Kind], Programs: make([]*op.Model, len(hardware.Ranks))}
	p.Config, p.Policy, p.Ridge = p.kind.config(m), p.kind.policy(m.Options.Policy), p.kind.ridge
	for i, rank := range hardware.Ranks {
		if !rank.Remote {
			if p.Programs[i], err = m.Record(rank.Index, hardware.Kind); err != nil {
				return nil, err
			}
		}
	}
	if err := p.planLoRA(hardware); err != nil {
		return nil, err
	}
	if err := p.sumNeeds(hardware); err != nil {
		return nil, err
	}
	p.tokensPerState = tokensPerState(p.Config, p.Programs[0].Groups, p.needs)
	if ranks := len(hardware.Ranks); !p.kind.isHost && len(p.needs) < ranks {
		m.remark(slog.LevelWarn, "ranks share GPUs (%d on %d), which is for trying a layout and not for speed", ranks, len(p.needs))
	}
	if p.kind.isHost && m.Options.KVCache.GPUUtilization > 0 {
		m.remark(slog.LevelWarn, "%v has no effect on the CPU, where %v caps the memory", invalid.GPUMemoryUtilization, invalid.MemoryLimit)
	}
	return p, nil
}

// need is what the ranks of a model that share a device will take of its memory, apart from their KV blocks.
type need struct {
	world.Device
	op.Footprint
}

func (p *Plan) sumNeeds(hardware Hardware) error {
	for i, rank := range hardware.Ranks {
		footprint, err := rank.Footprint(p.Programs[i], p.Config)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(p.needs, func(n need) bool { return n.ID == rank.ID })
		if at < 0 {
			at, p.needs = len(p.needs), append(p.needs, need{rank.Device, op.Footprint{BlockBytes: make([]int64, len(footprint.BlockBytes))}})
		}
		sum := &p.needs[at]
		sum.WeightBytes += footprint.WeightBytes
		sum.ScratchBytes += footprint.ScratchBytes
		for group, bytes := range footprint.BlockBytes {
			sum.BlockBytes[group] += bytes
		}
	}
	return nil
}
