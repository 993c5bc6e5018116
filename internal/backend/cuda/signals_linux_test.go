package cuda

import (
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A server drains on SIGTERM, which NVRTC would take over. It does so in a process's first compile only,
// so the test runs in a process of its own.
func TestSignalsArriveWhileCompiling(t *testing.T) {
	const inChild = "ALOFT_TEST_FIRST_COMPILE"
	nvrtc := openNVRTC(t)
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		child.Env = append(os.Environ(), inChild+"=1")
		if output, err := child.CombinedOutput(); err != nil {
			t.Errorf("%v\n%.2000s", err, output)
		}
		return
	}

	arrived, compiled := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(arrived, unix.SIGINT, unix.SIGTERM, unix.SIGXFSZ)
	var compiles sync.WaitGroup
	for range 4 {
		compiles.Go(func() {
			if _, _, err := nvrtc.Compile("__global__ void nothing() {}", nil, []string{"-arch=sm_80"}); err != nil {
				t.Error(err)
			}
		})
	}
	go func() {
		compiles.Wait()
		close(compiled)
	}()
	for last := false; !last; {
		select {
		case <-compiled:
			last = true
		default:
		}
		for _, sent := range []unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGXFSZ} {
			if err := unix.Kill(os.Getpid(), sent); err != nil {
				t.Fatal(err)
			}
			select {
			case got := <-arrived:
				if got != sent {
					t.Errorf("sent %v, and got %v", sent, got)
				}
			case <-time.After(time.Minute):
				t.Fatal("lost", sent)
			}
		}
	}
}
