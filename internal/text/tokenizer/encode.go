package tokenizer

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	// ordinaryTokenBytes is the bytes per allowed token up to which a text is encoded in one pass.
	ordinaryTokenBytes = 8
	// cutSlack bounds how many more tokens a prefix of a text can have than the whole text. Only the last few tokens
	// before a cut can differ.
	cutSlack = 256
	// wordsPerPoll is how often an encoder asks whether its context is done.
	wordsPerPoll = 256
)

// Options says how a text is encoded.
type Options struct {
	// AddSpecial puts the tokenizer's own BOS or EOS around the text. A rendered chat template
	// has already written those.
	AddSpecial bool
	// MaxTokens, if it is positive, is the most ids that the text may have.
	MaxTokens int
}

// A TooLongError refuses a text for having more than Options.MaxTokens tokens.
type TooLongError struct{ MaxTokens int }

func (e *TooLongError) Error() string {
	return fmt.Sprintf("the text has more than %d tokens", e.MaxTokens)
}

// Encode returns the token ids of text, which must be valid UTF-8. It stops with the context's
// error once that is done.
//
// Time and memory grow with the part of the text that holds MaxTokens tokens, however much follows.
func (t *Tokenizer) Encode(ctx context.Context, text string, o Options) ([]int32, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New("the text is not valid UTF-8")
	}
	if o.MaxTokens <= 0 || o.MaxTokens > math.MaxInt32 {
		o.MaxTokens = math.MaxInt32
	}
	if t.infilling != nil && strings.Contains(text, t.infilling.mark) {
		return t.encodeAroundMark(ctx, text, o)
	}
	// Normalizers and patterns copy all of a text before its first word is known. So a text that is
	// likely too long is first tried in growing prefixes.
	var err error
	e := &encoder{Tokenizer: t, ctx: ctx}
	probe := Options{MaxTokens: o.MaxTokens + cutSlack}
	for n := ordinaryTokenBytes * probe.MaxTokens; err == nil && n < len(text)/2; n *= 4 {
		err = e.encode(t.prefix(text, n), probe)
	}
	if err == nil {
		err = e.encode(text, o)
	}
	if errors.Is(err, errFull) {
		err = &TooLongError{o.MaxTokens}
	}
	if err != nil {
		return nil, err
	}
	return e.ids, nil
}

// prefix returns at most n bytes of text, without space that a token further on might swallow.
func (t *Tokenizer) prefix(text string, n int) string {
	for !utf8.RuneStart(text[n]) {
		n--
	}
	if t.rawAdded.stripsLeft || t.normalizedAdded.stripsLeft {
		return strings.TrimRightFunc(text[:n], unicode.IsSpace)
	}
	return text[:n]
}

var errFull = errors.New("the encoder has no room for more tokens")

// An encoder is the state of one call of Encode.
type encoder struct {
	*Tokenizer
	ctx       context.Context
	ids       []int32
	maxTokens int
	words     int
	merger    merger
}

func (e *encoder) encode(text string, o Options) error {
	frame := e.frameIf(o.AddSpecial)
	e.maxTokens = o.MaxTokens - len(frame.after)
	e.ids = append(make([]int32, 0, min(len(text)/3+2, o.MaxTokens)), frame.before...)
	split, atStart := e.split(e.addWord), e.keepsStart(text)
	err := e.check()
	for s := range e.segments(text) {
		if s.added != nil {
			e.ids = append(e.ids, s.added.ID)
			err = e.check()
		} else if err == nil {
			err = split(s.text, atStart)
		}
		if err != nil {
			break
		}
		atStart = false
	}
	e.ids = append(e.ids, frame.after...)
	return err
}

// keepsStart reports whether the normalizer leaves a text its first character. Otherwise no word
// counts as the first.
func (t *Tokenizer) keepsStart(text string) bool {
	_, size := utf8.DecodeRuneInString(text)
	return t.normalize(text[:size]+"a") != t.normalize("a")
}

// addWord is the end of the pre-tokenizer's chain.
func (e *encoder) addWord(word string, _ bool) error {
	if id, ok := e.model.wholeWord(word); ok {
		e.ids = append(e.ids, id)
		return e.check()
	}
	for part := range e.model.parts(word) {
		if len(part) <= mergeWindow {
			e.ids = e.model.appendMerged(e.ids, part, &e.merger)
		} else if err := e.addLong(part); err != nil {
			return err
		}
		if err := e.check(); err != nil {
			return err
		}
	}
	return nil
}

// addLong merges a long word a window at a time, so that it can stop early at the token limit or on cancellation.
func (e *encoder) addLong(word string) error {
	symbols := e.model.appendCharacters(make([]int32, 0, utf8.RuneCountInString(word)), word)
	var tokens []int32
	for tokens = range e.merger.mergeWindows(symbols, e.model.merges, mergeWindow) {
		if len(e.ids)+len(tokens) > e.maxTokens+cutSlack {
			return errFull
		}
		if err := e.ctx.Err(); err != nil {
			return err
		}
	}
	e.ids = append(e.ids, tokens...)
	return nil
}

func (e *encoder) check() error {
	if len(e.ids) > e.maxTokens {
		return errFull
	}
	if e.words++; e.words%wordsPerPoll == 1 {
		return e.ctx.Err()
	}
	return nil
}
