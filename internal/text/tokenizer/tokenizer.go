// Package tokenizer turns text into token ids and back, as transformers'
// AutoTokenizer does with a checkpoint's files.
//
// It reads byte-level BPE (GPT-2, Llama 3, Qwen) and SentencePiece-style BPE
// with byte fallback (Llama 2, Mistral, Gemma). A file that uses any other part
// is refused by that part's name, because a guess would give wrong ids silently.
package tokenizer

import (
	"errors"
	"fmt"
	"maps"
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
	infilling       *infilling // or nil

	decoder decoder
	tokens  []token // by id
	named   map[string]string
}

// NamedTokens returns the texts of the special tokens that have a role, under names such as "eos_token".
// It is special_tokens_map in transformers.
func (t *Tokenizer) NamedTokens() map[string]string { return maps.Clone(t.named) }

type token struct {
	bytes       []byte
	special     bool
	skipped     bool // by skipSpecial
	isByte      bool // a byte-fallback token
	stripsRight bool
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

func parseFile(data []byte) (*file, error) {
	f := new(file)
	if err := decodeJSON(data, f); err != nil {
		return nil, err
	}
	if f.Model == nil {
		return nil, errors.New(`there is no "model" section`)
	}
	return f, f.Model.check()
}

// compile takes its added tokens from the list. With splitSpecial, a special token in a text is plain text.
func (f *file) compile(added *addedList, splitSpecial bool) (t *Tokenizer, err error) {
	t = &Tokenizer{rawAdded: &addedTokens{splitSpecial: splitSpecial}, normalizedAdded: &addedTokens{splitSpecial: splitSpecial}}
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
	if err := t.addVocabulary(added.sorted()); err != nil {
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
		if err := t.define(id, text); err != nil {
			return err
		}
	}
	for _, a := range added {
		matcher, saved := t.rawAdded, a.Content
		if a.Normalized {
			matcher, a.Content = t.normalizedAdded, t.normalize(a.Content)
		}
		matcher.add(a)
		if err := t.define(a.ID, a.Content); err != nil {
			return err
		}
		t.tokens[a.ID].stripsRight = a.RStrip
		// Hugging Face's tokenizers knows the tokens to skip by their text before normalization.
		t.tokens[a.ID].special, t.tokens[a.ID].skipped = a.Special, a.Special && a.Content == saved
	}
	return nil
}

func (t *Tokenizer) define(id int32, text string) error {
	if id < 0 || id >= maxSize {
		return fmt.Errorf("token %q has id %d, outside 0 to %d", text, id, maxSize-1)
	}
	if missing := int(id) + 1 - len(t.tokens); missing > 0 {
		t.tokens = append(t.tokens, make([]token, missing)...)
	}
	t.tokens[id] = token{bytes: []byte(t.decoder.spell(text)), isByte: t.decoder.byteFallback && fromByteToken(text) != text}
	return nil
}

// Size returns one more than the largest token id. A model's vocabulary may be
// padded beyond it.
func (t *Tokenizer) Size() int { return len(t.tokens) }

// TokenBytes returns the bytes that a token adds in the middle of a text, which
// need not be whole characters. It returns nil for an id that has no token. The
// caller must not change the result.
func (t *Tokenizer) TokenBytes(id int32) []byte { return t.token(id).bytes }

// IsSpecial reports whether id is a control token.
func (t *Tokenizer) IsSpecial(id int32) bool { return t.token(id).special }

// ID returns the id of the token that the vocabulary spells as text.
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
