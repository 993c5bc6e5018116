package monitor

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"strings"

	"github.com/aloft/aloft/gpu"
	"github.com/aloft/aloft/internal/tools/harness/input"
)

// A busy GPU's clocks have drifted once this many samples in a row are off by this fraction.
const (
	driftSamples = 3
	driftShare   = 0.07
)

// Clocks are in MHz.
type Clocks struct{ Core, Memory int }

// ParseClocks reads a clock file, and returns the clocks by the names of GPUs in lower case.
func ParseClocks(file input.File) (map[string]Clocks, error) {
	var contents struct {
		GPUs map[string]struct {
			Core   input.Text `yaml:"sm_clk"`
			Memory input.Text `yaml:"mem_clk"`
		} `yaml:"GPUs"`
	}
	if err := file.DecodeYAML(&contents); err != nil {
		return nil, err
	}
	table := map[string]Clocks{}
	for name, written := range contents.GPUs {
		core, _ := strconv.ParseUint(string(written.Core), 10, 16)
		memory, _ := strconv.ParseUint(string(written.Memory), 10, 16)
		if core == 0 || memory == 0 {
			return nil, fmt.Errorf("%s: %s needs sm_clk and mem_clk, in whole MHz", file.Name, name)
		}
		table[strings.TrimPrefix(strings.ToLower(name), "nvidia ")] = Clocks{int(core), int(memory)}
	}
	return table, nil
}

// Hold sets each GPU's clocks until Close. A GPU whose clocks cannot be set is only monitored.
func (m *Monitor) Hold(table map[string]Clocks, log *slog.Logger) error {
	if len(m.GPUs) == 0 {
		log.Info("there is no GPU, so no clocks are set")
	}
	for _, device := range m.GPUs {
		clocks, listed := table[strings.ToLower(Name(device))]
		if !listed {
			return fmt.Errorf("the clock file does not list GPU %d, which is %q", device.Index, Name(device))
		}
		switch restore, err := m.session.SetClocks(device.Index, clocks.Core, clocks.Memory); {
		case errors.Is(err, gpu.ErrNoPermission), errors.Is(err, gpu.ErrNotSupported):
			log.Warn(fmt.Sprintf("the clocks of GPU %d cannot be set (%v), and are only watched", device.Index, err))
		case err != nil:
			return fmt.Errorf("setting GPU %d to %d and %d MHz: %w", device.Index, clocks.Core, clocks.Memory, err)
		default:
			m.held[device.Index], m.restores = clocks, append(m.restores, restore)
		}
	}
	return nil
}

func (m *Monitor) restore() (err error) {
	for _, restore := range m.restores {
		err = errors.Join(err, restore())
	}
	if m.restores = nil; err != nil {
		return fmt.Errorf("restoring the clocks, which nvidia-smi -rac resets: %w", err)
	}
	return nil
}

// Drift returns an error if a GPU has left the clocks that Hold set. An idle GPU may lower them.
func (m *Monitor) Drift(samples []Sample) error {
	streaks := map[int]int{}
	off := func(clock gpu.Clock, target int) bool {
		return math.Abs(float64(clock.MHz)/float64(target)-1) > driftShare
	}
	for _, s := range samples {
		target, held := m.held[s.Index]
		core, coreErr := s.CoreClock.Get()
		memory, memoryErr := s.MemoryClock.Get()
		if use, _ := s.Utilization.Get(); !held || use.CorePercent == 0 || coreErr != nil || memoryErr != nil {
			continue
		}
		if !off(core, target.Core) && !off(memory, target.Memory) {
			streaks[s.Index] = 0
		} else if streaks[s.Index]++; streaks[s.Index] == driftSamples {
			return fmt.Errorf("GPU %d drifted to %d and %d MHz from %d and %d", s.Index, core.MHz, memory.MHz, target.Core, target.Memory)
		}
	}
	return nil
}
