package tokenizer

import (
	"encoding/binary"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/clipperhouse/uax29/v2/graphemes"
)

// maxMappedCluster is the size in bytes of the longest grapheme cluster that is looked up whole.
const maxMappedCluster = 5

// A charsMap is SentencePiece's "precompiled" normalizer: a double-array trie, as the Darts-clone
// library lays it out, whose leaves point into a list of NUL-terminated replacements.
type charsMap struct {
	units        []byte
	replacements string
}

func parseCharsMap(data []byte) (normalizer, error) {
	if len(data) < 4 || int64(binary.LittleEndian.Uint32(data)) > int64(len(data)-4) {
		return nil, errors.New(`the table of normalizer "Precompiled" is cut short`)
	}
	end := 4 + int(binary.LittleEndian.Uint32(data))
	return charsMap{data[4:end], string(data[end:])}.normalize, nil
}

// normalize follows Hugging Face's tokenizers, which looks up short clusters and then their characters.
func (m charsMap) normalize(text string) string {
	var out strings.Builder
	for clusters := graphemes.FromString(text); clusters.Next(); {
		cluster := clusters.Value()
		if replacement, ok := m.find(cluster); ok && len(cluster) <= maxMappedCluster {
			out.WriteString(replacement)
			continue
		}
		for _, r := range cluster {
			if replacement, ok := m.find(string(r)); ok {
				out.WriteString(replacement)
			} else {
				out.WriteRune(r)
			}
		}
	}
	return out.String()
}

// find returns the replacement of the shortest prefix of key that has one.
func (m charsMap) find(key string) (string, bool) {
	const leafBit, valueBit = 1 << 8, 1 << 31
	offset := func(unit uint32) uint32 { return unit >> 10 << (unit & (1 << 9) >> 6) }
	at := offset(m.unit(0))
	for i := 0; i < len(key) && key[i] != 0; i++ {
		at ^= uint32(key[i])
		unit := m.unit(at)
		if unit&(valueBit|0xFF) != uint32(key[i]) {
			break
		}
		if at ^= offset(unit); unit&leafBit != 0 {
			start := min(int(m.unit(at)&^valueBit), len(m.replacements))
			replacement, _, _ := strings.Cut(m.replacements[start:], "\x00")
			return replacement, utf8.ValidString(replacement)
		}
	}
	return "", false
}

func (m charsMap) unit(at uint32) uint32 {
	if int64(at) >= int64(len(m.units)/4) {
		return 0
	}
	return binary.LittleEndian.Uint32(m.units[4*int(at):])
}
