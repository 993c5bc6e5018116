package enginefile

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"github.com/aloft/aloft/internal/text/tokenizer"
)

// TokenizerModel repeats the keys of the checkpoint's config.json that the tokenizer depends on.
type TokenizerModel = tokenizer.Model

// textChecksum reads CRLF as LF, so that a checkout that converts line endings does not change it.
func textChecksum(text []byte) uint32 {
	return checksum(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
}

// SetVocabulary records a file that holds the engine's vocabulary. The tokenizer's other files have no
// checksum: they are settings, which people edit.
func (f *Format) SetVocabulary(name string, text []byte) {
	if name == tokenizer.File {
		f.Tokenizer = new(textChecksum(text))
		return
	}
	if f.Vocabulary == nil {
		f.Vocabulary = map[string]uint32{}
	}
	f.Vocabulary[name] = textChecksum(text)
}

// CheckTokenizer refuses a vocabulary file in dir that differs from the recorded one. A missing file is no
// error.
func (f *Format) CheckTokenizer(dir string) error {
	for _, name := range tokenizer.VocabularyFiles(dir) {
		want, recorded := f.Vocabulary[name]
		if name == tokenizer.File && f.Tokenizer != nil {
			want, recorded = *f.Tokenizer, true
		}
		if !recorded {
			continue
		}
		path := filepath.Join(dir, name)
		text, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if textChecksum(text) != want {
			return fmt.Errorf("%s fails its checksum: the file is damaged, or was edited after the build", path)
		}
	}
	return nil
}
