package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/tools/harness"
	"github.com/aloft/aloft/internal/tools/harness/report"
)

// brokenError makes the exit status 2, so that a script can tell a run that went wrong from a test that failed.
type brokenError struct{ error }

type testCommand struct {
	harness.Options
	list, json bool
}

func newTest() *cobra.Command {
	var t testCommand
	cmd := &cobra.Command{
		Use:   "test [TEST...]",
		Short: "Run functional and performance tests from lists, and gate a release",
		Long: `Run functional and performance tests, as TensorRT-LLM's lists and names describe them.

With no TEST and no list it runs the built-in functional cases. The exit status is 1 for a
failed check or a regression, and 2 for a run that is broken or in which nothing ran.`,
		Example: `  aloft test -k 'test_gpt_350m_ib and test_basic'
  aloft test -f qa/perf.txt --waives-file waives.txt --baseline base_perf.csv
  aloft test 'test_perf[llama_v3.2_1b-bench-bfloat16-input_output_len:128,128]' --against ./aloft-released`,
		RunE: func(cmd *cobra.Command, args []string) error {
			err := t.run(cmd, args)
			if err != nil && !errors.Is(err, harness.ErrFailed) {
				return brokenError{err}
			}
			return err
		},
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return brokenError{cmd.Root().FlagErrorFunc()(cmd, err)} })
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVarP(&t.Lists, "test-list", "f", nil, "run the tests in a .txt or test-db `file` (may be repeated)")
	flags.StringArrayVarP(&t.Waives, "waives-file", "S", nil, "take the markers in this `file` too (may be repeated)")
	flags.StringArrayVarP(&t.Definitions, "definitions", "D", nil, "add the functional tests that the YAML files in a `folder` define (may be repeated)")
	flags.StringVarP(&t.Keywords, "keywords", "k", "", "keep the tests whose names match an `expression` of words, and, or and not")
	flags.StringVarP(&t.Regexp, "regexp", "R", "", "keep the tests in whose ids this `pattern` is found")
	flags.StringVarP(&t.Prefix, "test-prefix", "P", "", "the `stage`, such as H100_PCIe-Perf, for full: lines and the names of results")
	flags.StringVar(&t.Match, "match", "", "facts for a test-db file, as a `JSON` object, over this machine's")
	flags.BoolVar(&t.Perf, "perf", false, "without a list, add the Triton backend's perf tests")
	flags.IntVar(&t.Splits, "splits", 1, "deal the tests into this many shards")
	flags.IntVar(&t.Group, "group", 1, "the shard to run, from 1")
	flags.BoolVarP(&t.list, "list", "l", false, "print what would run")
	flags.BoolVar(&t.json, "json", false, "print the tests as a JSON array")
	flags.BoolVar(&t.AllowUnsupported, "allow-unsupported", false, "skip unknown and unsupported tests, which otherwise break the run")

	flags.StringVar(&t.Binary, "binary", "", "the aloft to test (default: this one)")
	flags.StringVar(&t.Device, "device", "auto", "auto, cpu or cuda")
	flags.StringVar(&t.Remote.URL, "url", "", "test the server at this `address`, which speaks Triton's HTTP protocol")
	flags.StringVar(&t.Remote.MetricsURL, "metrics-url", "", "the `address` of its metrics (default: --url with /metrics)")
	flags.StringVar(&t.ClockFile, "perf-clock-gpu-configs-file", "", "hold the GPUs at the clocks in this `file`")

	flags.StringVarP(&t.OutputDir, "output-dir", "O", "test-results", "the `folder` for results and logs")
	flags.StringSliceVar(&t.Formats, "perf-log-formats", []string{"csv"}, "write the measures in this `format`, csv or yaml (may be repeated)")
	flags.StringVar(&t.Workspace, "workspace", "", "the `folder` for engines (default: workspace, in --output-dir)")
	flags.BoolVar(&t.SaveWorkspace, "save-workspace", false, "keep the engines and model repositories")

	t.Gate.Threshold, t.Gate.Confidence = 0.02, 0.99
	flags.StringVar(&t.BaselineFile, "baseline", "", "compare the measures with those in a CSV `file`")
	flags.BoolVar(&t.Gate.Update, "update-baseline", false, "write them there instead, with thresholds from their spread")
	flags.StringVar(&t.Against, "against", "", "compare the measures with those of another aloft `binary`, run in turn")
	flags.Var(fraction(&t.Gate.Threshold), "threshold", "how much worse than --against a measure may be; the least that --update-baseline writes (default 2%)")
	flags.Var(fraction(&t.Gate.Confidence), "confidence", "how sure a verdict must be (default 99%)")
	flags.IntVar(&t.Gate.Rounds, "max-rounds", 100, "the most times to repeat a run for a verdict")

	// These are other spellings that the harnesses of TensorRT-LLM and its Triton backend accept.
	flags.VarP(flags.Lookup("test-list").Value, "list-file", "F", "")
	flags.StringVar(&t.Python, "test-python3-exe", "", "")
	flags.String("splitting-algorithm", "", "")
	for _, name := range []string{"list-file", "test-python3-exe", "splitting-algorithm"} {
		flags.Lookup(name).Hidden = true
	}
	return cmd
}

// fraction is a flag value that accepts 0.02 or 2%.
func fraction(target *float64) value {
	return value{"share", func(text string) (err error) {
		number, isPercent := strings.CutSuffix(text, "%")
		if *target, err = strconv.ParseFloat(number, 64); err != nil {
			return errors.New("expected a share such as 0.02 or 2%")
		}
		if isPercent {
			*target /= 100
		}
		return nil
	}}
}

func (t *testCommand) run(cmd *cobra.Command, args []string) (err error) {
	// Stop signals and SIGPIPE are handled, so that the GPU clocks are restored before the process exits.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()
	surviveClosedOutput()

	t.Tests, t.Log = args, newLog(cmd.ErrOrStderr(), slog.LevelInfo)
	if t.Self, err = os.Executable(); err != nil {
		return err
	}
	if cmd.Flags().Changed("threshold") && t.Against == "" && !t.Gate.Update {
		t.Log.Warn("--threshold counts only with --against or --update-baseline: a baseline has its own thresholds")
	}
	session, err := harness.Open(t.Options)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := session.Close(); closeErr != nil { // this error takes priority over a failed test
			err = brokenError{errors.Join(err, closeErr)}
		}
	}()
	out := cmd.OutOrStdout()
	if t.list {
		return t.printList(out, session.Chosen)
	}
	cases := []report.Case{}
	err = session.Run(ctx, func(c report.Case) {
		if cases = append(cases, c); !t.json {
			printCase(out, c)
		}
	})
	if t.json {
		return errors.Join(err, printJSON(out, cases))
	}
	return err
}

// printList prints the tests as a valid test list, with those that would not run commented out.
func (t *testCommand) printList(w io.Writer, tests []*harness.Test) error {
	if t.json {
		return printJSON(w, tests)
	}
	for _, test := range tests {
		if test.Status == harness.Runs {
			fmt.Fprintln(w, test.ID)
		} else {
			fmt.Fprintf(w, "# %s is %s: %s\n", test.ID, test.Status, test.Reason)
		}
	}
	return nil
}

func printCase(w io.Writer, c report.Case) {
	fmt.Fprintf(w, "%-7s %s", c.Outcome, c.ID)
	if c.Log != "" {
		fmt.Fprintf(w, " (%.1f s)", c.Seconds())
	}
	fmt.Fprintln(w)
	detail := func(label, text string) {
		for line := range strings.Lines(text) {
			fmt.Fprintln(w, "       ", label+strings.TrimSpace(line))
		}
	}
	detail("weights: ", c.Weights)
	for i, row := range c.Rows {
		if i == 0 || row.Run.String() != c.Rows[i-1].Run.String() {
			detail("", row.Run.String())
		}
		detail("  ", row.String())
	}
	detail("warning: ", c.Warning)
	detail("", c.Reason)
	detail("reproduce: ", c.Reproduce)
}
