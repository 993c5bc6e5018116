package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/serve"
)

// maxModels is far more than one machine holds.
const maxModels = 64

// oneModelFlags name files or a revision that belong to one model.
var oneModelFlags = []string{"revision", "tokenizer", "chat-template", "lora", "draft-model"}

func isEmpty(text string) bool { return text == "" }

// settleModels gives each model its name, and refuses the flags that cannot apply to all of them.
func (s *serveCommand) settleModels(flags *pflag.FlagSet) error {
	if s.names = slices.DeleteFunc(s.names, isEmpty); len(s.names) == 0 {
		s.names = s.models
	}
	switch count := len(s.models); {
	case count > maxModels:
		return fmt.Errorf("%d models are given, and a server takes at most %d", count, maxModels)
	case count > 1 && world.Launched():
		return world.ErrOneModel
	case len(s.names) != count:
		return fmt.Errorf("--served-model-name gives %d names to %d models, and each takes one", len(s.names), count)
	}
	for i, name := range s.names {
		if slices.Contains(s.names[:i], name) {
			return fmt.Errorf("two models have the name %q: give each its own with --served-model-name", name)
		}
		if slices.ContainsFunc(s.engine.LoRA.Adapters, func(a engine.NamedAdapter) bool { return a.Name == name }) {
			return fmt.Errorf("--lora names an adapter %q, which is the model's own name", name)
		}
	}
	if i := slices.IndexFunc(oneModelFlags, flags.Changed); i >= 0 && len(s.models) > 1 {
		return fmt.Errorf("--%s applies to one model, and %d are given", oneModelFlags[i], len(s.models))
	}
	if s.ModelName = s.names[0]; s.engine.Tokenizer == s.models[0] { // the model may be a name on the hub rather than a folder
		s.engine.Tokenizer = ""
	}
	return nil
}

func (s *serveCommand) loadModels(ctx context.Context, cmd *cobra.Command, server *serve.Server) error {
	_, err := load(cmd, &s.engine, func(o engine.Options) (any, error) {
		var specs []engine.Spec
		for _, model := range s.models {
			specs = append(specs, engine.Spec{Name: model, Options: o})
		}
		return nil, server.LoadTogether(ctx, s.names, specs)
	})
	return err
}
