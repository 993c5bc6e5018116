package reply

import (
	"bytes"
	"strings"
)

const (
	spaces = " \t\r\n"
	// maxSpaces is the longest run that counts as part of a marker, and so bounds what is held back.
	maxSpaces = 64
)

// input is the text of a reply that has arrived and has not been passed on.
type input struct {
	pending []byte
	// read counts the bytes of pending that were tentatively parsed as markup. They may still turn out to be text.
	read  int
	ended bool
}

// A verdict is the result of matching the next text. It is undecided until enough text has arrived.
type verdict int

const (
	undecided verdict = iota
	no
	yes
)

func (in *input) unread() []byte { return in.pending[in.read:] }

// take removes what has been read, and returns it.
func (in *input) take() []byte {
	taken := in.pending[:in.read]
	in.pending, in.read = in.unread(), 0
	return taken
}

// peek says whether literal comes next, after any spaces.
func (in *input) peek(literal string) verdict {
	next := bytes.TrimLeft(in.unread(), spaces)
	skipped := len(in.unread()) - len(next)
	switch next = next[:min(len(next), len(literal))]; {
	case skipped > maxSpaces:
	case string(next) == literal:
		return yes
	case !in.ended && strings.HasPrefix(literal, string(next)):
		return undecided
	}
	return no
}

// accept consumes literal if it comes next. White space around it need not match.
func (in *input) accept(literal string) verdict {
	literal = strings.Trim(literal, spaces)
	found := in.peek(literal)
	if found == yes && literal != "" {
		in.skipSpaces()
		in.read += len(literal)
	}
	return found
}

// skipSpaces consumes white space, and reports whether any text follows it.
func (in *input) skipSpaces() bool {
	in.read = len(in.pending) - len(bytes.TrimLeft(in.unread(), spaces))
	return in.read < len(in.pending)
}

// copyUntil moves text to out, and reports whether it has come to marker, which it then reads. It
// holds back what may be the start of the marker, and the spaces before that.
func (in *input) copyUntil(marker string, out *strings.Builder) bool {
	end := bytes.Index(in.pending, []byte(marker))
	found := end >= 0
	if !found {
		end = max(len(in.pending)-len(marker), 0)
		for end < len(in.pending) && (in.ended || !strings.HasPrefix(marker, string(in.pending[end:]))) {
			end++
		}
	}
	in.read = max(len(bytes.TrimRight(in.pending[:end], spaces)), end-maxSpaces)
	out.Write(in.take())
	return found && in.accept(marker) == yes
}

// nesting follows a JSON object far enough to find its end, whatever mistakes it holds.
type nesting struct {
	depth             int
	inString, escaped bool
}

// read follows text, and returns how much of it the object holds and whether it ends there.
func (n *nesting) read(text []byte) (length int, ended bool) {
	for i, b := range text {
		switch {
		case n.escaped:
			n.escaped = false
		case b == '"':
			n.inString = !n.inString
		case n.inString:
			n.escaped = b == '\\'
		case b == '<': // a closing tag, where the model forgot a brace
			return i, true
		case b == '{':
			n.depth++
		case b == '}':
			if n.depth--; n.depth == 0 {
				return i + 1, true
			}
		}
	}
	return len(text), false
}
