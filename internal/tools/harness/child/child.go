// Package child runs the aloft under test through its public commands, each in its own process. Peak memory
// then belongs to that command alone, and any release can measure any other.
package child

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"
)

// patience is how long a process has to end after SIGTERM.
const patience = 10 * time.Second

// Aloft is the aloft binary under test.
type Aloft struct {
	Path string
	// Log gets each command and all that it prints, from several goroutines.
	Log io.Writer
	// KernelCache, unless empty, replaces the user's folder of compiled kernels.
	KernelCache string
}

// Line is a command as one would type it.
func (a Aloft) Line(args ...string) string {
	return shellescape.QuoteCommand(append([]string{a.Path}, args...))
}

func (a Aloft) command(ctx context.Context, args []string) (*exec.Cmd, *lineWatcher) {
	fmt.Fprintln(a.Log, "$", a.Line(args...))
	cmd, stderr := exec.CommandContext(ctx, a.Path, args...), new(lineWatcher)
	if a.KernelCache != "" {
		cmd.Env = append(cmd.Environ(), "ALOFT_CACHE_DIR="+a.KernelCache)
	}
	cmd.Stdout, cmd.Stderr = a.Log, io.MultiWriter(a.Log, stderr)
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, patience
	return cmd, stderr
}

// Run runs a command that prints reports as lines of JSON, and returns one or more.
func Run[Report any](ctx context.Context, a Aloft, args ...string) (reports []Report, err error) {
	cmd, stderr := a.command(ctx, args)
	var stdout bytes.Buffer
	cmd.Stdout = io.MultiWriter(a.Log, &stdout)
	if err := cmd.Run(); err != nil {
		return nil, explain(ctx, args[0], err, stderr)
	}
	for decoder := json.NewDecoder(&stdout); decoder.More() || len(reports) == 0; {
		var report Report
		if err := decoder.Decode(&report); err != nil {
			return nil, fmt.Errorf("%s %s printed no report of aloft's: %w", a.Path, args[0], err)
		}
		reports = append(reports, report)
	}
	return reports, nil
}

func explain(ctx context.Context, command string, err error, stderr *lineWatcher) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("aloft %s failed (%w): %.500s", command, err, strings.TrimPrefix(stderr.last, "aloft: "))
}

// lineWatcher keeps the last line that was written to it, where a command puts its error.
type lineWatcher struct {
	last, partial string
	each          func(line string) // or nil
}

func (w *lineWatcher) Write(data []byte) (int, error) {
	w.partial += string(data)
	for {
		line, rest, whole := strings.Cut(w.partial, "\n")
		if !whole {
			return len(data), nil
		}
		if w.last, w.partial = line, rest; w.each != nil {
			w.each(line)
		}
	}
}
