// Package tokenizer turns text into token ids and back, as a checkpoint's
// tokenizer.json describes.
//
// It reads byte-level BPE (GPT-2, Llama 3, Qwen) and SentencePiece-style BPE
// with byte fallback (Llama 2, Mistral, Gemma). A file that uses any other part
// is refused by that part's name, because a guess would give wrong ids silently.
package tokenizer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxSize bounds the tables that a file can make us allocate. The largest
// vocabularies in use have about a sixteenth of this.
const maxSize = 1 << 22

// A Tokenizer encodes and decodes text. It is safe for concurrent use.
type Tokenizer struct {
	// The stages of Encode, in order.
	rawAdded        *addedTokens
	normalize       normalizer
	normalizedAdded *addedTokens
	split           splitter
	model           *bpe
	frame           frame

	decoder decoder
	tokens  []token // by id
}

type token struct {
	bytes   []byte
	special bool
}

// file is tokenizer.json. Its padding and truncation are not read: they shape
// training batches, and a prompt is never cut without the caller knowing.
type file struct {
	AddedTokens   []addedToken       `json:"added_tokens"`
	Normalizer    *normalizerSpec    `json:"normalizer"`
	PreTokenizer  *splitterSpec      `json:"pre_tokenizer"`
	Model         *modelSpec         `json:"model"`
	PostProcessor *postProcessorSpec `json:"post_processor"`
	Decoder       *decoderSpec       `json:"decoder"`
}

// Load reads tokenizer.json from a checkpoint's folder, and adds the tokens that only its
// tokenizer_config.json lists.
func Load(dir string) (*Tokenizer, error) {
	path := filepath.Join(dir, "tokenizer.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	t, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	path = filepath.Join(dir, "tokenizer_config.json")
	if err := t.addConfigured(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return t, nil
}

// addConfigured follows transformers, which serves checkpoints whose tokenizer.json is older than
// their template's tokens. A token that tokenizer.json has placed elsewhere, or whose id it has
// given to another, is left out.
func (t *Tokenizer) addConfigured(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var config struct {
		Added map[int32]addedToken `json:"added_tokens_decoder"`
	}
	if err := decodeJSON(data, &config); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(config.Added)) {
		a := config.Added[id]
		if _, known := t.ID(a.Content); !known && t.TokenBytes(id) == nil {
			a.ID = id
			if err := t.add(a); err != nil {
				return err
			}
		}
	}
	return nil
}

func decodeJSON(data []byte, v any) error {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, v)
}

// Parse builds a Tokenizer from the contents of a tokenizer.json.
func Parse(data []byte) (*Tokenizer, error) {
	var f file
	err := decodeJSON(data, &f)
	if err != nil {
		return nil, err
	}
	if f.Model == nil {
		return nil, errors.New(`there is no "model" section`)
	}

	t := new(Tokenizer)
	if t.model, err = f.Model.compile(); err != nil {
		return nil, err
	}
	if t.normalize, err = f.Normalizer.compile(); err != nil {
		return nil, err
	}
	if t.split, err = f.PreTokenizer.compile(); err != nil {
		return nil, err
	}
	if t.decoder, err = f.Decoder.compile(); err != nil {
		return nil, err
	}
	if t.frame, err = f.PostProcessor.compile(); err != nil {
		return nil, err
	}
	if err := t.addVocabulary(f.AddedTokens); err != nil {
		return nil, err
	}
	if err := t.frame.check(t.Size()); err != nil {
		return nil, err
	}
	return t, nil
}

// addVocabulary fills the decoding table and the added tokens' matchers.
func (t *Tokenizer) addVocabulary(added []addedToken) error {
	t.tokens = make([]token, 0, len(t.model.vocab)+len(added))
	for text, id := range t.model.vocab {
		if err := t.define(id, text, false); err != nil {
			return err
		}
	}
	t.rawAdded, t.normalizedAdded = new(addedTokens), new(addedTokens)
	for _, a := range added {
		if err := t.add(a); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tokenizer) add(a addedToken) error {
	matcher := t.rawAdded
	if a.Normalized {
		matcher, a.Content = t.normalizedAdded, t.normalize(a.Content)
	}
	matcher.add(a)
	return t.define(a.ID, a.Content, a.Special)
}

func (t *Tokenizer) define(id int32, text string, special bool) error {
	if id < 0 || id >= maxSize {
		return fmt.Errorf("token %q has id %d, outside 0 to %d", text, id, maxSize-1)
	}
	if missing := int(id) + 1 - len(t.tokens); missing > 0 {
		t.tokens = append(t.tokens, make([]token, missing)...)
	}
	t.tokens[id] = token{bytes: []byte(t.decoder.spell(text)), special: special}
	return nil
}

// Size returns one more than the largest token id. A model's vocabulary may be
// padded beyond it.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// TokenBytes returns the bytes that a token adds in the middle of a text, which
// need not be whole characters. It returns nil for an id that has no token. The
// caller must not change the result.
func (t *Tokenizer) TokenBytes(id int32) []byte { return t.token(id).bytes }

// IsSpecial reports whether id is a control token, which skipSpecial drops.
func (t *Tokenizer) IsSpecial(id int32) bool { return t.token(id).special }

// ID returns the id of the token that tokenizer.json spells as text.
func (t *Tokenizer) ID(text string) (id int32, ok bool) {
	if id, ok = t.rawAdded.id(text); ok {
		return id, true
	}
	if id, ok = t.normalizedAdded.id(t.normalize(text)); ok {
		return id, true
	}
	id, ok = t.model.vocab[text]
	return id, ok
}

func (t *Tokenizer) token(id int32) token {
	if id < 0 || int(id) >= len(t.tokens) {
		return token{}
	}
	return t.tokens[id]
}

func unsupported(part, name string) error {
	return fmt.Errorf("%s %q is not supported", part, name)
}
