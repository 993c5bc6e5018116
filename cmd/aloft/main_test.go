package main

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// These tests need whole processes, so the test binary stands in for aloft when it finds this variable.
const beAloft = "ALOFT_TEST_BE_ALOFT"

func TestMain(m *testing.M) {
	if os.Getenv(beAloft) != "" {
		main()
	}
	os.Exit(m.Run())
}

// command returns a command that runs aloft with the arguments, under a launcher if one is given.
func command(t *testing.T, launcher []string, args string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // only turns a hang into a failure
	t.Cleanup(cancel)
	words := append(append(launcher[:len(launcher):len(launcher)], os.Args[0]), strings.Fields(args)...)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Env = append(os.Environ(), beAloft+"=1")
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	return cmd
}

func output(cmd *exec.Cmd) (stdout, stderr string, err error) {
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.Output()
	return string(out), log.String(), err
}
