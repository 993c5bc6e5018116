package cli

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/serve/batch"
)

// readBatch reads --input and opens any --output, and returns the work to do once the model has loaded.
func (r *runCommand) readBatch(model string) (work func() error, err error) {
	lines, err := readLines(r.input, r.cmd.InOrStdin(), r.flags.KVCache.MemoryLimit)
	if err != nil {
		return nil, err
	}
	if r.OpenAI = batch.IsOpenAI(lines); r.OpenAI {
		r.json, r.Model, r.BodyDefaults = true, model, r.givenSettings()
		r.Log = newLog(r.cmd.ErrOrStderr(), max(r.flags.logLevel, slog.LevelWarn)) // without a line for each request
		// As on a server, most chats set no max_tokens, and few could run at once if each reserved a whole context.
		r.flags.Policy.Capacity = cmp.Or(r.flags.Policy.Capacity, sched.MaxUtilization)
	}
	total := len(lines)
	if r.output != "" {
		if r.stored, err = batch.OpenOutput(r.output, lines, r.setup(model)); err != nil {
			return nil, fmt.Errorf("--output: %w", err)
		}
		if lines, r.Unordered = r.stored.Remaining(), true; len(lines) < total {
			r.log().Info(fmt.Sprintf("resuming: %s has the results of %d of %d requests", r.output, total-len(lines), total))
		}
	}
	return func() error { return r.runLines(lines, total) }, nil
}

func readLines(path string, stdin io.Reader, memoryLimit int64) ([]batch.Line, error) {
	if path == "-" {
		return batch.ReadWithin(stdin, memoryLimit)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return batch.ReadWithin(file, memoryLimit)
}

// givenSettings returns the settings that have a flag on the command line, as the fields of a request. The adapter is
// left out, since a request names it as its model.
func (r *runCommand) givenSettings() map[string]json.RawMessage {
	settings := maps.Collect(generation.Fields(&r.Settings))
	settings["max_tokens"] = generation.Field{Target: &r.MaxTokens}
	given := map[string]json.RawMessage{}
	for name, field := range settings {
		if r.cmd.Flags().Changed(strings.ReplaceAll(name, "_", "-")) && name != "adapter" {
			given[name], _ = json.Marshal(field.Target) // only a NaN fails, which checkFlags refuses
		}
	}
	return given
}

// setup describes what the results depend on besides their lines, so that a run does not resume the results of
// another. Flags that change only the speed, such as the device or the batch size, may differ between runs.
func (r *runCommand) setup(model string) string {
	o := &r.flags.Options
	parts := map[string]any{
		"model": absolute(model), "revision": o.Revision, "dtype": o.DType, "quantization": o.Quantization, "kv_cache_dtype": o.KVCacheDType,
		"tokenizer": o.Tokenizer, "chat_template": absolute(o.ChatTemplate), "raw": r.Raw, "stats": r.Stats, "adapter": r.Adapter,
	}
	for _, adapter := range o.LoRA.Adapters {
		parts["lora "+adapter.Name] = absolute(adapter.Dir)
	}
	for name, value := range r.givenSettings() {
		parts[name] = value
	}
	maps.DeleteFunc(parts, func(_ string, value any) bool { return reflect.ValueOf(value).IsZero() }) // so that a new flag changes no key
	text, _ := json.Marshal(parts)                                                                    // its values are strings, booleans and JSON
	return string(text)
}

// absolute returns the absolute path of a file, or a name on the hub as it is.
func absolute(name string) string {
	path, err := filepath.Abs(name)
	if _, statErr := os.Stat(name); err != nil || statErr != nil {
		return name
	}
	return path
}

// maxShownErrors is how many of the errors that go to --output are also printed, so that a bad file shows at once.
const maxShownErrors = 5

// runLines runs the lines that remain of total. Without --output it prints the results in input order, so a finished
// one may wait behind a long one. A signal therefore cancels the unfinished requests, and the printing goes on to the
// end.
func (r *runCommand) runLines(lines []batch.Line, total int) error {
	ctx, stop := untilSignal(r.cmd.Context())
	defer stop()
	progress := newBatchProgress(r.cmd.ErrOrStderr(), r.log(), total-len(lines), total)
	defer progress.close()
	var unfinished []int
	for result := range batch.Run(ctx, r.engine, lines, r.Options) {
		interrupted := errors.Is(result.Err, batch.ErrInterrupted)
		if err := r.deliver(result, interrupted, progress.progress); err != nil {
			return err
		}
		if interrupted {
			unfinished = append(unfinished, result.Number)
			continue
		}
		if progress.count(result.Err != nil); result.Err != nil && r.stored != nil && progress.failed <= maxShownErrors {
			printError(progress.above(r.cmd.ErrOrStderr()), result.Err)
		}
	}
	var failures []error
	if slices.Sort(unfinished); unfinished != nil {
		failures = append(failures, fmt.Errorf("%w: %d of %d requests were interrupted, on lines %s", context.Cause(ctx), len(unfinished), total, ranges(unfinished)))
	}
	if progress.failed > 0 {
		failures = append(failures, fmt.Errorf("%d of %d requests failed", progress.failed, total))
	}
	if failures != nil && r.stored != nil {
		failures = append(failures, fmt.Errorf("the same command runs them again, and keeps the other results in %s", r.output))
	}
	return errors.Join(failures...)
}

// deliver stores or prints a result. The run's last message lists the interrupted lines.
func (r *runCommand) deliver(result *batch.Result, interrupted bool, bars *progress) error {
	switch stdout := bars.above(r.cmd.OutOrStdout()); {
	case r.stored != nil && !interrupted:
		return r.stored.Add(result)
	case r.stored == nil && r.json:
		return printLine(stdout, result.WriteJSON)
	case result.Err == nil:
		return r.print(stdout, *result.Record)
	case !interrupted:
		printError(bars.above(r.cmd.ErrOrStderr()), result.Err)
	}
	return nil
}

// printLine writes a short line in one write, and streams a long one.
func printLine(w io.Writer, write func(io.Writer) error) error {
	line := bufio.NewWriterSize(w, 64<<10)
	if err := write(line); err != nil {
		return err
	}
	return line.Flush()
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
