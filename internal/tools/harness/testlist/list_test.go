package testlist

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

var goodLines = map[string]Entry{
	"  # a comment":                          {},
	"\ta.py::b[c-d:1,2]  # why":              {ID: "a.py::b[c-d:1,2]"},
	"a SKIP (https://bugs/1#2 (and 3))":      {ID: "a", Markers: Markers{Waiver: Skip, Reason: "https://bugs/1#2 (and 3)"}},
	"a xfail":                                {ID: "a", Markers: Markers{Waiver: XFail}},
	"a UNSTABLE(x) # y":                      {ID: "a", Markers: Markers{Waiver: Unstable, Reason: "x"}},
	"a TIMEOUT(60)":                          {ID: "a", Markers: Markers{Timeout: time.Hour}},
	"a ISOLATION, TIMEOUT (90)":              {ID: "a", Markers: Markers{Timeout: 90 * time.Minute, Isolated: true}},
	"full:sm90/a/b.py::c SKIP":               {ID: "a/b.py::c", Platform: "sm90", Markers: Markers{Waiver: Skip}},
	"a[x SKIP (y)]":                          {ID: "a[x SKIP (y)]"},
	`unittest/a -k "not SKIP b" TIMEOUT (1)`: {ID: `unittest/a -k "not SKIP b"`, Markers: Markers{Timeout: time.Minute}},
}

var badLines = map[string]string{
	"a SKIP because":                 "must be in parentheses",
	"a SKIP (because":                "( is not closed",
	"a SKPI (x)":                     `"SKPI" is not a marker`,
	"a SKPI#bugs/1":                  `"SKPI" is not a marker`,
	"a SKIP XFAIL":                   "both SKIP and XFAIL",
	"a TIMEOUT (1.5)":                "whole minutes",
	"a TIMEOUT":                      "whole minutes",
	"a[b":                            "[ is not closed",
	"a]":                             "] has no [",
	`a -k "b`:                        `" is not closed`,
	"SKIP":                           "names no test",
	"full:sm90":                      "full:PLATFORM/",
	"${skipIf(x)}":                   "Mako",
	"\xff":                           "UTF-8",
	strings.Repeat("a", 1<<12) + "a": "limit of 4096 bytes",
}

func TestLines(t *testing.T) {
	for line, want := range goodLines {
		if got, err := ParseLine(line); err != nil || got != want {
			t.Errorf("%s gave %+v, %v", line, got, err)
		}
	}
	for line, want := range badLines {
		_, err := Parse(input.File{Name: "f.txt", Text: "good\n\n" + line}, nil)
		if err == nil || !strings.HasPrefix(err.Error(), "f.txt:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s gave %v, want %s", line, err, want)
		}
	}
	if _, err := Parse(input.File{Text: strings.Repeat("a\n", maxEntries+1)}, nil); err == nil {
		t.Error("a list past the limit was taken")
	}
}

func TestPlatforms(t *testing.T) {
	for _, c := range []struct {
		platform, prefix string
		want             bool
	}{
		{"", "", true}, {"H100_PCIe", "H100_PCIe-PyTorch-1", true}, {"H100_PCIe-PyTorch-1", "H100_PCIe-PyTorch-1", true},
		{"sm90", "any", true}, {"sm90", "", false}, {"sm80", "any", false}, {"H100", "H100_PCIe", false},
	} {
		if (Entry{Platform: c.platform}).AppliesTo(c.prefix, "sm90") != c.want {
			t.Errorf("%+v does not hold", c)
		}
	}
}

const db = `version: 0.0.1
l0:
- tests: [always]
- condition:
    ranges: {count: {gt: 1, lte: 4}}
    wildcards: {gpu: ['*a10?', '*h100*']}
  tests:
  - several TIMEOUT (5)
- condition:
    terms: {stage: pre_merge, fp8: true}
  tests: [quick]
`

func TestConditions(t *testing.T) {
	for _, c := range []struct {
		facts Facts
		want  string
	}{
		{Facts{"count": "4.0", "gpu": "H100 PCIe", "stage": "pre_merge", "fp8": "True"}, "always several quick"},
		{Facts{"count": "1", "gpu": "H100", "stage": "post_merge", "fp8": "true"}, "always"},
		{Facts{"count": "5", "gpu": "H100", "fp8": "true"}, "always quick"},
		{Facts{"count": "2", "gpu": "A100", "fp8": "false"}, "always several"},
		{Facts{"count": "2", "gpu": "A100X", "fp8": "false"}, "always"},
	} {
		entries, err := Parse(input.File{Name: "f.YML", Text: db}, c.facts)
		var ids []string
		for _, e := range entries {
			ids = append(ids, e.ID)
		}
		if err != nil || strings.Join(ids, " ") != c.want {
			t.Errorf("%v gave %v, %v", c.facts, ids, err)
		}
	}
	for _, c := range [][3]string{
		{"TIMEOUT (5)", "TIMEOUT", "f.yml:8: TIMEOUT needs"}, // in a block that does not apply
		{"lte", "max", `f.yml:5: unknown field "max"`},
		{"count:", "gpu:", `range is given for gpu, which is "L4"`},
	} {
		_, err := Parse(input.File{Name: "f.yml", Text: strings.Replace(db, c[0], c[1], 1)}, Facts{"gpu": "L4"})
		if err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s gave %v", c[1], err)
		}
	}
}

func TestKeywords(t *testing.T) {
	for expression, want := range map[string]bool{
		"": true, "LLAMA": true, "gpt": false, "llama and gpt": false, "gpt or llama": true, "not gpt and not alias": false,
		"llama or gpt and opt": true, "(llama or gpt) and opt": false, "test[llama-a:1,2 (x)]": true,
	} {
		if k, err := ParseKeywords(expression); err != nil || k.Match("test[llama-a:1,2 (x)]", "alias") != want {
			t.Errorf("%q is not %v: %v", expression, want, err)
		}
	}
	for _, expression := range []string{"a b", "a and", "or a", "(a", "a)", "not", "()"} {
		if _, err := ParseKeywords(expression); err == nil {
			t.Errorf("%q was taken", expression)
		}
	}
}

func TestPublishedLists(t *testing.T) {
	dir := filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "reference", "test-lists")
	if !input.Exists(dir) {
		t.Skip("ALOFT_TEST_DATA has no published test lists")
	}
	for name, tests := range map[string]int{ // as grep and PyYAML count them
		"llm_backend_perf_overall.txt":             26,
		"llm_function_l20.txt":                     57,
		"waives.txt":                               58,
		"l0_gb200_multi_nodes.yml":                 14,
		"l0_sanity_check.yml":                      23,
		"llm_perf_sanity.yml":                      52,
		"trt_llm_integration_perf_sanity_test.yml": 59,
	} {
		text, err := os.ReadFile(filepath.Join(dir, name))
		untidy := "\ufeff" + strings.ReplaceAll(string(text), "\n", "  \r\n")
		if filepath.Ext(name) == ".txt" {
			untidy = strings.ReplaceAll(untidy, "\n", "\n \t")
		}
		copied := filepath.Join(t.TempDir(), name)
		if err != nil || os.WriteFile(copied, []byte(untidy), 0o600) != nil {
			t.Fatal(err)
		}
		parse := func(path string) []Entry {
			file, readErr := input.Read(path)
			entries, err := Parse(input.File{Name: name, Text: file.Text}, nil)
			if readErr != nil || err != nil || len(entries) != tests {
				t.Errorf("%s has %d tests: %v, %v", path, len(entries), readErr, err)
			}
			return entries
		}
		if !slices.Equal(parse(filepath.Join(dir, name)), parse(copied)) {
			t.Errorf("%s changes with its spaces and line ends", name)
		}
	}
}

func FuzzLine(f *testing.F) {
	for line := range goodLines {
		f.Add(line)
	}
	for line := range badLines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		if k, err := ParseKeywords(line); err == nil {
			k.Match(line)
		}
		e, err := ParseLine(line)
		if err != nil || e.ID == "" || len(line) > maxLineBytes/2 {
			return
		}
		// A line that reproduces a failure has the id alone, and a waiver has it with a marker.
		if again, err := ParseLine(fmt.Sprint("full:x/", e.ID, " SKIP")); err != nil || again.ID != e.ID || again.Waiver != Skip {
			t.Errorf("%q came back as %+v, %v", e.ID, again, err)
		}
	})
}

func FuzzDB(f *testing.F) {
	f.Add(db)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse(input.File{Name: "f.yml", Text: text}, Facts{"gpu": "L4", "count": "2"}); err != nil && !strings.HasPrefix(err.Error(), "f.yml") {
			t.Errorf("%v does not name the file", err)
		}
	})
}
