package engine

import "strings"

// stopFinder cuts a stream of text at the first stop string to be completed. It holds back text
// that may be the start of one, so that no part of a stop string reaches the caller.
type stopFinder struct {
	stops []string
	// keep leaves the stop string at the end of the text.
	keep bool
	held string
}

// push takes the next piece of text, and returns what is now safe to show and the stop string that
// the piece completed, if any. Unless mayStop, the piece can only begin one.
func (f *stopFinder) push(piece string, mayStop bool) (text, found string) {
	text = f.held + piece
	end := len(text) + 1
	for _, stop := range f.stops {
		from := max(len(f.held)-len(stop)+1, 0) // the held text may contain one that came too early
		i := from + strings.Index(text[from:], stop)
		if mayStop && i >= from && (i+len(stop) < end || i+len(stop) == end && len(stop) > len(found)) {
			found, end = stop, i+len(stop)
		}
	}
	if found != "" {
		f.held = ""
		if f.keep {
			return text[:end], found
		}
		return text[:end-len(found)], found
	}

	safe := len(text)
	for _, stop := range f.stops {
		for i := max(len(text)-len(stop)+1, 0); i < safe; i++ {
			if strings.HasPrefix(stop, text[i:]) {
				safe = i
			}
		}
	}
	f.held = text[safe:]
	return text[:safe], ""
}

// flush returns the text held back, once no more can follow.
func (f *stopFinder) flush() string {
	text := f.held
	f.held = ""
	return text
}
