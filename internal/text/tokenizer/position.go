package tokenizer

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A Position is where a token stands in a text.
type Position struct {
	// Offset counts the characters before the one in which the token starts.
	Offset int
	// Bare says that the token starts with a word-initial space that the text does not have.
	Bare bool
}

// BareBytes is TokenBytes for a token whose Position is Bare.
func (t *Tokenizer) BareBytes(id int32) []byte {
	b := t.TokenBytes(id)
	if trimmed := t.decoder.trimFirst(string(b)); len(trimmed) < len(b) {
		return []byte(trimmed)
	}
	return bytes.TrimPrefix(b, []byte(" "))
}

// PushPosition is Push, but returns the token's position in the stream's text. Use only one of the two on a Stream.
func (s *Stream) PushPosition(id int32) Position {
	position, own := Position{s.chars, s.DropsSpace()}, s.spell(id)
	text := s.Push(id)
	s.chars += utf8.RuneCountInString(text)
	if len(own) > 0 && utf8.Valid(own) && strings.HasSuffix(text, string(own)) { // perhaps after a broken character
		position.Offset = s.chars - utf8.RuneCount(own)
	}
	return position
}

// Positions returns the position of each of the ids that Encode gave for text.
//
// The tokens spell the text except where encoding has added a space, normalized a character, swallowed space or
// lacked a token. So the two are walked side by side, and each such difference is skipped.
func (t *Tokenizer) Positions(text string, ids []int32, addSpecial bool) []Position {
	frame := t.frameIf(addSpecial)
	var spelled []byte
	starts := make([]int, len(ids))
	for i, id := range ids {
		starts[i] = len(spelled)
		if i >= len(frame.before) && i < len(ids)-len(frame.after) {
			spelled = append(spelled, t.TokenBytes(id)...)
		}
	}

	positions, next := make([]Position, len(ids)), len(frame.before)
	at, spelledAt, chars := 0, 0, 0
	for spelledAt < len(spelled) {
		textBytes, spelledBytes := t.match(text[at:], spelled[spelledAt:])
		if next < len(ids) && starts[next] == spelledAt {
			r, size := utf8.DecodeRuneInString(text[at:])
			own := t.TokenBytes(ids[next])
			if next > 0 && t.token(ids[next-1]).stripsRight && unicode.IsSpace(r) {
				textBytes, spelledBytes = size, 0
			} else if ids[next] == t.model.unknown && !strings.HasPrefix(text[at:], string(own)) {
				textBytes, spelledBytes = size, len(own)
			}
		}
		for ; next < len(ids) && starts[next] < spelledAt+spelledBytes; next++ {
			if positions[next].Offset = chars; at < len(text) && !utf8.RuneStart(text[at]) {
				positions[next].Offset--
			}
		}
		if textBytes == 0 && spelled[spelledAt] == ' ' {
			positions[next-1].Bare = true
		}
		for _, b := range []byte(text[at : at+textBytes]) {
			if utf8.RuneStart(b) {
				chars++
			}
		}
		at, spelledAt = at+textBytes, spelledAt+spelledBytes
	}
	for ; next < len(ids); next++ {
		positions[next].Offset = chars + utf8.RuneCountInString(text[at:])
	}
	return positions
}

// match returns how many bytes at the start of text became how many of spelled. Either may be 0.
func (t *Tokenizer) match(text string, spelled []byte) (textBytes, spelledBytes int) {
	if text == "" {
		return 0, 1
	}
	unit := text[:norm.NFKC.NextBoundaryInString(text, true)]
	if !bytes.HasPrefix(spelled, []byte(unit)) && utf8.RuneStart(text[0]) {
		// The digits keep the normalizer from taking the unit for an end of the text.
		_, changed, _ := strings.Cut(t.normalize("0"+unit+"0"), "0")
		changed = strings.ReplaceAll(strings.TrimSuffix(changed, "0"), spaceMark, " ")
		if changed != "" && bytes.HasPrefix(spelled, []byte(changed)) {
			return len(unit), len(changed)
		}
	}
	switch spelled[0] {
	case text[0]:
		return 1, 1
	case ' ':
		return 0, 1
	}
	return 1, 0
}
