package chat

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
)

// SpecialTokens holds the texts of a checkpoint's special tokens under their
// names in tokenizer_config.json, such as "eos_token".
type SpecialTokens map[string]string

// EOS returns the token that ends a text or a turn, or "" if there is none.
func (s SpecialTokens) EOS() string { return s["eos_token"] }

var standardTokenNames = []string{
	"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
}

// LoadSpecialTokens reads the special tokens of the checkpoint in dir, whether or not it has a template.
// They are those of special_tokens_map in transformers: the standard ones, and any that the model names.
func LoadSpecialTokens(dir string) (SpecialTokens, error) {
	tokens := SpecialTokens{}
	var config, old map[string]json.RawMessage
	configPath, oldPath := filepath.Join(dir, "tokenizer_config.json"), filepath.Join(dir, "special_tokens_map.json")
	if err := readJSON(configPath, &config); err != nil {
		return nil, err
	}
	if err := tokens.read(configPath, config); err != nil {
		return nil, err
	}
	if config["added_tokens_decoder"] != nil { // a config that is new enough to have this is complete
		return tokens, nil
	}
	if err := readJSON(oldPath, &old); err != nil {
		return nil, err
	}
	return tokens, tokens.read(oldPath, old)
}

func (s SpecialTokens) read(path string, fields map[string]json.RawMessage) error {
	for name, field := range fields {
		if !strings.HasSuffix(name, "_token") {
			continue
		}
		var text tokenText
		if err := json.Unmarshal(field, &text); err == nil {
			s[name] = string(text)
		} else if slices.Contains(standardTokenNames, name) { // others, such as add_bos_token, are settings
			return fmt.Errorf("%s: %s is not a token", path, name)
		}
	}
	for _, field := range []string{"model_specific_special_tokens", "extra_special_tokens"} {
		var named map[string]tokenText
		if json.Unmarshal(fields[field], &named) != nil { // a list, whose tokens have no names
			continue
		}
		for name, text := range named {
			s[name] = string(text)
		}
	}
	maps.DeleteFunc(s, func(_, text string) bool { return text == "" })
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
