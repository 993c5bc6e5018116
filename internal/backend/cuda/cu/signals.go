package cu

import (
	"errors"
	"sync"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// NVRTC takes over these signals while it compiles, and puts their handlers back without
// SA_ONSTACK. Go crashes when such a signal comes.
var borrowedSignals = [...]unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGXFSZ}

var libc = &library{name: "C", handle: purego.RTLD_DEFAULT, explain: func(int32) string { return "failed" }}

// savedHandlers holds the handlers as they were before the first of the running compiles.
var savedHandlers struct {
	sync.Mutex
	compiles int
	actions  [len(borrowedSignals)][32]uint64 // room for any struct sigaction
}

// keepingSignalHandlers runs compile, and mends the handlers after it.
func keepingSignalHandlers(compile func() error) (err error) {
	saved := &savedHandlers
	saved.Lock()
	if saved.compiles++; saved.compiles == 1 {
		for i, signal := range borrowedSignals {
			err = errors.Join(err, libc.call("sigaction", signal, 0, &saved.actions[i]))
		}
	}
	saved.Unlock()

	err = errors.Join(err, compile())

	saved.Lock()
	defer saved.Unlock()
	saved.compiles--
	for i, signal := range borrowedSignals {
		err = errors.Join(err, libc.call("sigaction", signal, &saved.actions[i], 0))
	}
	return err
}
