package grammar

import (
	"encoding/binary"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// An itemReader turns the text of a set's item, byte by byte, into a key that is the same for equal JSON values. It
// drops white space, decodes escapes and cuts a fraction's trailing zeros. The grammar of the item sees to the rest:
// it has one order of members, and no exponents.
type itemReader struct {
	quote   string // Notation.Quote
	byName  bool   // the item is a member of an object, and its key ends at the colon
	key     string
	pending string // a number, an escape or a special token that is not finished
	// inString says that a string is open. Its text starts at the offset since in key, or the last one ended there.
	inString bool
	since    int
}

// restarted returns a reader for the next item.
func (r itemReader) restarted() itemReader { return itemReader{quote: r.quote, byName: r.byName} }

// isDone reports whether the rest of the item makes no difference to its key.
func (r itemReader) isDone() bool { return r.byName && !r.inString && strings.HasSuffix(r.key, ":") }

func (r itemReader) next(v *vocabulary, c byte) itemReader {
	text := string([]byte{c})
	switch {
	case r.isDone():
	case r.pending != "" && r.pending[0] == specialLead:
		if r.pending += text; len(r.pending) == specialBytes {
			text, r.pending = v.specialText(r.pending), ""
			for i := range len(text) {
				r = r.next(v, text[i])
			}
		}
	case r.inString && r.quote == "" && (r.pending != "" || c == '\\'):
		r.pending += text
		if char, ok := unescape(r.pending); ok {
			r.key, r.pending = r.key+char, ""
		}
	case !r.inString && (strings.IndexByte("-0123456789", c) >= 0 || c == '.' && r.pending != ""):
		r.pending += text
	case c == specialLead:
		r.key, r.pending = r.finished(), text
	default:
		r.key, r.pending = r.finished(), ""
		if r.inString || strings.IndexByte(" \t\n", c) < 0 {
			r.key += text
		}
		if r.quote == "" && c == '"' || r.quote != "" && strings.HasSuffix(r.key[r.since:], r.quote) {
			r.inString, r.since = !r.inString, len(r.key)
		}
	}
	return r
}

// unescape returns the key of the character that a whole escape stands for.
func unescape(escape string) (char string, whole bool) {
	highSurrogate := len(escape) >= 4 && strings.EqualFold(escape[1:3], "ud") && strings.IndexByte("89abAB", escape[3]) >= 0
	if highSurrogate && len(escape) < len(`\ud83d\ude00`) || json.Unmarshal([]byte(`"`+escape+`"`), &char) != nil {
		return "", false
	}
	if r, _ := utf8.DecodeRuneInString(char); r == '"' || r == '\\' {
		char = `\` + char // or it could be taken for the end of the string
	}
	return char, true
}

// number returns the digits of the pending number that no later one can take back.
func (r itemReader) number() (digits string, ok bool) {
	if r.inString || r.pending == "" || r.pending[0] == specialLead {
		return "", false
	}
	if digits = r.pending; strings.Contains(digits, ".") {
		digits = strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
	}
	return digits, true
}

// prefix returns a text that the key starts with, however the item goes on.
func (r itemReader) prefix() string {
	if digits, ok := r.number(); ok && digits != "-" && digits != "-0" {
		return r.key + digits
	}
	return r.key
}

// finished returns the key of an item that ends here.
func (r itemReader) finished() string {
	digits, _ := r.number()
	if digits == "-0" {
		digits = "0"
	}
	return r.key + digits
}

// A keySet is the keys of the items that a set has so far. It is immutable, and nil is the empty one.
type keySet struct {
	sorted []string
	id     exprID
	bytes  int
}

func (s *keySet) keys() []string {
	if s == nil {
		return nil
	}
	return s.sorted
}

func (s *keySet) with(key string) *keySet {
	if s == nil {
		s = new(keySet)
	}
	at, _ := slices.BinarySearch(s.sorted, key)
	return &keySet{slices.Concat(s.sorted[:at], []string{key}, s.sorted[at:]), s.id.and(hashID([]byte(key))), s.bytes + len(key) + 2*pointerBytes}
}

func (s *keySet) has(key string) bool {
	_, ok := slices.BinarySearch(s.keys(), key)
	return ok
}

func (s *keySet) startingWith(prefix string) []string {
	keys := s.keys()
	from, _ := slices.BinarySearch(keys, prefix)
	to, _ := slices.BinarySearch(keys, prefix+"\xff") // which no key holds
	return keys[from:to]
}

// A memory is what the state of a set knows of its text.
type memory struct {
	earlier *keySet
	itemReader
}

func (m *memory) appendTo(data []byte) []byte {
	if m.earlier != nil {
		data = m.earlier.id.appendTo(append(data, 1))
	} else {
		data = append(data, 0)
	}
	for _, text := range []string{m.quote, m.key, m.pending} {
		data = append(binary.AppendUvarint(data, uint64(len(text))), text...)
	}
	return strconv.AppendBool(strconv.AppendBool(data, m.byName), m.inString)
}
