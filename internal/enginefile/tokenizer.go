package enginefile

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// TokenizerFile is the one text file with a checksum. The others are settings, which people edit.
const TokenizerFile = "tokenizer.json"

// textChecksum survives a checkout that changes the ends of lines.
func textChecksum(text []byte) uint32 {
	return checksum(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
}

// SetTokenizer records the text of the engine's TokenizerFile.
func (f *Format) SetTokenizer(text []byte) { f.Tokenizer = new(textChecksum(text)) }

// CheckTokenizer refuses a TokenizerFile in dir that is not the recorded one. There need be none.
func (f *Format) CheckTokenizer(dir string) error {
	if f.Tokenizer == nil {
		return nil
	}
	path := filepath.Join(dir, TokenizerFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && textChecksum(text) != *f.Tokenizer {
		return fmt.Errorf("%s fails its checksum: the file is damaged, or was edited after the build", path)
	}
	return err
}
