package tokenizer

import (
	"strings"
	"unicode"
)

// A byte-level vocabulary writes each byte as one visible character: the byte's
// own Latin-1 character where that is visible, else the next from U+0100 up.
var byteToRune, runeToByte = func() (toRune [256]rune, toByte map[rune]byte) {
	toByte = make(map[rune]byte, len(toRune))
	spare := rune(0x100)
	for b := range toRune {
		r := rune(b)
		if r == ' ' || !unicode.IsPrint(r) {
			r = spare
			spare++
		}
		toRune[b], toByte[r] = r, byte(b)
	}
	return toRune, toByte
}()

func toByteLevel(text string) string {
	var out strings.Builder
	out.Grow(2 * len(text))
	for i := range len(text) {
		out.WriteRune(byteToRune[text[i]])
	}
	return out.String()
}

// fromByteLevel leaves a token alone if it is not written in that alphabet, as
// many added tokens are not.
func fromByteLevel(token string) string {
	out := make([]byte, 0, len(token))
	for _, r := range token {
		b, ok := runeToByte[r]
		if !ok {
			return token
		}
		out = append(out, b)
	}
	return string(out)
}
