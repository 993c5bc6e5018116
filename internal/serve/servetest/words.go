package servetest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// wordPieces follow four special tokens and the 256 byte tokens.
var wordPieces = []string{"▁", "▁yes", "▁we", "▁sail", "▁and", "▁on", "yes", "no", "Moored.", "h", "i", "hi", "▁hi"}

const firstWordPiece = 4 + 256

// WordModel copies the tiny Llama of the project in root, and gives it a tokenizer in the style of
// Llama 2's, which marks the start of a word. Its special tokens are <s>, </s>, <|halt|> and <unk>.
func WordModel(tb testing.TB, root string) (dir string) {
	tb.Helper()
	vocab := map[string]int{"<s>": 0, "</s>": 1, "<|halt|>": 2, "<unk>": 3}
	for b := range 256 {
		vocab[fmt.Sprintf("<0x%02X>", b)] = 4 + b
	}
	for i, piece := range wordPieces {
		vocab[piece] = firstWordPiece + i
	}
	tokenizer, err := json.Marshal(map[string]any{
		"model": map[string]any{"type": "BPE", "vocab": vocab, "merges": []string{"h i", "▁ hi"}, "byte_fallback": true},
		"added_tokens": json.RawMessage(`[{"id": 0, "content": "<s>", "special": true}, {"id": 1, "content": "</s>", "special": true},
			{"id": 2, "content": "<|halt|>", "special": true}]`),
		"normalizer": json.RawMessage(`{"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
			{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]}`),
		"decoder": json.RawMessage(`{"type": "Sequence", "decoders": [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
			{"type": "ByteFallback"}, {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1}]}`),
		"post_processor": json.RawMessage(`{"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [0]}},
			"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]}`),
	})
	dir = tb.TempDir()
	for _, err := range []error{
		err, os.CopyFS(dir, os.DirFS(filepath.Join(root, "testdata/models/llama"))),
		os.WriteFile(filepath.Join(dir, "tokenizer.json"), tokenizer, 0o600),
		os.WriteFile(filepath.Join(dir, "tokenizer_config.json"),
			[]byte(`{"tokenizer_class": "LlamaTokenizer", "legacy": false}`), 0o600),
	} {
		if err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

// Words returns the ids that WordModel has for <|halt|>, the line break and its pieces.
func Words(pieces ...string) (ids []int) {
	for _, piece := range pieces {
		id, ok := map[string]int{"<|halt|>": 2, "\n": 4 + '\n'}[piece]
		if !ok {
			id = firstWordPiece + slices.Index(wordPieces, piece)
		}
		ids = append(ids, id)
	}
	return ids
}
