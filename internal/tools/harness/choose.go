package harness

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/tools/harness/functional"
	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/perf"
	"github.com/aloft/aloft/internal/tools/harness/testlist"
)

// Status says whether a test will run.
type Status string

// The statuses.
const (
	Runs        Status = "run"
	Waived      Status = "waived"
	Unsupported Status = "unsupported"
	Unknown     Status = "unknown"
)

// Test is a test that has been chosen. Its JSON is a contract.
type Test struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	Reason string `json:"reason"`

	markers testlist.Markers
	origin  string
	// key identifies the test under any spelling, and names lists its known spellings.
	key   string
	names []string
	// One of these is set in a test that runs.
	perf       *perf.Case
	functional *functional.Case
}

// choose selects tests in the same steps as TensorRT-LLM's harness: list, filter, waive and shard.
func (s *Session) choose() error {
	keywords, err := testlist.ParseKeywords(s.Keywords)
	if err != nil {
		return fmt.Errorf("-k: %w", err)
	}
	pattern, err := regexp.Compile(s.Regexp)
	if err != nil {
		return fmt.Errorf("--regexp: %w", err)
	}
	listed, listErr := s.listed(keywords)
	waives, waivesErr := s.entries(s.Waives)
	diskBytes, diskErr := s.space.FreeBytes()
	if err := errors.Join(listErr, waivesErr, diskErr); err != nil {
		return err
	}
	if s.machine.room.DiskBytes = diskBytes; s.Against != "" {
		s.machine.room.DiskBytes /= 2
	}

	byKey, matching := map[string]*Test{}, []*Test{}
	for _, t := range listed {
		inPattern := func(name string) bool { return pattern.MatchString(name) || pattern.MatchString(s.Prefix+"/"+name) }
		if first := byKey[t.key]; first != nil {
			first.markers.Override(t.markers)
		} else if keywords.Match(t.names...) && slices.ContainsFunc(t.names, inPattern) {
			byKey[t.key], matching = t, append(matching, t)
		}
	}
	for _, waive := range waives {
		for _, named := range s.resolve(waive) {
			if t := byKey[named.key]; t != nil {
				t.markers.Override(waive.Markers)
			}
		}
	}
	s.Chosen = []*Test{}
	for i, t := range matching {
		if i%s.Splits == s.Group-1 {
			s.settle(t)
			s.Chosen = append(s.Chosen, t)
		}
	}
	return nil
}

// listed returns the tests that are named or, if none is, all that exist.
func (s *Session) listed(keywords *testlist.Keywords) (tests []*Test, _ error) {
	entries, err := s.entries(s.Lists)
	for _, line := range s.Tests {
		entry, lineErr := testlist.ParseLine(line)
		if lineErr != nil {
			return nil, fmt.Errorf("%.100q: %w", line, lineErr)
		}
		entries = append(entries, entry)
	}
	if len(s.Lists)+len(s.Tests) == 0 {
		for _, c := range s.catalogue {
			tests = append(tests, functionalTest(c.ID(), c))
		}
		for _, word := range keywords.Words { // perf tests are not enumerated, so -k can name one in full
			if _, isPerf := perf.LabelsOf(word); isPerf {
				t := s.resolve(testlist.Entry{ID: word})[0]
				t.ID, tests = t.key, append(tests, t)
			}
		}
		if s.Perf {
			for _, name := range perf.Grid() {
				entries = append(entries, testlist.Entry{ID: name.ID()})
			}
		}
	}
	for _, entry := range entries {
		tests = append(tests, s.resolve(entry)...)
	}
	return tests, err
}

// entries returns the lines of some files that apply to this run.
func (s *Session) entries(paths []string) (all []testlist.Entry, err error) {
	for _, path := range paths {
		file, readErr := s.read(path)
		if readErr != nil {
			return nil, readErr
		}
		entries, parseErr := testlist.Parse(file, s.machine.facts)
		all, err = append(all, entries...), errors.Join(err, parseErr)
	}
	return slices.DeleteFunc(all, func(e testlist.Entry) bool { return !e.AppliesTo(s.Prefix, s.machine.architecture()) }), err
}

// resolve returns the tests that a line names. There is always at least one.
func (s *Session) resolve(entry testlist.Entry) (tests []*Test) {
	cases := s.catalogue.Find(entry.ID)
	for _, c := range cases {
		id := c.ID()
		if len(cases) == 1 {
			id = entry.ID
		}
		tests = append(tests, functionalTest(id, c))
	}
	if tests == nil {
		key := entry.ID
		if labels, isPerf := perf.LabelsOf(entry.ID); isPerf {
			if name, err := perf.Parse(labels); err == nil {
				key = name.ID()
			}
		}
		tests = []*Test{{ID: entry.ID, key: key, names: []string{entry.ID, key}}}
	}
	for _, t := range tests {
		t.markers, t.origin = entry.Markers, entry.Origin
	}
	return tests
}

func functionalTest(id string, c *functional.Case) *Test {
	return &Test{ID: id, key: c.ID(), names: append(c.IDs(), id), functional: c}
}

// settle gives a test its status.
func (s *Session) settle(t *Test) {
	waiver := strings.TrimSuffix(fmt.Sprint(t.markers.Waiver, ": ", t.markers.Reason), ": ")
	if t.markers.Waiver == testlist.Skip {
		t.Status, t.Reason = Waived, cmp.Or(t.markers.Reason, waiver)
		return
	}
	switch t.Status, t.Reason = s.examine(t); {
	case t.Status == Runs:
		t.Reason = waiver
	case t.markers.Waiver != "": // it cannot pass, and was not expected to
		t.Status, t.Reason = Waived, waiver+"; "+t.Reason
	case t.Status == Unknown && t.origin != "":
		t.Reason = t.origin + ": " + t.Reason
	}
}

func (s *Session) examine(t *Test) (_ Status, reason string) {
	if t.functional != nil {
		if reason := t.functional.Skipped(); reason != "" {
			return Waived, reason
		}
		return Runs, ""
	}
	labels, isPerf := perf.LabelsOf(t.ID)
	if !isPerf {
		return Unknown, "there is no such test; " + s.nearest(t.ID)
	}
	name, err := perf.Parse(labels)
	if err != nil {
		return Unknown, strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	switch {
	case s.Remote.URL == "":
		if t.perf, err = perf.NewCase(name); err == nil {
			err = t.perf.Fit(s.machine.room)
		}
	case name.Dialect == perf.Main:
		err = errors.New("--url takes functional cases, and perf cases in the backend's dialects")
	default:
		t.perf = &perf.Case{Name: name}
	}
	if errors.Is(err, perf.ErrUnknown) {
		return Unknown, err.Error()
	} else if err != nil {
		return Unsupported, invalid.AsFlags(err.Error())
	}
	return Runs, ""
}

// nearest suggests cases of the id's test function or, if that function is unknown, other functions.
func (s *Session) nearest(id string) string {
	function, _, _ := strings.Cut(id, "[")
	var known []string
	for _, c := range s.catalogue.Find(function) {
		ids := c.IDs() // suggest only the id under the name that the user wrote
		known = append(known, ids[max(0, slices.IndexFunc(ids, func(own string) bool { return strings.Contains(own, path.Base(function)+"[") }))])
	}
	if known != nil {
		return input.Nearest(id, known)
	}
	known = []string{"perf/test_perf.py::test_perf"}
	for _, c := range slices.CompactFunc(slices.Clone(s.catalogue), func(a, b *functional.Case) bool { return a.Name == b.Name }) {
		for _, id := range c.IDs() {
			known = append(known, strings.Split(id, "[")[0])
		}
	}
	return input.Nearest(function, known)
}
