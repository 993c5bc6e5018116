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
	for _, id := range ids {
		text.WriteString(s.Push(id))
	}
	return text.String() + s.Flush()
}

// A Stream decodes tokens one at a time, in constant time for each. Every chunk
// is valid UTF-8, and the chunks join to what Decode gives for the same ids. It
// is for one goroutine.
type Stream struct {
	tokenizer   *Tokenizer
	skipSpecial bool
	shown       []string // special tokens that are not skipped
	started     bool     // some token has had text, so a leading space is a real one
	pending     []byte   // the beginning of a character
}

// NewStream returns a Stream for the tokens that follow context, usually the
// prompt. Its text continues the context's: the space before its first word is
// kept, where Decode would take it for the start of a text and drop it.
func (t *Tokenizer) NewStream(context []int32, skipSpecial bool) *Stream {
	s := &Stream{tokenizer: t, skipSpecial: skipSpecial}
	s.started = slices.ContainsFunc(context, func(id int32) bool { return len(s.bytes(id)) > 0 })
	return s
}

// Show keeps the special tokens that have one of these texts from being skipped.
func (s *Stream) Show(texts ...string) { s.shown = texts }

// Push adds a token and returns the text that it completes, which may be none.
func (s *Stream) Push(id int32) string {
	b := s.bytes(id)
	if !s.started && len(b) > 0 {
		s.started, b = true, []byte(s.tokenizer.decoder.trimFirst(string(b)))
	}
	s.pending = append(s.pending, b...)
	return s.release(len(s.pending) - unfinished(s.pending))
}

// Flush ends the stream. It returns U+FFFD if the last character was cut short.
func (s *Stream) Flush() string { return s.release(len(s.pending)) }

func (s *Stream) bytes(id int32) []byte {
	if token := s.tokenizer.token(id); !token.special || !s.skipSpecial || slices.Contains(s.shown, string(token.bytes)) {
		return token.bytes
	}
	return nil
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
