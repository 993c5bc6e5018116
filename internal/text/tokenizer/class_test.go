package tokenizer

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// words returns what the pre-tokenizer of a byte-level tokenizer makes of text.
func words(tok *Tokenizer, text string) (all []string) {
	_ = tok.split(func(word string, _ bool) error { // nothing fails
		all = append(all, fromByteLevel(word))
		return nil
	})(text, true)
	return all
}

func TestMistralPatternIsFixedOnlyWhereTransformersDoes(t *testing.T) {
	var padding strings.Builder
	for id := 600; id <= largeVocabulary; id++ {
		fmt.Fprintf(&padding, `"unused%d":%d,`, id, id)
	}
	large := []byte(strings.Replace(string(source("qwen")), `"vocab":{`, `"vocab":{`+padding.String(), 1))
	fixed, unfixed := []string{"camel", "Case"}, []string{"camelCase"}
	for _, c := range []struct {
		file  []byte
		model Model
		want  []string
	}{
		{large, Model{Type: "mistral", Version: "4.50.0"}, fixed},
		{large, Model{Type: "mistral", Version: "5.0.0"}, unfixed},
		{large, Model{Type: "llama"}, unfixed},
		{source("qwen"), Model{Type: "mistral"}, unfixed},
	} {
		s := noSettings()
		s.FixMistralRegex = true
		if got := words(must(build(File, [][]byte{c.file}, s, c.model)), "camelCase"); !slices.Equal(got, c.want) {
			t.Errorf("%+v with a file of %d bytes: got %q; want %q", c.model, len(c.file), got, c.want)
		}
	}
}

func TestKimiSplitsHanFromOtherLetters(t *testing.T) {
	s := noSettings()
	s.Class, s.AutoMap = "TikTokenTokenizer", []any{"tokenization_kimi.TikTokenTokenizer", nil}
	tok := must(build(tiktokenFile, [][]byte{must(os.ReadFile("testdata/other/ranks.model"))}, s, Model{Type: "kimi_k2"}))
	if got, want := words(tok, "we's你好Sail1234"), []string{"we's", "你好", "Sail", "123", "4"}; !slices.Equal(got, want) {
		t.Errorf("got %q; want %q", got, want)
	}
}
