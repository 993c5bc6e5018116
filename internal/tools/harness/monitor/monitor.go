// Package monitor samples the GPUs during a run, and holds their clocks.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/aloft/aloft/gpu"
)

// Monitor watches the GPUs that CUDA_VISIBLE_DEVICES leaves visible, of which there may be none.
type Monitor struct {
	// GPUs is the snapshot taken at the start.
	GPUs   []gpu.Device
	Driver string

	session  *gpu.Session // or nil
	held     map[int]Clocks
	restores []func() error
}

// Sample is a snapshot of one GPU, with its time.
type Sample struct {
	gpu.Device
	Time time.Time
}

// Open finds the GPUs.
func Open() (*Monitor, error) {
	session, err := gpu.Open(gpu.NVML)
	if errors.Is(err, gpu.ErrNoDriver) {
		return &Monitor{}, nil
	} else if err != nil {
		return nil, err
	}
	m := &Monitor{session: session, held: map[int]Clocks{}}
	if err := m.findGPUs(); err != nil {
		return nil, errors.Join(err, session.Close())
	}
	return m, nil
}

func (m *Monitor) findGPUs() error {
	machine, err := m.session.Read()
	if err != nil {
		return err
	}
	m.Driver, _ = machine.DriverVersion.Get()
	list, limited := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	if !limited {
		m.GPUs = machine.Devices
		return nil
	}
	visible, err := machine.Visible(list)
	if err != nil {
		return fmt.Errorf("CUDA_VISIBLE_DEVICES: %w", err)
	}
	for _, index := range visible {
		m.GPUs = append(m.GPUs, machine.Devices[index])
	}
	return nil
}

// Name returns a GPU's name as test lists and clock files write it.
func Name(device gpu.Device) string {
	name, _ := device.Name.Get()
	return strings.TrimPrefix(name, "NVIDIA ")
}

// Watch samples at an interval, and once more when stop is called, which returns the samples.
func (m *Monitor) Watch(interval time.Duration) (stop func() []Sample) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan []Sample)
	go func() {
		var samples []Sample
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				samples = append(samples, m.sample()...)
			case <-ctx.Done():
				done <- append(samples, m.sample()...)
				return
			}
		}
	}()
	return func() []Sample {
		cancel()
		return <-done
	}
}

func (m *Monitor) sample() (samples []Sample) {
	if len(m.GPUs) == 0 {
		return nil
	}
	machine, err := m.session.Read()
	for _, device := range m.GPUs {
		if err == nil && device.Index < len(machine.Devices) {
			samples = append(samples, Sample{machine.Devices[device.Index], time.Now()})
		}
	}
	return samples
}

// Close puts the clocks back.
func (m *Monitor) Close() error {
	if m.session == nil {
		return nil
	}
	return errors.Join(m.restore(), m.session.Close())
}
