package tokenizer

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// files has the contents of a folder: JSON to write, or in a string the path of a file in testdata.
type files map[string]json.RawMessage

func (f files) write(t *testing.T) (dir string) {
	dir = t.TempDir()
	for name, content := range f {
		if path := ""; json.Unmarshal(content, &path) == nil {
			content = must(os.ReadFile(filepath.Join("testdata", path)))
		}
		writeFile(t, dir, name, content)
	}
	return dir
}

func writeFile(t *testing.T, dir, name string, content []byte) {
	if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
		t.Fatal(err)
	}
}

// A settingsCase comes from scripts/tokenizer_settings.py.
type settingsCase struct {
	Files   files    `json:"files"`
	Answers []answer `json:"answers"`
}

func settingsCases(t *testing.T, path string) (cases []settingsCase) {
	if err := json.Unmarshal(must(os.ReadFile(path)), &cases); err != nil || len(cases) == 0 {
		t.Fatalf("no cases in %s: %v", path, err)
	}
	return cases
}

func checkSettings(t *testing.T, path string) {
	for _, c := range settingsCases(t, path) {
		t.Run("", func(t *testing.T) {
			if tok, err := loadFolder(c.Files.write(t)); err != nil {
				t.Error(err)
			} else {
				checkAnswers(t, tok, c.Answers)
			}
			if t.Failed() {
				t.Logf("the files are %s", c.Files)
			}
		})
	}
}

func TestSettingsMatchAutoTokenizer(t *testing.T) { checkSettings(t, "testdata/settings.json") }

func TestManySettingsMatchAutoTokenizer(t *testing.T) {
	path := filepath.Join(publishedTokenizers(t), "settings.json")
	if _, err := os.Stat(path); err != nil {
		t.Skip("ALOFT_TEST_DATA has no tokenizers/settings.json")
	}
	checkSettings(t, path)
}

func TestSettingsSavedOnWindows(t *testing.T) {
	windows := unicode.UTF8BOM.NewEncoder()
	for _, c := range settingsCases(t, "testdata/settings.json") {
		dir := c.Files.write(t)
		for name := range c.Files {
			if text := must(os.ReadFile(filepath.Join(dir, name))); !isSentencePiece(text) {
				writeFile(t, dir, name, must(windows.Bytes(bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")))))
			}
		}
		checkAnswers(t, must(loadFolder(dir)), c.Answers[:1])
	}
}

func TestBadFoldersAreRefusedByCause(t *testing.T) {
	pieces, ranks := string(must(os.ReadFile("testdata/other/plain.model"))), string(must(os.ReadFile("testdata/other/ranks.model")))
	const remote = `{"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", null]}}`
	for want, contents := range map[string]map[string]string{
		"tokenizer.json: no such":                 {settingsFile: "{}"},
		"merges.txt":                              {vocabFile: `{"a": 0}`},
		`"b"], needs a token`:                     {vocabFile: `{"a": 0}`, mergesFile: "a b"},
		`tokenizer class "Own"`:                   {vocabFile: `{"a": 0}`, mergesFile: "", settingsFile: remote},
		"merges.txt is empty":                     {vocabFile: `{"a": 0}`, mergesFile: "#version: 0.2\n"},
		"damaged":                                 {sentencePieceFile: pieces[:len(pieces)/2]},
		"not BPE":                                 {sentencePieceFile: "\n\x03\n\x01a\x1a\x00"},
		"line 1 is not":                           {sentencePieceFile: "version https://git-lfs.github.com/spec/v1\n"},
		"no tokens":                               {sentencePieceFile: ""},
		"its own Python code":                     {tiktokenFile: ranks, settingsFile: remote},
		"id 4000000":                              {tiktokenFile: ranks, settingsFile: `{"added_tokens_decoder": {"4000000": {"content": "x"}}}`},
		`no "special_tokens"`:                     {tekkenFile: "{}"},
		settingsFile + ": eos_token":              {sentencePieceFile: pieces, settingsFile: `{"eos_token": 2}`},
		addedTokensFile + ": ":                    {sentencePieceFile: pieces, addedTokensFile: "["},
		specialTokensFile + ": expected a JSON o": {sentencePieceFile: pieces, specialTokensFile: "[]"},
	} {
		dir := t.TempDir()
		for name, text := range contents {
			writeFile(t, dir, name, []byte(text))
		}
		if _, err := loadFolder(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v; want one with %q", err, want)
		}
	}
}

func FuzzVocabularyFiles(f *testing.F) {
	for _, name := range []string{"user.model", "mapped.model", "ranks.model", "tekken.json"} {
		f.Add(must(os.ReadFile(filepath.Join("testdata/other", name))), []byte(`{"added_tokens_decoder": {"5": "<x>"}, "eos_token": "e"}`), " ﬁn e\u0301<x>")
	}
	f.Fuzz(func(t *testing.T, vocabulary, config []byte, text string) {
		for _, name := range []string{sentencePieceFile, tekkenFile} {
			s := noSettings()
			if decodeJSON(config, s) != nil || decodeJSON(config, &tokenMembers{s, false}) != nil || s.Added == nil {
				return
			}
			if tok, err := build(name, [][]byte{vocabulary}, s, Model{}); err == nil {
				if ids, _ := encode(tok, text, true); !utf8.ValidString(tok.Decode(ids, false)) {
					t.Errorf("%v does not decode to UTF-8", ids)
				}
			}
		}
	})
}
