package cuda

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// A server drains on SIGTERM. With the handlers as NVRTC leaves them, the process would crash.
func TestSignalsArriveAfterCompiling(t *testing.T) {
	nvrtc := openNVRTC(t)
	arrived := make(chan os.Signal, 1)
	signal.Notify(arrived, unix.SIGINT, unix.SIGTERM, unix.SIGXFSZ)
	defer signal.Stop(arrived)

	var compiles sync.WaitGroup
	for range 4 {
		compiles.Go(func() {
			if _, _, err := nvrtc.Compile("__global__ void nothing() {}", nil, []string{"-arch=sm_80"}); err != nil {
				t.Error(err)
			}
		})
	}
	compiles.Wait()

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for _, sent := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGXFSZ} {
		if err := unix.Tgkill(os.Getpid(), unix.Gettid(), sent); err != nil {
			t.Fatal(err)
		}
		if got := <-arrived; got != sent {
			t.Errorf("sent %v, and got %v", sent, got)
		}
	}
}
