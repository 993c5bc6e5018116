package batch

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/serve"
)

// answered returns a result whose text is its line's, so that a result in the wrong place shows.
func answered(line Line, openAI, fails bool) *Result {
	r := &Result{Line: line, openAI: openAI}
	switch {
	case openAI && fails:
		r.response = &serve.LocalResponse{Status: http.StatusBadRequest, Body: io.NopCloser(strings.NewReader("{}\n"))}
	case openAI:
		r.response = &serve.LocalResponse{Status: http.StatusOK, Body: io.NopCloser(strings.NewReader(string(line.Text) + "\n"))}
	case fails:
		r.Err = errors.New("no")
	default:
		r.Record = &Record{Sequence: Sequence{Text: string(line.Text)}}
	}
	return r
}

type fataler interface{ Fatal(...any) }

func check(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// finish gives each remaining line its result, and returns how many there were and the file's text.
func finish(t fataler, path string, lines []Line, openAI bool) (int, string) {
	o, err := OpenOutput(path, lines, "setup")
	check(t, err)
	remaining := o.Remaining()
	for _, line := range remaining {
		check(t, o.Add(answered(line, openAI, false)))
	}
	check(t, o.Close())
	text, err := os.ReadFile(path)
	check(t, err)
	return len(remaining), string(text)
}

func TestRunsThatEndAtAnyByteAddUpToOneRun(t *testing.T) {
	dir := t.TempDir()
	texts := []string{`{"n":1}`, `{"n":2}`, `{"n":"é"}`, `{"n":"` + strings.Repeat("x", 70_000) + `"}`}
	rapid.Check(t, func(r *rapid.T) {
		path, openAI := filepath.Join(dir, "out"), rapid.Bool().Draw(r, "openAI")
		lines := linesOf(t, strings.Join(rapid.SliceOfN(rapid.SampledFrom(texts), 1, 8).Draw(r, "lines"), "\n\n"))
		os.Remove(path)
		_, want := finish(r, path, lines, openAI)
		os.Remove(path)

		kept := map[int]bool{} // the lines whose whole result is in the file
		for range rapid.IntRange(1, 4).Draw(r, "kills") {
			o, err := OpenOutput(path, lines, "setup")
			check(r, err)
			remaining := rapid.Permutation(o.Remaining()).Draw(r, "order")
			if len(remaining)+len(kept) != len(lines) {
				r.Fatalf("%d lines remain of %d, with the results of %v kept", len(remaining), len(lines), kept)
			}
			for _, line := range remaining {
				fails, before := rapid.IntRange(0, 3).Draw(r, "fails") == 0, o.size
				if kept[line.Number] {
					r.Fatalf("line %d runs again", line.Number)
				}
				check(r, o.Add(answered(line, openAI, fails)))
				lost := int64(0)
				if rapid.Bool().Draw(r, "killed") {
					lost = rapid.Int64Range(1, o.size-before).Draw(r, "lost")
					check(r, os.Truncate(path, o.size-lost))
				}
				if !fails && lost <= 1 {
					kept[line.Number] = true
				}
				if lost > 0 {
					break
				}
			}
			o.release()
		}
		if ran, got := finish(r, path, lines, openAI); got != want || ran != len(lines)-len(kept) {
			r.Fatalf("%d more lines ran after %v, and gave\n%.2000s\nwant\n%.2000s", ran, kept, got, want)
		}
	})
}

func TestLinesMayBeAddedAndMovedBetweenRuns(t *testing.T) {
	dir := t.TempDir()
	path, link := filepath.Join(dir, "out"), filepath.Join(dir, "link")
	finish(t, path, linesOf(t, "1\n2\n2"), false)
	check(t, errors.Join(os.Chmod(path, 0o600), os.Symlink(path, link)))
	lines := linesOf(t, "2\r\n3\r\n2\r\n2\r\n1\r\n")
	_, want := finish(t, filepath.Join(dir, "other"), lines, false)
	if ran, got := finish(t, link, lines, false); ran != 2 || got != want {
		t.Errorf("%d lines ran, and gave\n%s", ran, got)
	}
	info, err := os.Stat(path)
	if _, linkErr := os.Readlink(link); err != nil || linkErr != nil || info.Mode() != 0o600 || info.Size() != int64(len(want)) {
		t.Errorf("the file is %v, and the link: %v", info, linkErr)
	}
}

func TestAFileThatHoldsAnythingElseIsLeftAlone(t *testing.T) {
	path, lines := filepath.Join(t.TempDir(), "out"), linesOf(t, "1\n2")
	_, results := finish(t, path, lines, false)
	for _, c := range []struct{ text, input, setup, says string }{
		{results, "1\n2", "another model", "line 1 is the result of another input, model or setting"},
		{results, "1\n3", "setup", "line 2 is the result of another input"},
		{results + results, "1\n2", "setup", "line 3 is a second result of the input's line 1"},
		{`{"key":"0` + "\n" + results, "1\n2", "setup", "line 1 is not a result"},
		{results + "my notes", "1\n2", "setup", "line 3 is not a result"},
		{`{"prompt": "a"}`, "1\n2", "setup", "line 1 is not a result"},
		{`{"error": "line 1: printed by a run"}` + "\n", "1\n2", "setup", "line 1 is not a result"},
	} {
		check(t, os.WriteFile(path, []byte(c.text), 0o600))
		_, err := OpenOutput(path, linesOf(t, c.input), c.setup)
		if after, _ := os.ReadFile(path); !strings.Contains(fmt.Sprint(err), c.says) || string(after) != c.text {
			t.Errorf("got %v, want %q, and the file became %q", err, c.says, after)
		}
	}
	if _, err := OpenOutput(t.TempDir(), lines, ""); !strings.Contains(fmt.Sprint(err), "not a regular file") {
		t.Errorf("for a folder, got %v", err)
	}
	if _, err := OpenOutput(path, make([]Line, MaxOutputLines+1), ""); !strings.Contains(fmt.Sprint(err), "at most 10000000") {
		t.Errorf("past the limit, got %v", err)
	}
}

func TestOnlyOneRunWritesAFile(t *testing.T) {
	for _, text := range []string{"", "\n"} { // the second is replaced by a new file
		path, lines := filepath.Join(t.TempDir(), "out"), linesOf(t, "1")
		check(t, os.WriteFile(path, []byte(text), 0o600))
		first, err := OpenOutput(path, lines, "setup")
		check(t, err)
		if _, err := OpenOutput(path, lines, "setup"); !strings.Contains(fmt.Sprint(err), "another run") {
			t.Errorf("got %v", err)
		}
		check(t, first.Close())
		finish(t, path, lines, false)
	}
}

func FuzzOutput(f *testing.F) {
	lines := linesOf(f, "1\n2\n2")
	for _, openAI := range []bool{false, true} {
		_, text := finish(f, filepath.Join(f.TempDir(), "out"), lines, openAI)
		f.Add(text)
		f.Add(strings.ReplaceAll(text, "\n", "\r\n\n")[:len(text)/2] + "\x00\x00")
	}
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(t.TempDir(), "out")
		check(t, os.WriteFile(path, []byte(text), 0o600))
		o, err := OpenOutput(path, lines, "setup")
		if err != nil {
			if after, _ := os.ReadFile(path); string(after) != text {
				t.Errorf("after %v, the file is %q", err, after)
			}
			return
		}
		o.release()
		_, whole := finish(t, path, lines, false)
		if ran, again := finish(t, path, lines, false); ran != 0 || again != whole || strings.Count(whole, "\n") != len(lines) {
			t.Errorf("%d lines ran again after %q", ran, whole)
		}
	})
}
