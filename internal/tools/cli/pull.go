package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/source"
)

func newPull() *cobra.Command {
	var flags engineFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "pull MODEL",
		Short: "Download a model from the Hugging Face hub and print its folder",
		Long: `Download a model from the Hugging Face hub and print its folder.

Files that are cached already are hashed, and replaced if they differ from the hub's.`,
		Args: modelAnd(0),
		RunE: func(cmd *cobra.Command, args []string) error {
			path, err := load(cmd, &flags, func(o engine.Options) (string, error) {
				download := o.Hub()
				download.Verify = true
				return source.Fetch(cmd.Context(), args[0], download)
			})
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), map[string]string{"path": path})
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
	addRevisionFlag(cmd.Flags(), &flags.Revision)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the folder as JSON")
	return cmd
}
