package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/tools/bench"
)

// remoteFlags are the flags of bench that are about a server.
type remoteFlags struct{ bench.RemoteOptions }

func (r *remoteFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&r.URL, "url", "", "load the OpenAI-compatible server at this `URL`")
	flags.StringVar(&r.Key, "api-key", "", "the server's `key` (default: $ALOFT_API_KEY)")
	flags.DurationVar(&r.Timeout, "request-timeout", time.Hour, "fail a request to the server that takes longer")
}

func (b *benchCommand) runRemote(cmd *cobra.Command, model string, cases []bench.Case) (err error) {
	options := b.remote.RemoteOptions
	options.Model, options.Sequences = model, b.settings.N
	options.Key = strings.TrimSpace(cmp.Or(options.Key, os.Getenv(variableOf("api-key"))))
	if options.Fields, err = b.requestFields(cmd.Flags()); err != nil {
		return err
	}
	remote, err := bench.Dial(cmd.Context(), options)
	if err != nil {
		return err
	}
	defer remote.Close()
	return b.runCases(cmd, remote.Model, cases, func(ctx context.Context, c bench.Case) (any, bench.Measures, error) {
		report, err := remote.Run(ctx, c)
		return report, report.Measures, err
	})
}

// requestFields returns the sampling flags that were given, as the fields of a request. It refuses
// the engine's flags, which cannot reach a server.
func (b *benchCommand) requestFields(flags *pflag.FlagSet) (map[string]any, error) {
	var settings map[string]json.RawMessage
	text, err := json.Marshal(b.settings)
	if err == nil {
		err = json.Unmarshal(text, &settings)
	}
	var ofEngine pflag.FlagSet
	new(engineFlags).add(&ofEngine)
	new(engineFlags).addSpeculation(&ofEngine)

	fields := map[string]any{}
	flags.Visit(func(flag *pflag.Flag) {
		name := strings.ReplaceAll(flag.Name, "-", "_")
		if value, ok := settings[name]; ok {
			fields[name] = value
		} else if ofEngine.Lookup(flag.Name) != nil || flag.Name == "profile" || flag.Name == "save-workload" || strings.Contains(flag.Name, "lora") {
			err = fmt.Errorf("--%s is for a model in this process, and cannot change the server at --url", flag.Name)
		}
	})
	return fields, err
}
