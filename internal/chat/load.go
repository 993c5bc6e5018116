package chat

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// SpecialTokens holds the texts of a checkpoint's special tokens under their
// names in tokenizer_config.json, such as "eos_token".
type SpecialTokens map[string]string

// EOS returns the token that ends a text or a turn, or "" if there is none.
func (s SpecialTokens) EOS() string { return s["eos_token"] }

var specialTokenNames = []string{
	"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
}

// LoadSpecialTokens reads the special tokens of the checkpoint in dir, whether or
// not it has a template.
func LoadSpecialTokens(dir string) (SpecialTokens, error) {
	tokens := SpecialTokens{}
	// Older checkpoints name some tokens only in the first file.
	for _, file := range []string{"special_tokens_map.json", "tokenizer_config.json"} {
		var fields map[string]json.RawMessage
		if err := readJSON(filepath.Join(dir, file), &fields); err != nil {
			return nil, err
		}
		for _, name := range specialTokenNames {
			if fields[name] == nil {
				continue
			}
			var text tokenText
			if err := json.Unmarshal(fields[name], &text); err != nil {
				return nil, fmt.Errorf("%s: %s is not a token", filepath.Join(dir, file), name)
			}
			if text != "" {
				tokens[name] = string(text)
			}
		}
	}
	return tokens, nil
}

// Load reads the template of the checkpoint in dir: chat_template.jinja, or else
// the one in tokenizer_config.json. It returns nil, nil if there is none.
func Load(dir string) (*Template, error) {
	sources, path, err := readSources(dir)
	if err != nil || sources == (templateSources{}) {
		return nil, err
	}
	tokens, err := LoadSpecialTokens(dir)
	if err != nil {
		return nil, err
	}
	t, err := Parse(sources.plain, tokens)
	if err == nil && sources.withTools != "" {
		t.withTools, err = compile(sources.withTools)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

type templateSources struct{ plain, withTools string }

// readSources also returns the path of the file that they came from.
func readSources(dir string) (templateSources, string, error) {
	path := filepath.Join(dir, "chat_template.jinja")
	plain, err := readText(path)
	if err != nil {
		return templateSources{}, path, err
	}
	if plain != nil {
		if len(plain) == 0 {
			return templateSources{}, path, fmt.Errorf("%s is empty", path)
		}
		withTools, err := readText(filepath.Join(dir, "additional_chat_templates", "tool_use.jinja"))
		return templateSources{string(plain), string(withTools)}, path, err
	}
	var config struct {
		Sources templateSources `json:"chat_template"`
	}
	path = filepath.Join(dir, "tokenizer_config.json")
	err = readJSON(path, &config)
	return config.Sources, path, err
}

// UnmarshalJSON reads one template, or a list of named ones.
func (s *templateSources) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, &s.plain)
	}
	var list []struct{ Name, Template string }
	if err := json.Unmarshal(data, &list); err != nil {
		return err
	}
	named := map[string]string{}
	for _, entry := range list {
		named[entry.Name] = entry.Template
	}
	if s.plain, s.withTools = named["default"], named["tool_use"]; s.plain == "" {
		return errors.New(`chat_template lists no template named "default"`)
	}
	return nil
}

// A tokenText is written as a string, or as an object with the text in "content".
type tokenText string

func (t *tokenText) UnmarshalJSON(data []byte) error {
	if data[0] != '{' {
		return json.Unmarshal(data, (*string)(t))
	}
	var token struct{ Content string }
	err := json.Unmarshal(data, &token)
	*t = tokenText(token.Content)
	return err
}

// readJSON leaves v alone if there is no such file.
func readJSON(path string, v any) error {
	data, err := readText(path)
	if err != nil || data == nil {
		return err
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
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
