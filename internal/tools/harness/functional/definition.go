// Package functional reads the definitions of tests that drive a server, and runs them.
package functional

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml/ast"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

// definition is one YAML file of functional tests. docs/testing.md explains its keys.
type definition struct {
	Name    string            `yaml:"name"`
	Aliases []string          `yaml:"aliases"`
	File    string            `yaml:"file"`
	Axes    input.Pairs[axis] `yaml:"axes"`
	Skip    []struct {
		When   condition `yaml:"when"`
		Reason string    `yaml:"reason"`
	} `yaml:"skip"`

	Model      input.Text `yaml:"model"`
	Build      settings   `yaml:"build"`
	Server     settings   `yaml:"server"`
	Repository struct {
		MaxBatchSize input.Text          `yaml:"max_batch_size"`
		Decoupled    input.Text          `yaml:"decoupled"`
		Parameters   map[string]settings `yaml:"parameters"`
	} `yaml:"repository"`

	Requests []request     `yaml:"requests"`
	Metrics  []metricCheck `yaml:"metrics"`

	// dir is where a relative model is sought first. It is empty for a built-in definition.
	dir string
}

// settings are flags or parameters.
type settings map[string]input.Text

// condition holds for the cases whose ids have one of the listed words on each of these axes.
type condition map[string]input.Values

// axis maps each word that can appear in a test id to the value of ${axis} in that case.
type axis input.Pairs[input.Text]

// UnmarshalYAML takes a mapping, or words that are their own values.
func (a *axis) UnmarshalYAML(node ast.Node) error {
	if node.Type() == ast.MappingType {
		return (*input.Pairs[input.Text])(a).UnmarshalYAML(node)
	}
	var words input.Values
	err := words.UnmarshalYAML(node)
	for _, word := range words.Texts {
		*a = append(*a, input.Pair[input.Text]{Key: word, Value: input.Text(word)})
	}
	return err
}

var (
	validName = regexp.MustCompile(`^\w[\w.-]*$`)
	variable  = regexp.MustCompile(`\$\{(\w+)\}`)
	comment   = regexp.MustCompile(`(^|\s)#.*`)
)

func parseDefinition(file input.File, dir string) (*definition, error) {
	d := &definition{dir: dir}
	if err := file.DecodeYAML(d); err != nil {
		return nil, err
	}
	for number, line := range strings.Split(file.Text, "\n") {
		for _, match := range variable.FindAllStringSubmatch(comment.ReplaceAllString(line, ""), -1) {
			if d.axis(match[1]) == nil {
				return nil, fmt.Errorf("%s:%d: %s names no axis", file.Name, number+1, match[0])
			}
		}
	}
	return d, file.Explain(d.validate())
}

func (d *definition) names() []string { return append([]string{d.Name}, d.Aliases...) }

func (d *definition) axis(name string) axis {
	if i := slices.IndexFunc(d.Axes, func(a input.Pair[axis]) bool { return a.Key == name }); i >= 0 {
		return d.Axes[i].Value
	}
	return nil
}

// validate refuses, among other things, a check that could never run or never fail.
func (d *definition) validate() (err error) {
	for _, name := range d.names() {
		if !validName.MatchString(name) {
			return fmt.Errorf("the name is %.80q, and must be ASCII letters, digits and underscores", name)
		}
	}
	if d.Model == "" {
		return errors.New("a definition needs a model")
	}
	for _, a := range d.Axes {
		if len(a.Value) == 0 {
			return fmt.Errorf("the axis %s has no values", a.Key)
		}
	}
	for name := range d.Repository.Parameters {
		if modelConfigs[name] == "" {
			return fmt.Errorf("the repository has no model %s, but %s", name, strings.Join(slices.Sorted(maps.Keys(modelConfigs)), ", "))
		}
	}
	for _, skip := range d.Skip {
		err = errors.Join(err, d.validateCondition(skip.When))
	}
	for i, r := range d.Requests {
		if fault := errors.Join(d.validateCondition(r.When), r.validate()); fault != nil {
			err = errors.Join(err, fmt.Errorf("request %d: %w", i+1, fault))
		}
	}
	for _, m := range d.Metrics {
		err = errors.Join(err, d.validateCondition(m.When), m.validate())
	}
	return err
}

func (d *definition) validateCondition(when condition) error {
	for name, words := range when {
		for _, word := range words.Texts {
			if !slices.ContainsFunc(d.axis(name), func(value input.Pair[input.Text]) bool { return value.Key == word }) {
				return fmt.Errorf("when: there is no axis %s with the word %q", name, word)
			}
		}
	}
	return nil
}
