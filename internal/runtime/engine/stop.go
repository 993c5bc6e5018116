package engine

import (
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/runtime/generation"
)

// stopFinder cuts a stream of text at the first stop string to be completed. It holds back text
// that may be the start of one, so that no part of a stop string reaches the caller.
//
// A special token that is skipped in the text still counts for the stop strings that contain all of it. Other
// stop strings, such as "end" beside <|end_header_id|>, are matched against the text without it.
type stopFinder struct {
	stops   []string
	held    string
	skipped []skippedToken
}

// A skippedToken is a special token that was left out of the held text, just before the byte offset at.
type skippedToken struct {
	at   int
	text string
}

// A stopMatch is a stop string, and the part of it that is in the text.
type stopMatch struct{ stop, text string }

// push takes the next piece of text. It returns the text that is now safe to show, and the stop string that
// follows that text if the piece completed one. Unless mayStop, the piece can begin a stop string but not
// complete one.
func (f *stopFinder) push(piece string, mayStop bool) (text string, found stopMatch) {
	f.held += piece
	return f.search(piece, "", mayStop)
}

// skip is push for the text of a special token that is left out.
func (f *stopFinder) skip(token string, mayStop bool) (text string, found stopMatch) {
	if !slices.ContainsFunc(f.stops, func(stop string) bool { return strings.Contains(stop, token) }) {
		return "", stopMatch{}
	}
	f.skipped = append(f.skipped[max(len(f.skipped)-generation.MaxWordBytes, 0):], skippedToken{len(f.held), token})
	return f.search(token, token, mayStop)
}

// search looks for the stop strings that end in the last piece, among those that contain token.
func (f *stopFinder) search(piece, token string, mayStop bool) (text string, found stopMatch) {
	safe, start, end := len(f.held), 0, len(f.held)+1
	for _, stop := range f.stops {
		view := f.viewOf(stop)
		from := max(len(view)-len(piece)-len(stop)+1, 0) // the held text may contain one from before min_tokens
		if i := from + strings.Index(view[from:], stop); mayStop && i >= from && strings.Contains(stop, token) {
			if to := f.inHeld(stop, i+len(stop)); to < end || to == end && len(stop) > len(found.stop) {
				found.stop, start, end = stop, f.inHeld(stop, i), to
			}
		}
		for i := max(len(view)-len(stop)+1, 0); i < len(view); i++ {
			if strings.HasPrefix(stop, view[i:]) {
				safe = min(safe, f.inHeld(stop, i))
				break
			}
		}
	}
	if found.stop != "" {
		text = f.flush()
		return text[:start], stopMatch{found.stop, text[start:end]}
	}
	text, f.held = f.held[:safe], f.held[safe:]
	for i := range f.skipped {
		f.skipped[i].at -= safe
	}
	f.skipped = slices.DeleteFunc(f.skipped, func(token skippedToken) bool { return token.at < 0 })
	return text, found
}

// viewOf returns the held text with the skipped tokens that count for stop.
func (f *stopFinder) viewOf(stop string) string {
	view := f.held
	for _, token := range slices.Backward(f.skipped) {
		if strings.Contains(stop, token.text) {
			view = view[:token.at] + token.text + view[token.at:]
		}
	}
	return view
}

// inHeld turns an offset in viewOf(stop) into one in the held text.
func (f *stopFinder) inHeld(stop string, offset int) int {
	for _, token := range f.skipped {
		if offset > token.at && strings.Contains(stop, token.text) {
			offset = max(offset-len(token.text), token.at)
		}
	}
	return offset
}

// flush returns the text held back, once no more can follow.
func (f *stopFinder) flush() string {
	text := f.held
	f.held, f.skipped = "", nil
	return text
}
