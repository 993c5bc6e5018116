package tokenizer

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloft/aloft/internal/text/pyjson"
)

// The files of a tokenizer.
const (
	// File holds a whole tokenizer. The other vocabulary files count only without it.
	File = "tokenizer.json"

	tekkenFile        = "tekken.json"
	sentencePieceFile = "tokenizer.model" // or tiktoken's ranks, as for Llama 3
	tiktokenFile      = "tiktoken.model"
	vocabFile         = "vocab.json"
	mergesFile        = "merges.txt"

	settingsFile      = "tokenizer_config.json"
	specialTokensFile = "special_tokens_map.json"
	addedTokensFile   = "added_tokens.json"
)

// SettingsFiles are the files that Load reads beside the vocabulary. Each may be absent.
var SettingsFiles = []string{settingsFile, specialTokensFile, addedTokensFile}

// VocabularyChoices lists the sets of files that can hold a vocabulary. Load reads the first set
// whose first file exists.
var VocabularyChoices = [][]string{{File}, {tekkenFile}, {sentencePieceFile}, {tiktokenFile}, {vocabFile, mergesFile}}

// ErrNone is Load's error for a folder without a vocabulary.
var ErrNone = errors.New("no such file, and no tokenizer.model, vocab.json or other vocabulary in its place")

// VocabularyFiles returns the one of VocabularyChoices that Load reads in dir, or nil.
func VocabularyFiles(dir string) []string {
	for _, names := range VocabularyChoices {
		if _, err := os.Lstat(filepath.Join(dir, names[0])); err == nil {
			return slices.Clone(names)
		}
	}
	return nil
}

// Model is what transformers takes from a model's config.json to build its tokenizer.
type Model struct {
	Type    string `json:"model_type,omitempty"`
	Class   string `json:"tokenizer_class,omitempty"`
	Version string `json:"transformers_version,omitempty"`
}

// ModelIn reads the config.json in dir. If that names no model_type, it reads config instead, which may be nil.
func ModelIn(dir string, config []byte) (m Model, err error) {
	if err = folder(dir).readJSON("config.json", &m); err == nil && m.Type == "" && config != nil {
		err = pyjson.Decode(config, &m)
	}
	return m, err
}

// Load builds the tokenizer that transformers' AutoTokenizer builds from the files in dir.
func Load(dir string, model Model) (*Tokenizer, error) {
	names := VocabularyFiles(dir)
	if names == nil {
		return nil, fmt.Errorf("%s: %w", filepath.Join(dir, File), ErrNone)
	}
	s, err := readSettings(folder(dir))
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, names[0])
	contents := make([][]byte, len(names))
	for i, name := range names {
		if contents[i], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	t, err := build(names[0], contents, s, model)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// build reads a vocabulary, applies the tokenizer's class, and adds the settings' tokens.
func build(name string, contents [][]byte, s *settings, model Model) (*Tokenizer, error) {
	f, c, err := readVocabulary(name, contents, s, model)
	if err != nil {
		return nil, err
	}
	s.setDefaults(c.tokens...)
	added := newAddedList(f.Model.Vocab, f.AddedTokens)
	s.addTo(added)
	if c.resetsSpecial {
		for _, token := range s.special() {
			added.add(specialToken(token.Content))
		}
	}
	if s.FixMistralRegex && added.size() > largeVocabulary && model.isOldMistral() {
		f.fixMistralPattern()
	}
	t, err := f.compile(added, s.SplitSpecialTokens)
	if err != nil {
		return nil, err
	}
	if name == File { // its post-processor outranks the settings
		s.AddBOS, s.AddEOS = nil, false
	}
	if name != File || c.resetsFrame {
		t.frame = frame{
			before: s.idIf(*cmp.Or(s.AddBOS, &c.addsBOS), "bos_token", added),
			after:  s.idIf(s.AddEOS, "eos_token", added),
		}
	}
	if c.infills {
		t.infilling = newInfilling(s, added)
	}
	t.decoder.cleansUp, t.named = s.CleanUp && s.CleanUpBPE, s.textsByName()
	return t, nil
}

// readVocabulary returns what a tokenizer.json would say of the files' vocabulary and pipeline.
func readVocabulary(name string, contents [][]byte, s *settings, model Model) (f *file, c class, err error) {
	data := contents[0]
	c = chooseClass(s, model, name == File && isByteLevel(data))
	switch {
	case name == File:
		if f, err = parseFile(data); err != nil {
			return nil, c, err
		}
		s.takeAdded(f.AddedTokens)
	case name == vocabFile:
		if c.pipeline == nil { // transformers gives up, although the settings say what the files are
			c = classes[cmp.Or(s.className(model), "GPT2Tokenizer")]
		}
		if c.pipeline == nil {
			return nil, c, unsupported("without tokenizer.json, tokenizer class", s.className(model))
		}
		f, err = readVocabAndMerges(data, contents[1])
	case name == tekkenFile:
		f, err = readTekken(data)
		return f, c, err
	case name == tiktokenFile || !isSentencePiece(data):
		f, err = readTiktoken(data, s, model)
		return f, c, err
	default:
		f, err = readSentencePiece(data, s, c.pipeline != nil)
	}
	if err == nil && c.pipeline != nil {
		f = c.rebuild(f, s)
	}
	return f, c, err
}

type folder string

// readJSON leaves the targets alone if the file is absent.
func (f folder) readJSON(name string, targets ...any) error {
	path := filepath.Join(string(f), name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, target := range targets {
		if err := pyjson.Decode(data, target); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func decodeText(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// decodeJSON reads a vocabulary. Those are plain JSON, and too large to rewrite as pyjson does.
func decodeJSON(data []byte, v any) error {
	data, err := decodeText(data)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}
