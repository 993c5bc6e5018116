package tokenizer

import (
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// Decode returns the text of ids. Bytes that form no character become U+FFFD,
// and an id that has no token adds nothing.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	var text strings.Builder
	s := t.NewStream(nil, skipSpecial)
	s.wholeRuns = true
	for _, id := range ids {
		text.WriteString(s.Push(id))
	}
	return text.String() + s.Flush()
}

// A Stream decodes tokens one at a time, in constant time for each. Every chunk
// is valid UTF-8. It is for one goroutine.
//
// The chunks join to what Decode gives for the same ids, with one exception. A
// broken character turns its whole run of byte-fallback tokens into U+FFFD, and
// a Stream has already released the characters before it.
type Stream struct {
	tokenizer   *Tokenizer
	skipSpecial bool
	shown       []string // texts whose special tokens are not skipped
	wholeRuns   bool     // byte-fallback tokens wait for the end of their run
	started     bool     // some token has had text, so a leading space is a real one

	pending []byte // the beginning of a character, or the rest of a run
	trimmed int    // the bytes that the run lost as the start of the text
	unclean string // text that the clean-up may yet change
	chars   int    // characters, as far as PushPosition has counted
}

// NewStream returns a Stream for the tokens that follow context, usually the
// prompt. Its text continues the context's: the space before its first word is
// kept, where Decode would take it for the start of a text and drop it.
func (t *Tokenizer) NewStream(context []int32, skipSpecial bool) *Stream {
	s := &Stream{tokenizer: t, skipSpecial: skipSpecial}
	s.started = slices.ContainsFunc(context, func(id int32) bool { return !s.Skips(id) && len(t.TokenBytes(id)) > 0 })
	return s
}

// Show keeps the special tokens that are part of one of these texts from being skipped.
func (s *Stream) Show(texts ...string) { s.shown = texts }

// Skips reports whether id is a special token that the stream leaves out.
func (s *Stream) Skips(id int32) bool {
	token := s.tokenizer.token(id)
	return token.skipped && s.skipSpecial &&
		!slices.ContainsFunc(s.shown, func(text string) bool { return strings.Contains(text, string(token.bytes)) })
}

// DropsSpace reports whether the next token starts a text, and loses the space that marks its word.
func (s *Stream) DropsSpace() bool { return !s.started && s.tokenizer.decoder.trimFirst(" ") == "" }

// spell returns the bytes that id stands for as the next token.
func (s *Stream) spell(id int32) []byte {
	b := s.tokenizer.TokenBytes(id)
	if !s.started {
		return []byte(s.tokenizer.decoder.trimFirst(string(b)))
	}
	return b
}

// Push adds a token and returns the text that it completes, which may be none.
func (s *Stream) Push(id int32) string {
	token := s.tokenizer.token(id)
	if len(token.bytes) == 0 || s.Skips(id) {
		return ""
	}
	b := s.spell(id)
	s.started = true
	switch {
	case token.isByte:
		s.pending, s.trimmed = append(s.pending, b...), s.trimmed+1-len(b)
		if s.wholeRuns || !utf8.Valid(s.pending) {
			return ""
		}
		return s.cleanUp(s.endRun())
	case s.tokenizer.decoder.byteFallback:
		return s.cleanUp(s.endRun() + string(b))
	}
	s.pending = append(s.pending, b...)
	return s.cleanUp(s.release(len(s.pending) - unfinished(s.pending)))
}

// Flush ends the stream. It returns U+FFFD if the last character was cut short.
func (s *Stream) Flush() string {
	var rest string
	if s.tokenizer.decoder.byteFallback {
		rest = s.cleanUp(s.endRun())
	} else {
		rest = s.cleanUp(s.release(len(s.pending)))
	}
	rest, s.unclean = rest+withoutLooseSpaces(s.unclean), ""
	return rest
}

// endRun releases the byte-fallback tokens. If they are not UTF-8, each becomes U+FFFD.
func (s *Stream) endRun() string {
	text := string(s.pending)
	if !utf8.ValidString(text) {
		text = strings.Repeat("\uFFFD", s.trimmed+len(text))
	}
	s.pending, s.trimmed = s.pending[:0], 0
	return text
}

func (s *Stream) release(n int) string {
	text := string(s.pending[:n])
	s.pending = slices.Delete(s.pending, 0, n)
	if !utf8.ValidString(text) {
		// This decoder cannot fail. It writes one U+FFFD for each broken sequence,
		// where strings.ToValidUTF8 would write one for a run and so depend on chunking.
		text, _ = unicode.UTF8.NewDecoder().String(text)
	}
	return text
}

// unfinished returns how many bytes at the end of b could still become a character.
func unfinished(b []byte) int {
	for n := 1; n < utf8.UTFMax && n <= len(b); n++ {
		if !utf8.FullRune(b[len(b)-n:]) {
			return n
		}
	}
	return 0
}

// cleanUp holds back a space, and what follows it, for as long as they could be part of a contraction.
func (s *Stream) cleanUp(text string) string {
	if !s.tokenizer.decoder.cleansUp {
		return text
	}
	text = s.unclean + text
	safe := len(strings.TrimRight(text, " 'ntmsvre"))
	safe += strings.IndexByte(text[safe:]+" ", ' ')
	s.unclean = text[safe:]
	return withoutLooseSpaces(text[:safe])
}

// withoutLooseSpaces is transformers' clean_up_tokenization_spaces.
func withoutLooseSpaces(text string) string {
	for _, loose := range []string{" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"} {
		text = strings.ReplaceAll(text, loose, strings.TrimSpace(loose))
	}
	return text
}
