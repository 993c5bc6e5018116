package tokenizer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// standardNames are the special tokens that every tokenizer class knows, in the order of their ids
// where the vocabulary lacks them.
var standardNames = []string{"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"}

// settings is what the SettingsFiles say.
type settings struct {
	Class   string `json:"tokenizer_class"`
	AutoMap any    `json:"auto_map"`

	Legacy             *bool `json:"legacy"`
	AddPrefixSpace     *bool `json:"add_prefix_space"`
	AddBOS             *bool `json:"add_bos_token"`
	AddEOS             bool  `json:"add_eos_token"`
	SplitSpecialTokens bool  `json:"split_special_tokens"`
	FixMistralRegex    bool  `json:"fix_mistral_regex"`
	CleanUp            bool  `json:"clean_up_tokenization_spaces"`
	CleanUpBPE         bool  `json:"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"`

	// Added has tokens by the ids that they were saved with, which only set their order.
	Added map[int32]addedToken `json:"added_tokens_decoder"`
	// listsAdded is false for the older layout, where other files hold the added tokens.
	listsAdded bool

	named []namedToken
	// Special tokens without a name are in extra or, if that is nil, in additional.
	extra, additional []addedToken
	// namesExtra is whether extra_special_tokens is an object with members.
	namesExtra bool
}

// A namedToken is a special token with a role, such as eos_token. Its Content is empty for null.
type namedToken struct {
	name string
	addedToken
}

func named(name, content string) namedToken { return namedToken{name, specialToken(content)} }

func readSettings(dir folder) (*settings, error) {
	s := new(settings)
	if err := dir.readJSON(settingsFile, s, &tokenMembers{s, false}); err != nil {
		return nil, err
	}
	if len(s.extra) == 0 && !s.namesExtra && s.additional != nil {
		s.extra, s.additional = s.additional, nil
	}
	if s.listsAdded = s.Added != nil; s.listsAdded {
		return s, nil
	}

	var ids map[string]int32
	mapErr := dir.readJSON(specialTokensFile, &tokenMembers{s, true})
	addedErr := dir.readJSON(addedTokensFile, &ids)
	s.Added = make(map[int32]addedToken, len(ids))
	// transformers compares texts here before it has read the tagged objects.
	isSpecial := contents(slices.DeleteFunc(append(s.withNames()[:len(standardNames)], s.extra...), func(t addedToken) bool { return t.tagged }))
	for _, content := range slices.Sorted(maps.Keys(ids)) {
		s.Added[ids[content]] = addedToken{Content: content, Special: isSpecial[content], Normalized: !isSpecial[content]}
	}
	return s, cmp.Or(mapErr, addedErr)
}

// tokenMembers reads the special tokens of a JSON object into settings, in the file's order.
type tokenMembers struct {
	*settings
	// allSpecial is for special_tokens_map.json, whose tokens do not say that they are special.
	allSpecial bool
}

func (m *tokenMembers) UnmarshalJSON(data []byte) error {
	return eachMember(data, func(key string, value []byte) (err error) {
		var list []addedToken
		switch {
		case key == "additional_special_tokens":
			m.additional, err = m.list(value)
		case key == "extra_special_tokens" && value[0] == '{':
			err = eachMember(value, func(key string, value []byte) error {
				m.namesExtra = true
				return m.name(key, value)
			})
		case key == "extra_special_tokens":
			if list, err = m.list(value); m.extra == nil {
				m.extra = list
			} else {
				m.extra = append(m.extra, list...)
			}
		case slices.Contains(standardNames, key), strings.HasSuffix(key, "_token") && (value[0] == '"' || value[0] == '{'):
			err = m.name(key, value)
		}
		return err
	})
}

func (m *tokenMembers) list(value []byte) ([]addedToken, error) {
	var raw []json.RawMessage
	if err := json.Unmarshal(value, &raw); err != nil || raw == nil {
		return nil, err
	}
	tokens := make([]addedToken, len(raw))
	for i := range raw {
		if err := tokens[i].read(raw[i], m.allSpecial); err != nil {
			return nil, err
		}
	}
	return tokens, nil
}

func (m *tokenMembers) name(key string, value []byte) error {
	token := namedToken{name: key}
	err := token.read(value, m.allSpecial)
	if i := m.index(key); i >= 0 {
		m.named[i] = token
	} else {
		m.named = append(m.named, token)
	}
	return err
}

func eachMember(object []byte, visit func(key string, value []byte) error) error {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return errors.New("expected a JSON object")
	}
	for decoder.More() {
		var value json.RawMessage
		key, err := decoder.Token()
		if err = cmp.Or(err, decoder.Decode(&value)); err == nil {
			err = visit(fmt.Sprint(key), value)
		}
		if err != nil {
			return fmt.Errorf("%v: %w", key, err)
		}
	}
	return nil
}

// className is the class that the files name. Its "Fast" twin is the same class.
func (s *settings) className(model Model) string {
	return strings.TrimSuffix(cmp.Or(s.Class, model.Class), "Fast")
}

// hasRemoteCode reports whether the class is Python code in the checkpoint.
func (s *settings) hasRemoteCode() bool {
	if byName, ok := s.AutoMap.(map[string]any); ok {
		return byName["AutoTokenizer"] != nil
	}
	return s.AutoMap != nil
}

func (s *settings) index(name string) int {
	return slices.IndexFunc(s.named, func(t namedToken) bool { return t.name == name })
}

func (s *settings) token(name string) addedToken {
	if i := s.index(name); i >= 0 {
		return s.named[i].addedToken
	}
	return addedToken{}
}

func (s *settings) textsByName() map[string]string {
	texts := map[string]string{}
	for _, token := range s.named {
		if token.Content != "" {
			texts[token.name] = token.Content
		}
	}
	return texts
}

// setDefaults takes the tokens whose names the files do not mention.
func (s *settings) setDefaults(tokens ...namedToken) {
	tokens = slices.DeleteFunc(slices.Clone(tokens), func(t namedToken) bool { return s.index(t.name) >= 0 })
	s.named = append(tokens, s.named...)
}

// takeAdded takes the added tokens of tokenizer.json, unless the settings have a list of their own.
func (s *settings) takeAdded(tokens []addedToken) {
	if !s.listsAdded {
		for _, token := range tokens {
			s.Added[token.ID] = token
		}
	}
}

// withNames returns the named tokens, the standard ones first.
func (s *settings) withNames() (tokens []addedToken) {
	for _, name := range standardNames {
		tokens = append(tokens, s.token(name))
	}
	for _, token := range s.named {
		if !slices.Contains(standardNames, token.name) {
			tokens = append(tokens, token.addedToken)
		}
	}
	return tokens
}

// special returns the special tokens, with names and without.
func (s *settings) special() []addedToken {
	if s.extra == nil {
		return append(s.withNames(), s.additional...)
	}
	return append(s.withNames(), s.extra...)
}

// addTo adds the tokens of Added, and then the special tokens that are still missing.
func (s *settings) addTo(list *addedList) {
	hasName := contents(s.withNames())
	add := func(token addedToken) {
		if hasName[token.Content] {
			token.makeSpecial()
		}
		list.add(token)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Added)) {
		add(s.Added[id])
	}
	seen := map[addedToken]bool{}
	for _, token := range slices.DeleteFunc(s.special(), list.has) {
		if !seen[token] {
			add(token)
		}
		seen[token] = true
	}
}

// idIf returns the id of a named token, if that is wanted and there is one.
func (s *settings) idIf(wanted bool, name string, list *addedList) []int32 {
	if token, ok := list.byContent[s.token(name).Content]; ok && wanted {
		return []int32{token.ID}
	}
	return nil
}

func contents(tokens []addedToken) map[string]bool {
	set := make(map[string]bool, len(tokens))
	for _, token := range tokens {
		set[token.Content] = true
	}
	return set
}
