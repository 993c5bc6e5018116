package cli

import (
	"encoding"
	"maps"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/generation"
)

const defaultMaxTokens = 1024

// addRequestFlags adds a flag for every setting.
func addRequestFlags(flags *pflag.FlagSet, s *generation.Settings) {
	s.MaxTokens, s.N, s.Width = defaultMaxTokens, 1, 1
	flags.Var(maxTokensValue{s}, "max-tokens", "most tokens to write; 0 only scores the prompt")
	for name, field := range generation.Fields(s) {
		addSettingFlag(flags, name, field)
	}
}

// addSamplingFlags adds the settings that change the work of a step, and not a request's length.
func addSamplingFlags(flags *pflag.FlagSet, s *generation.Settings) {
	s.N, s.Width = 1, 1
	addSettingFlag(flags, "n", maps.Collect(generation.Fields(s))["n"])
	for _, group := range []any{&s.Sampling, &s.Guiding, &s.Beam, &s.Report} {
		for name, field := range generation.Fields(group) {
			addSettingFlag(flags, name, field)
		}
	}
}

// addSettingFlag adds the kind of flag that suits a setting's type. The setting's value is the default.
func addSettingFlag(flags *pflag.FlagSet, name string, field generation.Field) {
	name, help := strings.ReplaceAll(name, "_", "-"), field.Help()
	switch target := field.Target.(type) {
	case *bool:
		flags.BoolVar(target, name, *target, help)
	case *int:
		flags.IntVar(target, name, *target, help)
	case *float64:
		flags.Float64Var(target, name, *target, help)
	case *string:
		flags.StringVar(target, name, *target, help)
	case *[]string:
		flags.StringArrayVar(target, name, *target, help)
	case **int:
		flags.Var(optionalInt(target), name, help)
	case **float64:
		flags.Var(optionalFloat(target), name, help)
	case **uint64:
		flags.Var(optionalSeed(target), name, help)
	case *generation.Schema:
		flags.TextVar((*generation.Source)(target), name, generation.Source(*target), help)
	case textValue:
		flags.TextVar(target, name, target, help)
	default:
		flags.Var(jsonValue(target), name, help)
	}
}

type textValue interface {
	encoding.TextMarshaler
	encoding.TextUnmarshaler
}

// maxTokensValue is the flag --max-tokens.
type maxTokensValue struct{ *generation.Settings }

func (maxTokensValue) Type() string     { return "int" }
func (v maxTokensValue) String() string { return strconv.Itoa(v.MaxTokens) }

func (v maxTokensValue) Set(text string) error {
	count, err := strconv.ParseInt(text, 0, strconv.IntSize)
	v.SetMaxTokens(int(count))
	return err
}
