package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/tools/bench"
)

// The rates lie between a request a day and one a nanosecond.
const leastRate, mostRate = 1.0 / (24 * 60 * 60), 1e9

type benchCommand struct {
	engine                                         engineFlags
	remote                                         remoteFlags
	settings                                       generation.Settings
	adapters                                       bench.Adapters
	inputLens, outputLens, requests, concurrencies []int
	rate                                           float64
	mix                                            bench.Mix
	goodput                                        []string
	dataset, workload, chart                       string
	json                                           bool
}

// caseRunner measures a case, and returns the report to print and the measures in it.
type caseRunner func(context.Context, bench.Case) (any, bench.Measures, error)

func newBench() *cobra.Command {
	var b benchCommand
	cmd := &cobra.Command{
		Use:   "bench MODEL",
		Short: "Measure throughput and latency",
		Long: `Measure throughput and latency on random prompts. Lengths are exact unless
--random-range-ratio spreads them, and prefix reuse is off without --random-prefix-len.

MODEL may be a bare config.json, which gets random weights. The four flags that describe
a case take lists, to run several cases on one loaded model. With --url the load goes to
an OpenAI-compatible server, and MODEL, which may be left out, is the name that it serves.`,
		Example: `  aloft bench bench/shapes/llama-3.2-1b.json --input-len 512,16 --output-len 1,64 --requests 3 --concurrency 1
  aloft bench MODEL --requests 500 --rate 20 --random-range-ratio 0.8 --goodput ttft:200 tpot:50
  aloft bench --url http://localhost:8000 --requests 256 --concurrency 1,4,16,64 --chart sweep.svg`,
		Args: func(cmd *cobra.Command, args []string) error {
			if args, _ = b.splitLimits(args); b.remote.URL != "" && len(args) == 0 {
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
	flags.Float64Var(&b.mix.RangeRatio, "random-range-ratio", 0, "draw each length uniformly within this fraction of --input-len or --output-len")
	flags.IntVar(&b.mix.PrefixLen, "random-prefix-len", 0, "put this many shared tokens before each prompt, and turn prefix caching on")
	flags.StringSliceVar(&b.goodput, "goodput", nil, "count the requests within these `limits` in ms, such as ttft:200 tpot:50 e2el:9000")
	flags.StringVar(&b.dataset, "dataset", "", "take the requests from a `file` in trtllm-bench's JSON Lines")
	flags.StringVar(&b.workload, "save-workload", "", "write the case's requests and arrival times to a JSON Lines `file`")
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
	flags.Lookup("seed").Usage = "seed of the lengths and arrival times (default 0), and of every request's sampling"
	for _, random := range []string{"input-len", "output-len", "random-range-ratio", "random-prefix-len"} {
		cmd.MarkFlagsMutuallyExclusive("dataset", random)
	}
	return cmd
}

// splitLimits separates the limits of --goodput ttft:200 tpot:50 from the positional arguments. pflag gives
// the flag only the first limit, and leaves the others among those arguments.
func (b *benchCommand) splitLimits(args []string) (others, limits []string) {
	limits = slices.Clone(b.goodput)
	for _, arg := range args {
		if len(limits) > 0 && bench.IsLimit(arg) {
			limits = append(limits, arg)
		} else {
			others = append(others, arg)
		}
	}
	return others, limits
}

func (b *benchCommand) run(cmd *cobra.Command, args []string) error {
	args, limits := b.splitLimits(args)
	cases, err := b.cases(cmd, limits)
	if err != nil {
		return err
	}
	if b.remote.URL != "" {
		return b.runRemote(cmd, strings.Join(args, ""), cases)
	}
	local, err := load(cmd, &b.engine, func(o engine.Options) (*bench.Local, error) {
		o.KVCache.NoReuse = o.KVCache.NoReuse || b.mix.PrefixLen == 0
		return bench.Open(cmd.Context(), args[0], o, b.settings, b.adapters)
	})
	if err != nil {
		return err
	}
	defer local.Close()
	if err := local.Check(cases...); err != nil {
		return err
	}
	if b.workload != "" {
		if err := saveWorkload(b.workload, local, cases[0]); err != nil {
			return fmt.Errorf("--save-workload: %w", err)
		}
	}
	return b.runCases(cmd, args[0], cases, func(ctx context.Context, c bench.Case) (any, bench.Measures, error) {
		report, err := local.Run(ctx, c)
		return report, report.Measures, err
	})
}

func (b *benchCommand) cases(cmd *cobra.Command, goodput []string) ([]bench.Case, error) {
	if b.rate != 0 && !(b.rate >= leastRate && b.rate <= mostRate) {
		return nil, fmt.Errorf("--rate is %v, and must be a positive number of requests a second, or 0 to hold none back", b.rate)
	}
	if b.chart != "" && !strings.EqualFold(filepath.Ext(b.chart), ".svg") {
		return nil, errors.New("--chart must name an .svg file")
	}
	limits, err := bench.ParseLimits(goodput)
	if err != nil {
		return nil, err
	}
	dataset, err := readDataset(b.dataset)
	if err != nil {
		return nil, err
	}
	if dataset != nil && !cmd.Flags().Changed("requests") {
		b.requests = []int{len(dataset.Tasks)}
	}
	if b.settings.Seed != nil {
		b.mix.Seed = *b.settings.Seed
	}
	cases, err := bench.Cases(b.inputLens, b.outputLens, b.requests, b.concurrencies, b.mix)
	if err != nil {
		return nil, err
	}
	if b.workload != "" && len(cases) > 1 {
		return nil, fmt.Errorf("--save-workload writes one case, and the flags describe %d", len(cases))
	}
	for i := range cases {
		cases[i].Rate, cases[i].Limits = b.rate, limits
	}
	if dataset != nil {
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

func saveWorkload(path string, local *bench.Local, c bench.Case) error {
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o666))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }() // it does nothing once the file is in place
	if err := local.WriteWorkload(file, c); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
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
