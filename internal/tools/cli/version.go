package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/runtime/engine"
)

func newVersion() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the platform that it was built for",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "aloft %s %s/%s\n", engine.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
