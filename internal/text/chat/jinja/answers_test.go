package jinja

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// answers is what scripts/jinja_answers.py writes.
type answers struct {
	Now       time.Time
	Variables json.RawMessage
	Cases     [][2]*string // a template and its text, which is nil where jinja2 failed
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func readAnswers(t testing.TB, path string) (a answers) {
	if err := json.Unmarshal(must(os.ReadFile(path)), &a); err != nil || len(a.Cases) == 0 {
		t.Fatalf("no answers in %s: %v", path, err)
	}
	return a
}

func (a answers) render(ctx context.Context, source string) (string, error) {
	template, err := Parse(source)
	if err != nil {
		return "", err
	}
	return template.Render(ctx, must(FromJSON(a.Variables)).(*Dict), a.Now)
}

func checkAnswers(t *testing.T, path string) {
	a := readAnswers(t, path)
	for _, c := range a.Cases {
		source, want := *c[0], c[1]
		switch got, err := a.render(t.Context(), source); {
		case want == nil && err == nil:
			t.Errorf("%q\n got %q\nwant an error", source, got)
		case want != nil && (err != nil || got != *want):
			t.Errorf("%q\n got %q, %v\nwant %q", source, got, err, *want)
		}
	}
	t.Log(len(a.Cases), "templates")
}

func TestMatchesJinja2(t *testing.T) { checkAnswers(t, "testdata/answers.json") }

func TestMatchesJinja2OnALargeSample(t *testing.T) {
	path := filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "jinja", "answers.json")
	if _, err := os.Stat(path); err != nil {
		t.Skip("ALOFT_TEST_DATA has no jinja/answers.json from scripts/jinja_answers.py")
	}
	checkAnswers(t, path)
}
