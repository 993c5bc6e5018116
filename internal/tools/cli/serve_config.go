package cli

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

func variableOf(flag string) string {
	return "ALOFT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// setFromEnvironment gives each flag that is not yet set its variable's value.
func setFromEnvironment(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := variableOf(flag.Name)
		text, present := os.LookupEnv(name)
		switch {
		case !present || flag.Changed || flag.Hidden || flag.Name == "help":
		case strings.HasPrefix(text, "tcp://"): // Kubernetes sets ALOFT_PORT like this for a service named aloft
		case text == "" && flag.Name != "api-key": // an empty key must fail, and not leave the server open
		default:
			if failure := flags.Set(flag.Name, strings.TrimSpace(text)); failure != nil {
				err = cmp.Or(err, fmt.Errorf("%s: %w", name, failure))
			}
		}
	})
	return err
}

// setFromFile gives each flag that is not yet set its value in a YAML file.
func setFromFile(flags *pflag.FlagSet, path string) error {
	file, err := input.Read(path)
	if err != nil {
		return err
	}
	settings, err := parseConfig(file)
	if err != nil {
		return err
	}
	return file.Explain(setFromSettings(flags, settings))
}

func setFromSettings(flags *pflag.FlagSet, settings map[string][]string) error {
	given := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		name := strings.ToLower(strings.ReplaceAll(key, "_", "-"))
		name = cmp.Or(trtllmServe.names[name], vllm.names[name], name)
		flag := flags.Lookup(name)
		switch values := settings[key]; {
		case flag == nil || name == "config" || name == "help":
			return fmt.Errorf("unknown key %.64q", key)
		case given[name] != "":
			return fmt.Errorf("%s and %s are the same setting", given[name], key)
		case len(values) == 0 || len(values) > 1 && !slices.Contains([]string{"stringArray", "intSlice"}, flag.Value.Type()):
			return fmt.Errorf("%s needs a value, and has %d", key, len(values))
		case !flag.Changed:
			for _, value := range values {
				if err := flags.Set(name, value); err != nil {
					return fmt.Errorf("%s: %w", key, err)
				}
			}
		}
		given[name] = key
	}
	return nil
}

// parseConfig returns each key's values as they are written, so that a flag reads 1.10 or 007 as it
// would on a command line. The key of an inner mapping follows the outer one's after a dot.
func parseConfig(file input.File) (map[string][]string, error) {
	documents, err := file.ParseYAML()
	settings := map[string][]string{}
	for _, document := range documents {
		err = cmp.Or(err, file.Explain(flatten(settings, "", document)))
	}
	return settings, err
}

func flatten(settings map[string][]string, key string, node ast.Node) (err error) {
	line := node.GetToken().Position.Line
	if mapping, ok := node.(*ast.MappingNode); ok {
		for _, entry := range mapping.Values {
			inner := strings.TrimPrefix(key+"."+entry.Key.GetToken().Value, ".")
			err = cmp.Or(err, flatten(settings, inner, entry.Value))
		}
		return err
	}
	if key == "" {
		return fmt.Errorf("line %d: expected a key and its value, as in port: 8000", line)
	}
	if settings[key] == nil { // a key is known even if it has no value
		settings[key] = []string{}
	}
	switch node := node.(type) {
	case *ast.NullNode:
	case *ast.SequenceNode:
		for _, item := range node.Values {
			err = cmp.Or(err, flatten(settings, key, item))
		}
	case *ast.LiteralNode:
		settings[key] = append(settings[key], strings.TrimSpace(node.Value.Value))
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		settings[key] = append(settings[key], node.GetToken().Value)
	default:
		return fmt.Errorf("line %d: %s must be a plain value, and is a YAML %s", line, key, node.Type().YAMLName())
	}
	return err
}
