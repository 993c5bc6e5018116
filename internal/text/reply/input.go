package reply

import "bytes"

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
	// unfinished is set when a match fails only because the reply has ended.
	unfinished bool
}

// A verdict is the result of matching the next text. It is undecided until enough text has arrived.
type verdict int

const (
	undecided verdict = iota
	no
	yes
)

func undecidedIf(mayYetMatch bool) verdict {
	if mayYetMatch {
		return undecided
	}
	return no
}

func (in *input) unread() []byte { return in.pending[in.read:] }

// take removes what has been read, and returns it.
func (in *input) take() []byte {
	taken := in.pending[:in.read]
	in.pending, in.read = in.unread(), 0
	return taken
}

// settle turns a verdict that waits for more text into no, once no more will come.
func (in *input) settle(v verdict) verdict {
	if v == undecided && in.ended {
		in.unfinished = true
		return no
	}
	return v
}

// matchAt returns the first spelling of p that stands at an offset of the unread text, and the offset of its end.
func (in *input) matchAt(offset int, p pattern) (index, end int, found verdict) {
	for i, s := range p {
		length, found := s.match(in.unread()[offset:], in.ended)
		if found = in.settle(found); found != no {
			return i, offset + length, found
		}
	}
	return 0, offset, no
}

// accept reads p if it comes next.
func (in *input) accept(p pattern) verdict {
	_, end, found := in.matchAt(0, p)
	in.read += end
	return found
}

// skipSpaces reads white space, and reports whether any text follows it.
func (in *input) skipSpaces() bool {
	in.read = len(in.pending) - len(bytes.TrimLeft(in.unread(), spaces))
	return in.read < len(in.pending)
}

// readUntil reads text up to the first of the markers, and returns the marker if it has come. It leaves unread what
// may be the start of a marker, and up to the given number of bytes of white space before that.
func (in *input) readUntil(heldSpaces int, markers ...string) (text []byte, found string) {
	rest := in.unread()
	end := len(rest)
	for _, marker := range markers {
		at := bytes.Index(rest, []byte(marker))
		whole := at >= 0
		if !whole {
			at = max(len(rest)-len(marker), 0)
			for at < len(rest) && (in.ended || marker[:len(rest)-at] != string(rest[at:])) {
				at++
			}
		}
		if at < end {
			if end, found = at, ""; whole {
				found = marker
			}
		}
	}
	text = rest[:max(len(bytes.TrimRight(rest[:end], spaces)), end-heldSpaces)]
	in.read += len(text)
	return text, found
}

// readThrough reads the marker that readUntil has found, and returns the white space before it.
func (in *input) readThrough(marker string) (before []byte) {
	before, _, _ = bytes.Cut(in.unread(), []byte(marker))
	in.read += len(before) + len(marker)
	return before
}
