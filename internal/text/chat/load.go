package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloft/aloft/internal/text/pyjson"
)

// Load reads the template of the checkpoint in dir. It returns nil, nil if there is none.
func Load(dir string, tokens SpecialTokens) (*Template, error) {
	sources, err := readSources(dir)
	if err != nil || len(sources) == 0 {
		return nil, err
	}
	t, err := parseSources(sources, tokens)
	if err != nil || sources["tool_use"].text != "" {
		return t, err
	}
	return t.orHarmony(), nil
}

func parseSources(sources map[string]source, tokens SpecialTokens) (*Template, error) {
	plain, withTools := sources["default"], sources["tool_use"]
	if plain.text == "" {
		return nil, fmt.Errorf(`%s: there is no chat template named "default"`, cmp.Or(plain.path, withTools.path))
	}
	t, err := Parse(plain.text, tokens)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", plain.path, err)
	}
	if withTools.text == "" {
		return t, nil
	}
	if t.withTools, err = t.compile(withTools.text, []byte(trialTools)); err != nil {
		return nil, fmt.Errorf("%s: %w", withTools.path, err)
	}
	return t, nil
}

// LoadFile reads a template that replaces a checkpoint's: Jinja, or a JSON file such as tokenizer_config.json that
// holds it. Any text is valid Jinja, so a wrong file would otherwise become the prompt.
func LoadFile(path string, tokens SpecialTokens) (*Template, error) {
	text, err := readText(path)
	sources := map[string]source{"default": {path, string(text)}}
	switch {
	case err != nil:
		return nil, err
	case text == nil:
		return nil, fmt.Errorf("%s: %w", path, fs.ErrNotExist)
	case filepath.Ext(path) == ".json" || json.Valid(text):
		if sources, err = readConfig(path); err != nil {
			return nil, err
		}
		if sources == nil {
			return nil, fmt.Errorf("%s is JSON, and has no chat_template", path)
		}
	case !bytes.Contains(text, []byte("messages")):
		return nil, fmt.Errorf("%s is not a chat template, since it does not read the variable messages", path)
	}
	return parseSources(sources, tokens)
}

type source struct{ path, text string }

// readSources returns the templates by name, from the first place that has any: files of their own, the
// tokenizer's settings, or the file that multimodal processors used to save.
func readSources(dir string) (map[string]source, error) {
	sources := map[string]source{}
	for _, file := range [][2]string{
		{"default", "chat_template.jinja"},
		{"tool_use", "additional_chat_templates/tool_use.jinja"},
	} {
		name, path := file[0], filepath.Join(dir, file[1])
		switch text, err := readText(path); {
		case err != nil:
			return nil, err
		case text == nil:
		case len(text) == 0:
			return nil, fmt.Errorf("%s is empty", path)
		default:
			sources[name] = source{path, string(text)}
		}
	}
	for _, file := range []string{"tokenizer_config.json", "chat_template.json"} {
		if sources["default"].path != "" {
			break
		}
		given, err := readConfig(filepath.Join(dir, file))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		if given != nil {
			sources["default"], sources["tool_use"] = given["default"], cmp.Or(sources["tool_use"], given["tool_use"])
		}
	}
	return sources, nil
}

// readConfig returns the templates under the key chat_template of a JSON file, or nil if there are none.
func readConfig(path string) (map[string]source, error) {
	var config struct {
		Templates namedTemplates `json:"chat_template"`
	}
	if _, err := pyjson.ReadFile(path, &config); err != nil || len(config.Templates) == 0 {
		return nil, err
	}
	return map[string]source{"default": {path, config.Templates["default"]}, "tool_use": {path, config.Templates["tool_use"]}}, nil
}

// namedTemplates is written as one template, as a list of names and templates, or as an object.
type namedTemplates map[string]string

func (t *namedTemplates) UnmarshalJSON(data []byte) error {
	*t = namedTemplates{}
	switch data[0] {
	case '"':
		var text string
		err := json.Unmarshal(data, &text)
		if text != "" {
			(*t)["default"] = text
		}
		return err
	case '[':
		var list []struct{ Name, Template string }
		err := json.Unmarshal(data, &list)
		for _, entry := range list {
			(*t)[entry.Name] = entry.Template
		}
		return err
	}
	return json.Unmarshal(data, (*map[string]string)(t))
}

// readText returns a file as UTF-8, or nil if there is no such file.
func readText(path string) ([]byte, error) {
	data, readErr := os.ReadFile(path)
	if errors.Is(readErr, fs.ErrNotExist) {
		return nil, nil
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, cmp.Or(readErr, err)
}
