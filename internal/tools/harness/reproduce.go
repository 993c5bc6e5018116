package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

// againDir is where a reproduction writes, within the output folder, so that it replaces none of the run's files.
const againDir = "again"

// reproduce returns the line that runs one test as this run does, from any folder, with no list and no waiver.
func (s *Session) reproduce(t *Test) string {
	var variables []string
	for _, name := range []string{"LLM_MODELS_ROOT", "LLM_BACKEND_ROOT"} {
		if value := os.Getenv(name); value != "" {
			variables = append(variables, name+"="+shellescape.Quote(absolute(value)))
		}
	}
	if devices, limited := os.LookupEnv("CUDA_VISIBLE_DEVICES"); limited { // otherwise the rerun would use other GPUs, and set their clocks
		variables = append(variables, "CUDA_VISIBLE_DEVICES="+shellescape.Quote(devices))
	}
	line := t.ID
	if limit := t.markers.Timeout; limit > 0 {
		line += fmt.Sprintf(" TIMEOUT (%.0f)", limit.Minutes())
	}
	words := []string{s.Self, "test", line}
	add := func(flag, value string) {
		if value != "" {
			words = append(words, "--"+flag+"="+value)
		}
	}
	if s.Binary != s.Self {
		add("binary", s.Binary)
	}
	if s.Device != "auto" {
		add("device", s.Device)
	}
	add("url", s.Remote.URL)
	if t.functional != nil {
		add("metrics-url", s.Remote.MetricsURL)
		for _, dir := range s.Definitions {
			add("definitions", absolute(dir))
		}
	} else {
		add("perf-clock-gpu-configs-file", absolute(s.ClockFile))
	}
	if t.perf != nil && (s.Against != "" || s.BaselineFile != "" && !s.Gate.Update) {
		add("against", s.Against)
		add("baseline", absolute(s.BaselineFile))
		add("test-prefix", s.Prefix)
		if s.Against != "" { // a baseline has its own thresholds
			add("threshold", fmt.Sprint(s.Gate.Threshold))
		}
		add("confidence", fmt.Sprint(s.Gate.Confidence))
		add("max-rounds", fmt.Sprint(s.Gate.Rounds))
	}
	add("output-dir", whole(filepath.Join(s.OutputDir, againDir)))
	add("workspace", whole(s.Workspace))
	return strings.Join(append(variables, shellescape.QuoteCommand(words)), " ")
}

// absolute leaves a path as it is if there is nothing there, since it may name one of aloft's own files.
func absolute(path string) string {
	if located := input.Locate(path); input.Exists(located) {
		return whole(located)
	}
	return path
}

// whole makes a path absolute, unless it is empty.
func whole(path string) string {
	if made, err := filepath.Abs(path); err == nil && path != "" {
		return made
	}
	return path
}
