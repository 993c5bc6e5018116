// Package report writes a run's files. Each is complete after every case, so an interrupted run loses nothing.
package report

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/aloft/aloft/internal/tools/harness/gate"
	"github.com/aloft/aloft/internal/tools/harness/monitor"
	"github.com/aloft/aloft/internal/tools/harness/workspace"
)

// Outcome is how a test ended.
type Outcome string

// The outcomes.
const (
	Passed Outcome = "passed"
	// Failed is a check that did not hold, or a regression.
	Failed Outcome = "failed"
	// Broken is a test that gave no answer that can be trusted.
	Broken  Outcome = "broken"
	Skipped Outcome = "skipped"
	// Excused is a failure that a waiver allows.
	Excused Outcome = "excused"
)

// Outcomes lists them all.
var Outcomes = []Outcome{Passed, Failed, Broken, Excused, Skipped}

// State says whether a case's measures can be trusted.
type State string

// TensorRT-LLM's states.
const (
	Valid      State = "valid"
	Invalid    State = "invalid" // the clocks drifted
	Unfinished State = "failed"
)

// Case is the result of one test.
type Case struct {
	ID      string  `json:"id"`
	Outcome Outcome `json:"outcome"`
	Reason  string  `json:"reason"`
	// Reproduce is a command line, for a test that was run and did not pass.
	Reproduce string `json:"reproduce,omitempty"`
	// Log is relative to the output folder.
	Log string `json:"log,omitempty"`
	// Start is zero for a test that was not run.
	Start, End time.Time `json:"-"`

	// The other fields are for perf cases. Weights names a folder, or the shape if the weights are random.
	Weights string           `json:"weights,omitempty"`
	Warning string           `json:"warning,omitempty"`
	State   State            `json:"-"`
	Rows    []*gate.Row      `json:"-"`
	Samples []monitor.Sample `json:"-"`
}

// Seconds is how long it ran.
func (c Case) Seconds() float64 { return c.End.Sub(c.Start).Seconds() }

// Formats are those that the measures can be written in.
var Formats = []string{"csv", "yaml"}

// Writer writes into one folder.
type Writer struct {
	Dir     string
	Formats []string
	gate.Machine
	Properties Fields
	Cases      []Case
}

// Fields are named texts, in order.
type Fields []Field

// Field is one named text.
type Field struct{ Name, Value string }

// Timestamp is TensorRT-LLM's form of a time.
func Timestamp(t time.Time) string { return t.UTC().Format(time.DateTime) }

// CreateLog returns a new log for a test, and its name in the folder.
func (w *Writer) CreateLog(id string) (file *os.File, name string, err error) {
	name = filepath.Join("logs", workspace.FileName(id)+".log")
	if err = os.MkdirAll(filepath.Join(w.Dir, "logs"), 0o777); err == nil {
		file, err = os.Create(filepath.Join(w.Dir, name))
	}
	return file, name, err
}

// Add records a case.
func (w *Writer) Add(c Case) (err error) {
	if w.Cases = append(w.Cases, c); c.Start.IsZero() {
		return nil // the files are updated with the next case that runs
	}
	if len(c.Rows) > 0 && slices.Contains(w.Formats, "csv") {
		err = w.appendResultsCSV(c)
	}
	if len(c.Rows) > 0 && slices.Contains(w.Formats, "yaml") {
		err = errors.Join(err, w.appendResultsYAML(c))
	}
	return errors.Join(err, w.appendSamples(c), w.Publish())
}

// Publish writes the files that describe the whole run so far.
func (w *Writer) Publish() error {
	err := os.MkdirAll(w.Dir, 0o777)
	for name, render := range map[string]func() ([]byte, error){
		"results.xml": w.junit, "report.html": w.html, "session_properties.csv": w.propertiesCSV, "session_data.yml": w.propertiesYAML,
	} {
		text, renderErr := render()
		if err = errors.Join(err, renderErr); err == nil {
			err = renameio.WriteFile(filepath.Join(w.Dir, name), text, 0o666)
		}
	}
	return err
}

// Count is the number of cases with an outcome.
func (w *Writer) Count(outcome Outcome) (n int) {
	for _, c := range w.Cases {
		if c.Outcome == outcome {
			n++
		}
	}
	return n
}
