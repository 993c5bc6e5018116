package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/bench"
	"github.com/aloft/aloft/internal/engine"
)

// The rates lie between a request a day and one a nanosecond.
const leastRate, mostRate = 1.0 / (24 * 60 * 60), 1e9

type benchCommand struct {
	engine                                         engineFlags
	remote                                         remoteFlags
	settings                                       engine.Settings
	adapters                                       bench.Adapters
	inputLens, outputLens, requests, concurrencies []int
	rate                                           float64
	dataset, chart                                 string
	json                                           bool
}

// caseRunner measures a case, and returns the report to print and the measures in it.
type caseRunner func(context.Context, bench.Case) (any, bench.Measures, error)

func newBench() *cobra.Command {
	var b benchCommand
	cmd := &cobra.Command{
		Use:   "bench MODEL",
		Short: "Measure throughput and latency",
		Long: `Measure throughput and latency on random prompts of exact lengths, with prefix reuse off.

MODEL may be a bare config.json, which gets random weights. The four flags that describe
a case take lists, to run several cases on one loaded model. With --url the load goes to
an OpenAI-compatible server, and MODEL, which may be left out, is the name that it serves.`,
		Example: `  aloft bench bench/shapes/llama-3.2-1b.json --input-len 512,16 --output-len 1,64 --requests 3 --concurrency 1
  aloft bench --url http://localhost:8000 --requests 256 --concurrency 1,4,16,64 --chart sweep.svg`,
		Args: func(cmd *cobra.Command, args []string) error {
			if b.remote.URL != "" && len(args) == 0 {
				return nil
			}
			return modelAnd(0)(cmd, args)
		},
		RunE: b.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntSliceVar(&b.inputLens, "input-len", []int{128}, "tokens in each prompt")
	flags.IntSliceVar(&b.outputLens, "output-len", []int{128}, "tokens in each output")
	flags.IntSliceVar(&b.requests, "requests", []int{16}, "requests to send; all of a dataset unless given")
	flags.IntSliceVar(&b.concurrencies, "concurrency", []int{0}, "requests open at once; 0 sends them all at the start")
	flags.Float64Var(&b.rate, "rate", 0, "send requests at random, this many a second on average")
	flags.StringVar(&b.dataset, "dataset", "", "take the requests from a `file` in trtllm-bench's JSON Lines")
	flags.StringVar(&b.chart, "chart", "", "draw the cases' latency against their throughput in an SVG `file`")
	flags.BoolVar(&b.engine.Profile, "profile", false, "report time by op, which slows the steps")
	flags.BoolVar(&b.json, "json", false, "print a line of JSON for each case")
	flags.IntVar(&b.adapters.LoRAs, "loras", 0, "spread the requests over this many random LoRA adapters")
	flags.IntVar(&b.adapters.LoRARank, "lora-rank", 16, "their rank")
	addMaxLoRAsFlag(flags, &b.engine.LoRA)
	b.remote.add(flags)
	b.engine.add(flags)
	b.engine.addSpeculation(flags)
	addSamplingFlags(flags, &b.settings)
	cmd.MarkFlagsMutuallyExclusive("dataset", "input-len")
	cmd.MarkFlagsMutuallyExclusive("dataset", "output-len")
	return cmd
}

func (b *benchCommand) run(cmd *cobra.Command, args []string) error {
	cases, err := b.cases(cmd)
	if err != nil {
		return err
	}
	if b.remote.URL != "" {
		return b.runRemote(cmd, strings.Join(args, ""), cases)
	}
	local, err := load(cmd, &b.engine, func(o engine.Options) (*bench.Local, error) {
		return bench.Open(cmd.Context(), args[0], o, b.settings, b.adapters)
	})
	if err != nil {
		return err
	}
	defer local.Close()
	if err := local.Check(cases...); err != nil {
		return err
	}
	return b.runCases(cmd, args[0], cases, func(ctx context.Context, c bench.Case) (any, bench.Measures, error) {
		report, err := local.Run(ctx, c)
		return report, report.Measures, err
	})
}

func (b *benchCommand) cases(cmd *cobra.Command) ([]bench.Case, error) {
	if b.rate != 0 && !(b.rate >= leastRate && b.rate <= mostRate) {
		return nil, fmt.Errorf("--rate is %v, and must be a positive number of requests a second, or 0 to hold none back", b.rate)
	}
	if b.chart != "" && !strings.EqualFold(filepath.Ext(b.chart), ".svg") {
		return nil, errors.New("--chart must name an .svg file")
	}
	dataset, err := readDataset(b.dataset)
	if err != nil {
		return nil, err
	}
	if dataset != nil && !cmd.Flags().Changed("requests") {
		b.requests = []int{len(dataset.Tasks)}
	}
	cases, err := bench.Cases(b.inputLens, b.outputLens, b.requests, b.concurrencies)
	for i := range cases {
		cases[i].Rate = b.rate
	}
	if err == nil && dataset != nil {
		err = dataset.Use(cases)
	}
	return cases, err
}

func readDataset(path string) (*bench.Dataset, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return bench.ReadDataset(path, file)
}

// runCases goes on after a case with failed requests, and returns the first such failure at the end.
func (b *benchCommand) runCases(cmd *cobra.Command, model string, cases []bench.Case, run caseRunner) error {
	var failure error
	var sweep []bench.Outcome
	for _, c := range cases {
		report, measures, err := run(cmd.Context(), c)
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("%s: %d failed: %w", c, measures.Failed, err))
		}
		sweep = append(sweep, bench.Outcome{Case: c, Measures: measures})
		if b.json {
			err = printJSON(cmd.OutOrStdout(), report)
		} else {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), report)
		}
		if err != nil {
			return err
		}
	}
	if b.chart == "" {
		return failure
	}
	svg, err := bench.Chart(model, sweep)
	if err == nil {
		err = renameio.WriteFile(b.chart, svg, 0o666)
	}
	return errors.Join(failure, err)
}
