package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/text/chat"
	"github.com/aloft/aloft/internal/text/reply"
	"github.com/aloft/aloft/internal/text/tokenizer"
)

// MaxTextBytes is the size of the longest text that is tokenized: millions of tokens.
const MaxTextBytes = 16 << 20

var errNoTokenizer = errors.New("the model has no tokenizer.json or other vocabulary, so it takes and gives only token ids")

// Text converts between text and tokens with a checkpoint's tokenizer and chat template.
type Text struct {
	// Tokenizer is nil if the checkpoint has none.
	Tokenizer *tokenizer.Tokenizer

	wordStarts func() *wordStarts
	endTokens  []int32
	format     *reply.Format // of the chat template, or nil
	// templateErr is reported only to chat requests, since plain prompts need no template.
	templateErr error
}

// loadText loads the tokenizer and chat template from the folder other or, if that is empty, from the
// checkpoint. templateFile, unless it is empty, replaces the template.
func loadText(files *source.About, other, templateFile string) (Text, error) {
	t := Text{endTokens: files.Generation.EndTokens}
	loaded, _, err := files.Tokenizer(other)
	if err == nil && loaded == nil && templateFile != "" {
		err = invalid.ChatTemplate.Errorf("cannot be used: %v", errNoTokenizer)
	}
	if err != nil || loaded == nil {
		return t, err
	}
	t.Tokenizer = loaded
	t.wordStarts = sync.OnceValue(func() *wordStarts { return findWordStarts(loaded) })
	special := loaded.NamedTokens()
	// Some fine-tunes name their end of turn only in the tokenizer's settings.
	t.addEndToken(special["eos_token"])

	var template *chat.Template
	if templateFile == "" {
		template, t.templateErr = chat.Load(cmp.Or(other, files.TextDir), special)
	} else if template, err = chat.LoadFile(templateFile, special); err != nil {
		return t, invalid.ChatTemplate.Errorf("cannot be used: %v", err)
	}
	if template != nil {
		t.detectFormat(template)
	}
	return t, nil
}

func (t *Text) addEndToken(text string) {
	if id, ok := t.Tokenizer.ID(text); ok && !slices.Contains(t.endTokens, id) {
		t.endTokens = append(slices.Clip(t.endTokens), id)
	}
}

// detectFormat finds the format of replies, which may correct the end tokens.
func (t *Text) detectFormat(template *chat.Template) {
	textOf := func(id int32) string { return string(t.Tokenizer.TokenBytes(id)) }
	vocabulary := reply.Vocabulary{Has: func(text string) bool { _, ok := t.Tokenizer.ID(text); return ok }}
	for _, id := range t.endTokens {
		if text := textOf(id); text != "" {
			vocabulary.Ends = append(vocabulary.Ends, text)
		}
	}
	t.format = reply.Detect(template, vocabulary)
	ends, notEnd := t.format.Ends()
	t.endTokens = slices.DeleteFunc(slices.Clone(t.endTokens), func(id int32) bool { return notEnd != "" && textOf(id) == notEnd })
	for _, end := range ends {
		t.addEndToken(end)
	}
}

// keepEndTokensBelow drops the end tokens that lie outside the vocabulary, which a config's defaults may
// include.
func (t *Text) keepEndTokensBelow(vocab int) {
	t.endTokens = slices.DeleteFunc(slices.Clone(t.endTokens), func(id int32) bool { return id < 0 || int(id) >= vocab })
}

// EndTokens returns the tokens with which the model ends a sequence.
func (t *Text) EndTokens() []int32 { return slices.Clone(t.endTokens) }

// Encoding says whether a text gets the tokenizer's own BOS, and how many tokens it may have.
type Encoding = tokenizer.Options

// WithinContext returns the Encoding for a text that must fit in the model's context.
func (e *Engine) WithinContext(addSpecial bool) Encoding {
	return Encoding{AddSpecial: addSpecial, MaxTokens: e.Info.MaxSeqLen}
}

// Tokenize returns the tokens of a client's text. It gives up early if they are too many, or if ctx
// is done. Any error but the context's and budget.ErrFull is an *invalid.FieldError about field.
func (t *Text) Tokenize(ctx context.Context, field, text string, how Encoding) ([]int32, error) {
	read := min(len(text), MaxTextBytes)
	if how.MaxTokens > 0 {
		read = min(read, how.MaxTokens*maxTokenBytes)
	}
	refund, err := borrow(ctx, field, tokenizeCopies*read)
	if err != nil {
		return nil, err
	}
	defer refund()
	ids, err := t.encode(ctx, text, how)
	if _, tooLong := errors.AsType[*tokenizer.TooLongError](err); tooLong {
		return nil, invalid.TooLong(field, "has too many tokens: this model's maximum context length is %d tokens", how.MaxTokens)
	}
	if err != nil && !errors.Is(err, ctx.Err()) {
		return nil, invalid.Field(field, "cannot be used: %v", err)
	}
	return ids, err
}

// Encode returns all the tokens of a text that is short, or that no client has sent.
func (t *Text) Encode(text string, addSpecial bool) ([]int32, error) {
	return t.encode(context.Background(), text, Encoding{AddSpecial: addSpecial})
}

func (t *Text) encode(ctx context.Context, text string, how Encoding) ([]int32, error) {
	if t.Tokenizer == nil {
		return nil, errNoTokenizer
	}
	if len(text) > MaxTextBytes {
		return nil, fmt.Errorf("the text is longer than the limit of %s", size(MaxTextBytes))
	}
	return t.Tokenizer.Encode(ctx, text, how)
}

// spellings returns the tokens of a word with a space before it and without.
func (t *Text) spellings(word string) (all [][]int32, err error) {
	word = strings.TrimPrefix(word, " ")
	for _, text := range []string{word, " " + word} {
		ids, err := t.Encode(text, false)
		if err != nil {
			return nil, err
		}
		if len(ids) > 0 {
			all = append(all, ids)
		}
	}
	if ids := t.Unspaced(word); ids != nil {
		all = append(all, ids)
	}
	return slices.CompactFunc(all, slices.Equal), nil
}

// Unspaced returns the tokens that a short word has in the middle of a text, or nil if they equal those of
// Encode. They differ with tokenizers that put a space before every text.
func (t *Text) Unspaced(word string) []int32 {
	alone, _ := t.Encode(word, false) // a word that cannot be encoded has no other tokens either
	lineBreak, _ := t.Encode("\n", false)
	ids, _ := t.Encode("\n"+word, false)
	if n := len(lineBreak); len(ids) > n && slices.Equal(ids[:n], lineBreak) && !slices.Equal(ids[n:], alone) {
		return ids[n:]
	}
	return nil
}

// Decode returns the text of ids.
func (t *Text) Decode(ids []int32, skipSpecial bool) (string, error) {
	if t.Tokenizer == nil {
		return "", errNoTokenizer
	}
	return t.Tokenizer.Decode(ids, skipSpecial), nil
}
