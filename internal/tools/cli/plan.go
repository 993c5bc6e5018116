package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/tools/plan"
)

// planLimits are the engine's flags that plan takes and repeats in its command.
var planLimits = []string{"revision", "max-batch-size", "max-num-tokens", "max-seq-len", "kv-cache-fraction", "kv-cache-tokens", "gpu-memory-utilization", "tokens-per-block"}

type planCommand struct {
	engine         engineFlags
	load           plan.Load
	gpu, from      string
	count, perNode int
	json           bool
}

func newPlan() *cobra.Command {
	var p planCommand
	cmd := &cobra.Command{
		Use:   "plan MODEL",
		Short: "Say which precisions and layouts fit on some GPUs, and predict their speed",
		Long: `Say which precisions and layouts fit on some GPUs, and predict their speed.

Only the model's config is read, so MODEL may be a bare config.json. The GPUs are those
of this machine, unless --gpu or --from names others.`,
		Example: `  aloft plan Qwen/Qwen3-32B --gpu h100 --count 16 --input-len 2048
  aloft plan config.json --from node.json --quantization int4`,
		Args: modelAnd(0),
		RunE: p.run,
	}
	flags, o := cmd.Flags(), &p.engine.Options
	flags.SortFlags = false
	flags.StringVar(&p.gpu, "gpu", "", "plan for this `GPU`: "+strings.Join(plan.GPUNames(), ", "))
	flags.IntVar(&p.count, "count", 1, "the number of those GPUs")
	flags.IntVar(&p.perNode, "gpus-per-node", 0, "how many of them share a machine (default 8)")
	flags.StringVar(&p.from, "from", "", "plan for the machine that aloft topo --json saved in this `file`")
	flags.IntVar(&p.load.InputLen, "input-len", 128, "tokens in each prompt")
	flags.IntVar(&p.load.OutputLen, "output-len", 128, "tokens in each output")
	flags.IntVar(&p.load.Concurrency, "concurrency", 0, "requests that a replica of the model runs at once (default: as many as fit)")
	flags.BoolVar(&p.json, "json", false, "print every setup as JSON")
	p.engine.addOne(flags, "quantization", "try only none, fp8, int8 or int4")
	p.engine.addOne(flags, "kv-cache-dtype", "try only auto or fp8")
	p.engine.addOne(flags, "tp-size", "try only this tensor-parallel size")
	p.engine.addOne(flags, "pp-size", "try only this many pipeline stages")
	p.engine.addOne(flags, "cp-size", "try only this context-parallel size")
	for _, name := range planLimits {
		p.engine.addOne(flags, name, "")
	}
	// Every precision is tried by default.
	o.Quantization, o.KVCacheDType, flags.Lookup("quantization").DefValue, flags.Lookup("kv-cache-dtype").DefValue = "", "", "", ""
	cmd.MarkFlagsMutuallyExclusive("gpu", "from")
	return cmd
}

func (p *planCommand) run(cmd *cobra.Command, args []string) error {
	machine, err := p.machine(cmd.Flags())
	if err != nil {
		return err
	}
	question := plan.Question{Model: args[0], Machine: machine, Load: p.load, Options: p.engine.Options}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if slices.Contains(planLimits, flag.Name) {
			question.Flags = append(question.Flags, "--"+flag.Name, flag.Value.String())
		}
	})
	report, err := question.Answer(cmd.Context())
	if err != nil {
		return err
	}
	if p.json {
		return printJSON(cmd.OutOrStdout(), report)
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), report)
	return err
}

func (p *planCommand) machine(flags *pflag.FlagSet) (*plan.Machine, error) {
	switch {
	case flags.Changed("gpu"):
		return plan.Named(p.gpu, p.count, p.perNode)
	case flags.Changed("count") || flags.Changed("gpus-per-node"):
		return nil, errors.New("--count and --gpus-per-node need --gpu")
	case flags.Changed("from"):
		return plan.Saved(p.from)
	}
	return plan.Local()
}
