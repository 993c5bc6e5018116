package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/bench"
	"github.com/aloft/aloft/internal/engine"
)

type benchCommand struct {
	engine                                         engineFlags
	settings                                       engine.Settings
	inputLens, outputLens, requests, concurrencies []int
	json                                           bool
}

func newBench() *cobra.Command {
	var b benchCommand
	cmd := &cobra.Command{
		Use:   "bench MODEL",
		Short: "Measure throughput and latency",
		Long: `Measure throughput and latency on random prompts of exact lengths, with prefix reuse off.

MODEL may be a bare config.json, which gets random weights. The four flags that describe
a case take lists, to run several cases on one loaded model.`,
		Example: "  aloft bench bench/shapes/llama-3.2-1b.json --input-len 512,16 --output-len 1,64 --requests 3 --concurrency 1",
		Args:    modelAnd(0),
		RunE:    b.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntSliceVar(&b.inputLens, "input-len", []int{128}, "tokens in each prompt")
	flags.IntSliceVar(&b.outputLens, "output-len", []int{128}, "tokens in each output")
	flags.IntSliceVar(&b.requests, "requests", []int{16}, "requests to send")
	flags.IntSliceVar(&b.concurrencies, "concurrency", []int{0}, "requests open at once; 0 sends them all at the start")
	flags.BoolVar(&b.engine.Profile, "profile", false, "report time by op, which slows the steps")
	flags.BoolVar(&b.json, "json", false, "print a line of JSON for each case")
	b.engine.add(flags)
	addSamplingFlags(flags, &b.settings)
	return cmd
}

func (b *benchCommand) run(cmd *cobra.Command, args []string) error {
	cases, err := bench.Cases(b.inputLens, b.outputLens, b.requests, b.concurrencies)
	if err != nil {
		return err
	}
	local, err := load(cmd, &b.engine, func(o engine.Options) (*bench.Local, error) {
		return bench.Open(cmd.Context(), args[0], o, b.settings)
	})
	if err != nil {
		return err
	}
	defer local.Close()
	if err := local.Check(cases...); err != nil {
		return err
	}

	var failure error
	for _, c := range cases {
		report, err := local.Run(cmd.Context(), c)
		if err != nil {
			failure = cmp.Or(failure, fmt.Errorf("%s: %d failed: %w", c, report.Failed, err))
		}
		if b.json {
			err = printJSON(cmd.OutOrStdout(), report)
		} else {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), report)
		}
		if err != nil {
			return err
		}
	}
	return failure
}
