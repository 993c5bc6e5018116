package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

const tinyLlama = "../../testdata/models/llama"

// binary is aloft as its users build it.
type binary string

// process is a running aloft serve, and a client of it.
type process struct {
	servetest.Client
	cmd *exec.Cmd
}

// serve starts the tiny model on a free port, with more variables and flags, and waits until it is ready.
func (b binary) serve(t *testing.T, variables []string, flags ...string) *process {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), string(b), append([]string{"serve", tinyLlama, "--device=cpu", "--port=0", "--served_model_name=tiny"}, flags...)...)
	cmd.Env = append(os.Environ(), variables...)
	return startServer(t, cmd)
}

func startServer(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it by then

	var first struct{ Address string }
	servetest.Eventually(t, "the server is ready", func() bool {
		text, _ := os.ReadFile(log.Name())
		if strings.Contains(string(text), "aloft: ") {
			t.Fatalf("%s", text)
		}
		return json.NewDecoder(strings.NewReader(string(text))).Decode(&first) == nil && strings.Contains(string(text), `"msg":"ready"`)
	})
	return &process{servetest.NewClient(t, "http://"+first.Address), cmd}
}

func terminate(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if err := cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
}
