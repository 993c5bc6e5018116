package gpu

import "cmp"

// SetClocks sets the application clocks of the GPU with the given index. The GPU holds them while it is
// busy and cool enough. The setting outlasts the process, so call restore, before closing the session, to
// put back the earlier clocks. The error is [ErrNoPermission] for most users other than root, and
// [ErrNotSupported] on MTML and on GPUs without application clocks.
func (s *Session) SetClocks(index, coreMHz, memoryMHz int) (restore func() error, err error) {
	coreMHz, memoryMHz, err = s.swapClocks(index, coreMHz, memoryMHz)
	if err != nil {
		return nil, err
	}
	return func() error {
		_, _, err := s.swapClocks(index, coreMHz, memoryMHz)
		return err
	}, nil
}

func (s *Session) swapClocks(index, coreMHz, memoryMHz int) (oldCoreMHz, oldMemoryMHz int, err error) {
	calls.Lock()
	defer calls.Unlock()
	if s.vendor == nil {
		return 0, 0, errClosed
	}
	n, isNVML := s.vendor.(nvml)
	if !isNVML {
		return 0, 0, ErrNotSupported
	}
	h, err := n.handle(index)
	if err != nil {
		return 0, 0, err
	}
	oldCoreMHz, coreErr := n.number("nvmlDeviceGetApplicationsClock", h, nvmlClockGraphics).Get()
	oldMemoryMHz, memoryErr := n.number("nvmlDeviceGetApplicationsClock", h, nvmlClockMemory).Get()
	if err := cmp.Or(coreErr, memoryErr); err != nil {
		return 0, 0, err
	}
	return oldCoreMHz, oldMemoryMHz, n.call("nvmlDeviceSetApplicationsClocks", h, memoryMHz, coreMHz)
}
