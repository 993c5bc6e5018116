package cpu

import "golang.org/x/sys/unix"

func advisePageSize(memory []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(memory, advice) // A kernel without huge pages refuses, and nothing is lost.
}
