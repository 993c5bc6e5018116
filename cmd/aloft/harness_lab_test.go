package main

import (
	"encoding/csv"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// lab is a folder in which aloft test runs from a shell, with the tiny models as LLM_MODELS_ROOT.
type lab struct {
	t   *testing.T
	dir string
	env []string
}

func newLab(t *testing.T, variables ...string) lab {
	t.Helper()
	self, _ := filepath.Abs(os.Args[0])
	models, _ := filepath.Abs(filepath.Dir(tinyLlama))
	l := lab{t: t, dir: t.TempDir()}
	l.env = append(os.Environ(), beAloft+"=1", "PATH="+l.dir+":"+os.Getenv("PATH"), "LLM_MODELS_ROOT="+models, "CUDA_VISIBLE_DEVICES=", "HF_HUB_OFFLINE=1")
	l.env = append(l.env, variables...)
	if err := os.Symlink(self, filepath.Join(l.dir, "aloft")); err != nil {
		t.Fatal(err)
	}
	return l
}

func (l lab) write(name, text string) {
	l.t.Helper()
	path := filepath.Join(l.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		l.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
		l.t.Fatal(err)
	}
}

// read joins the files that match a pattern.
func (l lab) read(pattern string) (text string) {
	paths, _ := filepath.Glob(filepath.Join(l.dir, pattern))
	for _, path := range paths {
		contents, _ := os.ReadFile(path)
		text += string(contents)
	}
	return text
}

func (l lab) command(line string) *exec.Cmd {
	cmd := exec.CommandContext(l.t.Context(), "sh", "-c", line)
	cmd.Dir, cmd.Env = l.dir, l.env
	return cmd
}

// run runs a command line and returns its output. It checks the exit status, and that the given texts were printed.
func (l lab) run(line string, status int, says ...string) string {
	l.t.Helper()
	cmd := l.command(line)
	stdout, stderr, _ := output(cmd)
	if cmd.ProcessState.ExitCode() != status {
		l.t.Fatalf("%s\nended with %v, want %d:\n%s%s", line, cmd.ProcessState, status, stdout, stderr)
	}
	for _, part := range says {
		if !strings.Contains(stdout+stderr, part) {
			l.t.Errorf("%s\ndid not say %q:\n%s%s", line, part, stdout, stderr)
		}
	}
	return stdout
}

// column returns one column of a CSV file.
func (l lab) column(file, name string) (cells []string) {
	l.t.Helper()
	rows, err := csv.NewReader(strings.NewReader(l.read(file))).ReadAll()
	if err != nil || len(rows) == 0 {
		l.t.Fatalf("%s is empty or no CSV: %v", file, err)
	}
	for i, header := range rows[0] {
		for _, row := range rows[1:] {
			if header == name {
				cells = append(cells, row[i])
			}
		}
	}
	return cells
}

const results = "test-results/perf_scripts_test_results.csv"

// measures returns the names of the measures in the results.
func (l lab) measures() string {
	l.t.Helper()
	return strings.ToLower(strings.Join(l.column(results, "metric_type"), " "))
}
