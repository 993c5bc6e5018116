// Package cli holds aloft's commands, a file each. They read flags and print; the work is done
// elsewhere. Results go to standard output, and progress and logs to standard error.
package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
)

// Main runs a command line and returns its exit status.
func Main(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := newRoot()
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := execute(ctx, root, args)
	stderr = root.ErrOrStderr() // the command may have wrapped it in a logQueue
	if queue, ok := stderr.(*logQueue); ok {
		defer queue.flush()
	}
	if err != nil && !errors.Is(err, engine.ErrFollowed) {
		printError(stderr, err)
		if _, broken := errors.AsType[brokenError](err); broken {
			return 2
		}
		return 1
	}
	return 0
}

func execute(ctx context.Context, root *cobra.Command, args []string) error {
	if len(args) > 0 && args[0] == "serve" {
		rest, err := fromArgparse(newServe().Flags(), args[1:])
		if err != nil {
			return err
		}
		args = append([]string{"serve"}, rest...)
	}
	root.SetArgs(args)
	return root.ExecuteContext(ctx)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "aloft",
		Short:         "Run large language models on CPUs and NVIDIA GPUs",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.AddCommand(
		newRun(),
		newPull(),
		newServe(),
		newBuild(),
		newBench(),
		newEval(),
		newTest(),
		newTopo(),
		newPlan(),
		newVersion(),
	)
	// Flags accept underscores, so that TensorRT-LLM scripts work unchanged.
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-"))
	})
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	return root
}

// modelAnd accepts a MODEL argument, followed by at most the given number of others.
func modelAnd(more int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < 1 || len(args) > 1+more {
			return fmt.Errorf("got %d arguments; usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}

// printError writes one line, however many errors were joined, and calls options by their flags.
func printError(w io.Writer, err error) {
	text := strings.ReplaceAll(invalid.AsFlags(err.Error()), "\n\t", " ") // as cobra lists its suggestions
	fmt.Fprintln(w, "aloft:", strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == '\n' }), "; "))
}

// printJSON writes a short line in one write, and streams a long one, such as logits, without building it in memory.
func printJSON(w io.Writer, value any) error {
	line := bufio.NewWriterSize(w, 64<<10)
	if err := serve.WriteJSON(line, value); err != nil {
		return err
	}
	return cmp.Or(line.WriteByte('\n'), line.Flush())
}
