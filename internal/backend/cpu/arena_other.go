//go:build !linux

package cpu

func advisePageSize([]byte, bool) {}
