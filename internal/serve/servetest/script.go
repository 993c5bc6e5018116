package servetest

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// Script is a tiny model that writes what a test wants. Each piece of the script is one token. A logit bias puts
// them in order, and a presence penalty bans each once it has been written.
type Script struct {
	Dir string `json:"-"`
	// LogitBias and PresencePenalty are the settings that play the script and then end the sequence.
	LogitBias       map[int32]float64 `json:"logit_bias"`
	PresencePenalty float64           `json:"presence_penalty"`
	// Temperature stays 0, so that what a guide leaves open is the same in every run.
	Temperature float64 `json:"temperature"`
}

const scriptVocab, scriptEnd = 320, 1

// As in published tokenizers, these markers are special tokens and the others are not.
var specialPiece = regexp.MustCompile(`^(\[[A-Z_/]+\]|<\|\w+\|>)$`)

// NewScript copies the tiny Llama of the project in root, and gives it one of the chat templates of internal/text/reply.
func NewScript(tb testing.TB, root, template string, pieces ...string) Script {
	tb.Helper()
	check := func(err error) {
		if err != nil {
			tb.Fatal(err)
		}
	}
	s := Script{Dir: tb.TempDir(), LogitBias: map[int32]float64{scriptEnd: 100}, PresencePenalty: 1e6}
	check(os.CopyFS(s.Dir, os.DirFS(filepath.Join(root, "testdata/models/llama"))))
	source, err := os.ReadFile(filepath.Join(root, "internal/text/reply/testdata", template+".jinja"))
	check(err)
	check(os.WriteFile(filepath.Join(s.Dir, "chat_template.jinja"), source, 0o600))

	path := filepath.Join(s.Dir, "tokenizer.json")
	text, err := os.ReadFile(path)
	check(err)
	var tokenizer map[string]any
	check(json.Unmarshal(text, &tokenizer))
	added, _ := tokenizer["added_tokens"].([]any)
	// The pieces take the ids of the last merges.
	model, _ := tokenizer["model"].(map[string]any)
	vocab, _ := model["vocab"].(map[string]any)
	maps.DeleteFunc(vocab, func(_ string, id any) bool { return id.(float64) >= float64(scriptVocab-len(pieces)) })
	for i, piece := range pieces {
		id := s.ID(i)
		content := piece
		for vocab[content] != nil { // no two tokens may have one text, so the decoder drops this mark
			content += "\x00"
		}
		vocab[content], added = id, append(added, map[string]any{"id": id, "content": content, "special": specialPiece.MatchString(piece)})
		s.LogitBias[id] = float64(100 * (1 + len(pieces) - i))
	}
	merges, _ := model["merges"].([]any)
	tokenizer["added_tokens"], model["merges"] = added, merges[:len(merges)-len(pieces)]
	unmark := map[string]any{"type": "Replace", "pattern": map[string]any{"String": "\x00"}, "content": ""}
	tokenizer["decoder"] = map[string]any{"type": "Sequence", "decoders": []any{unmark, tokenizer["decoder"]}}
	text, err = json.Marshal(tokenizer)
	check(err)
	check(os.WriteFile(path, text, 0o600))
	return s
}

// Part returns the script that plays only the pieces from start up to end, so that one model can play several turns.
func (s Script) Part(start, end int) Script {
	s.LogitBias = maps.Clone(s.LogitBias)
	for id := range s.LogitBias {
		if piece := scriptVocab - 1 - int(id); id != scriptEnd && (piece < start || piece >= end) {
			delete(s.LogitBias, id)
		}
	}
	return s
}

// Fields returns the settings as members of a JSON object.
func (s Script) Fields() string {
	text, _ := json.Marshal(s) // it holds only numbers
	return string(text[1 : len(text)-1])
}

// ID returns the token of the piece with an index.
func (Script) ID(index int) int32 { return int32(scriptVocab - 1 - index) }
