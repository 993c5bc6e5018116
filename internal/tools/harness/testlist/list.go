package testlist

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

const (
	maxEntries = 20_000
	// maxFaults is how many malformed lines of a file are named.
	maxFaults = 20
)

// Parse reads a list: a test-db file if its name ends in .yml or .yaml, or else a test on each line.
func Parse(file input.File, facts Facts) ([]Entry, error) {
	if extension := strings.ToLower(filepath.Ext(file.Name)); extension == ".yml" || extension == ".yaml" {
		return parseDB(file, facts)
	}
	l, number := list{name: file.Name}, 0
	for line := range strings.Lines(file.Text) {
		number++
		l.add(line, number, true)
	}
	return l.result()
}

type list struct {
	name    string
	entries []Entry
	faults  []error
}

// add checks a line even if it is not wanted, so that a fault shows on every machine.
func (l *list) add(line string, number int, wanted bool) {
	entry, err := ParseLine(line)
	if entry.Origin = fmt.Sprintf("%s:%d", l.name, number); err != nil {
		l.fail(number, err)
	} else if entry.ID != "" && wanted {
		l.entries = append(l.entries, entry)
	}
}

func (l *list) result() ([]Entry, error) {
	if len(l.entries) > maxEntries {
		return nil, fmt.Errorf("%s passes the limit of %d tests", l.name, maxEntries)
	}
	return l.entries, errors.Join(l.faults...)
}

func (l *list) fail(number int, err error) {
	if len(l.faults) < maxFaults {
		l.faults = append(l.faults, fmt.Errorf("%s:%d: %w", l.name, number, err))
	}
}
