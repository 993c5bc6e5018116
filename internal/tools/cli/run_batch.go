package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aloft/aloft/internal/serve/batch"
)

// runLines prints the results in input order, so a finished one may wait behind a long one. A signal
// therefore cancels the unfinished requests, and the printing goes on to the end.
func (r *runCommand) runLines(lines []batch.Line) error {
	ctx, stop := untilSignal(r.cmd.Context())
	defer stop()
	bars := newCountProgress(r.cmd.ErrOrStderr())
	defer bars.close()
	var done, failed int
	var unfinished []int
	bars.update("requests", 0, int64(len(lines)))
	for record, err := range batch.Run(ctx, r.engine, lines, r.Options) {
		interrupted := errors.Is(err, batch.ErrInterrupted)
		if interrupted {
			unfinished = append(unfinished, lines[done].Number)
		} else if err != nil {
			failed++
		}
		switch stdout := bars.above(r.cmd.OutOrStdout()); {
		case err == nil:
			err = r.print(stdout, record)
		case r.json:
			err = printJSON(stdout, map[string]string{"error": err.Error()})
		case interrupted: // the last message lists these
			err = nil
		default:
			printError(bars.above(r.cmd.ErrOrStderr()), err)
			err = nil
		}
		if err != nil {
			return err
		}
		done++
		bars.update("requests", int64(done), int64(len(lines)))
	}
	var failures []error
	if unfinished != nil {
		failures = append(failures, fmt.Errorf("%w: %d of %d requests were interrupted, on lines %s", context.Cause(ctx), len(unfinished), done, ranges(unfinished)))
	}
	if failed > 0 {
		failures = append(failures, fmt.Errorf("%d of %d requests failed", failed, done))
	}
	return errors.Join(failures...)
}

// untilSignal returns a context that is cancelled when the process gets a stop signal. One second later the
// default handling returns, so that another signal can kill a process whose output is stalled. The delay is
// for timeout(1), which sends its signal twice.
func untilSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	// Subscribing to an ignored signal would undo nohup.
	ctx, stop := signal.NotifyContext(ctx, append(slices.DeleteFunc([]os.Signal{os.Interrupt, syscall.SIGHUP}, signal.Ignored), syscall.SIGTERM)...)
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stop) })
	return ctx, stop
}

// ranges writes rising numbers as in "1, 14-20".
func ranges(numbers []int) string {
	var runs []string
	for start, end := 0, 1; start < len(numbers); start, end = end, end+1 {
		for end < len(numbers) && numbers[end] == numbers[end-1]+1 {
			end++
		}
		run := fmt.Sprint(numbers[start])
		if end-start > 1 {
			run += fmt.Sprint("-", numbers[end-1])
		}
		runs = append(runs, run)
	}
	return strings.Join(runs, ", ")
}
