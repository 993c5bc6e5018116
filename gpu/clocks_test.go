package gpu_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/aloft/aloft/gpu"
	"github.com/aloft/aloft/internal/hardware/gputest"
)

func TestSetClocks(t *testing.T) {
	gputest.Load(t, gputest.FakeNVML)
	gputest.SetTopology(t, gputest.PCIe+"set 2 clocks_forbidden 1")
	session, err := gpu.Open(gpu.NVML)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	restore, err := session.SetClocks(1, 1000, 1593)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := session.SetClocks(2, 1000, 1593); !errors.Is(err, gpu.ErrNoPermission) {
		t.Errorf("got %v", err)
	}
	if err := restore(); err != nil || !slices.Equal(gputest.ClockSettings(), []string{"1:1000/1593", "1:1501/2501"}) {
		t.Errorf("got %v after %v", err, gputest.ClockSettings())
	}
}
