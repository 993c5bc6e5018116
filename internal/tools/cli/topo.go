package cli

import (
	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/hardware/topo"
)

func newTopo() *cobra.Command {
	var options topo.Options
	cmd := &cobra.Command{
		Use:   "topo",
		Short: "Show this machine's GPUs, their health and the links between them",
		Example: `  aloft topo --json > good.json
  aloft topo --check --expect good.json
  aloft topo --from good.json --svg > good.svg`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return topo.Run(cmd.OutOrStdout(), options) },
	}
	flags := cmd.Flags()
	flags.BoolVar(&options.JSON, "json", false, "print every reading as JSON")
	flags.BoolVar(&options.SVG, "svg", false, "print a picture as SVG")
	flags.StringVar(&options.From, "from", "", "describe the machine saved with --json in this `file`")
	flags.BoolVar(&options.Check, "check", false, "exit with 1 if a GPU has a problem")
	flags.StringVar(&options.Expect, "expect", "", "check against the good machine saved with --json in this `file`")
	cmd.MarkFlagsMutuallyExclusive("json", "svg")
	return cmd
}
