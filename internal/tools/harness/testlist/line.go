// Package testlist reads the files and the expressions that choose tests: lists, waives, test-db files
// and -k. It does not know which tests exist.
package testlist

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	maxLineBytes      = 1 << 12
	maxTimeoutMinutes = 7 * 24 * 60
)

// Entry is a line of a list: [full:PLATFORM/]ID [MARKER [(TEXT)]]...
type Entry struct {
	ID string
	// Platform is empty if the line applies everywhere.
	Platform string
	Markers
	// Origin is FILE:LINE, or empty for a test that no file named.
	Origin string
}

// Markers say how a test is to be run and judged.
type Markers struct {
	Waiver   Waiver
	Reason   string
	Timeout  time.Duration
	Isolated bool
}

// Waiver excuses a test.
type Waiver string

// The waivers.
const (
	Skip     Waiver = "SKIP"     // it is not run
	XFail    Waiver = "XFAIL"    // it is expected to fail
	Unstable Waiver = "UNSTABLE" // it may fail
)

// Override takes the markers that a later line has.
func (m *Markers) Override(later Markers) {
	if later.Waiver != "" {
		m.Waiver, m.Reason = later.Waiver, later.Reason
	}
	if later.Timeout > 0 {
		m.Timeout = later.Timeout
	}
	m.Isolated = m.Isolated || later.Isolated
}

// AppliesTo reports whether the line counts under a --test-prefix, on a GPU such as sm90.
func (e Entry) AppliesTo(prefix, architecture string) bool {
	machine, _, _ := strings.Cut(prefix, "-")
	return e.Platform == "" || prefix != "" && (e.Platform == prefix || e.Platform == machine || e.Platform == architecture)
}

var (
	markerWord = regexp.MustCompile(`^(?i)(SKIP|XFAIL|UNSTABLE|TIMEOUT|ISOLATION)(?:[\s(,#]|$)`)
	// A pytest command may continue with options and paths. Any other word is probably a misspelled marker.
	pytestWord = regexp.MustCompile(`^(-|"|\S+/|\S+\.py)`)
)

// ParseLine reads one line. A blank one, or a comment, gives an entry with no ID.
func ParseLine(line string) (e Entry, err error) {
	line = strings.TrimSpace(line)
	switch {
	case len(line) > maxLineBytes:
		return e, fmt.Errorf("the line is longer than the limit of %d bytes", maxLineBytes)
	case !utf8.ValidString(line):
		return e, errors.New("the text is not valid UTF-8")
	case line == "" || line[0] == '#':
		return e, nil
	case strings.HasPrefix(line, "%") || strings.HasPrefix(line, "<%") || strings.HasPrefix(line, "${"):
		return e, errors.New("a list cannot be a Mako template: render it first")
	}
	if rest, limited := strings.CutPrefix(line, "full:"); limited {
		e.Platform, line, limited = strings.Cut(rest, "/")
		if e.Platform, line = strings.TrimSpace(e.Platform), strings.TrimSpace(line); !limited || e.Platform == "" {
			return Entry{}, errors.New("expected full:PLATFORM/ before the test")
		}
	}
	end, err := endOfID(line)
	if err != nil {
		return Entry{}, err
	}
	if e.ID = strings.TrimSpace(line[:end]); e.ID == "" || markerWord.MatchString(e.ID) {
		return Entry{}, errors.New("the line names no test")
	}
	e.Markers, err = parseMarkers(line[end:])
	return e, err
}

// endOfID finds the first marker or comment. Quotes and brackets hide markers and spaces.
func endOfID(line string) (int, error) {
	quoted, depth, afterSpace, afterOption := false, 0, false, false
	line, _, _ = strings.Cut(line, "#")
	for i, r := range line {
		if afterSpace && !unicode.IsSpace(r) && !quoted && depth == 0 {
			if markerWord.MatchString(line[i:]) {
				return i, nil
			}
			if !afterOption && !pytestWord.MatchString(line[i:]) {
				return 0, fmt.Errorf("%.40q is not a marker: expected SKIP, XFAIL, UNSTABLE, TIMEOUT or ISOLATION", strings.Fields(line[i:])[0])
			}
			afterOption = afterOption || r == '-'
		}
		switch afterSpace = unicode.IsSpace(r); {
		case r == '"' && depth == 0:
			quoted = !quoted
		case r == '[' && !quoted:
			depth++
		case r == ']' && !quoted:
			if depth--; depth < 0 {
				return 0, errors.New("a ] has no [")
			}
		}
	}
	switch {
	case depth > 0:
		return 0, errors.New("a [ is not closed")
	case quoted:
		return 0, errors.New(`a " is not closed`)
	}
	return len(line), nil
}

func parseMarkers(text string) (m Markers, err error) {
	for {
		if text = strings.TrimLeftFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }); text == "" || text[0] == '#' {
			return m, nil
		}
		match := markerWord.FindStringSubmatch(text)
		if match == nil {
			return m, fmt.Errorf("%.40q follows a marker, and must be in parentheses", text)
		}
		var argument string
		if argument, text, err = cutArgument(text[len(match[1]):]); err != nil {
			return m, err
		}
		if err := m.set(strings.ToUpper(match[1]), argument); err != nil {
			return m, err
		}
	}
}

// cutArgument takes what is in parentheses at the start of text, if anything is.
func cutArgument(text string) (argument, rest string, err error) {
	if text = strings.TrimSpace(text); !strings.HasPrefix(text, "(") {
		return "", text, nil
	}
	depth := 0
	for i, r := range text {
		switch r {
		case '(':
			depth++
		case ')':
			if depth--; depth == 0 {
				return strings.TrimSpace(text[1:i]), text[i+1:], nil
			}
		}
	}
	return "", "", errors.New("a ( is not closed")
}

func (m *Markers) set(marker, argument string) error {
	switch {
	case marker == "ISOLATION":
		m.Isolated = true
	case marker == "TIMEOUT":
		minutes, err := strconv.Atoi(argument)
		if err != nil || minutes < 1 || minutes > maxTimeoutMinutes {
			return fmt.Errorf("TIMEOUT needs whole minutes from 1 to %d, as in TIMEOUT (90)", maxTimeoutMinutes)
		}
		m.Timeout = time.Duration(minutes) * time.Minute
	case m.Waiver != "":
		return fmt.Errorf("the line has both %s and %s", m.Waiver, marker)
	default:
		m.Waiver, m.Reason = Waiver(marker), argument
	}
	return nil
}
