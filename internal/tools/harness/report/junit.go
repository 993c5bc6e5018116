package report

import (
	"encoding/xml"
	"strings"
)

type junitSuites struct {
	XMLName xml.Name `xml:"testsuites"`
	Suite   struct {
		Name     string      `xml:"name,attr"`
		Tests    int         `xml:"tests,attr"`
		Failures int         `xml:"failures,attr"`
		Errors   int         `xml:"errors,attr"`
		Skipped  int         `xml:"skipped,attr"`
		Seconds  float64     `xml:"time,attr"`
		Cases    []junitCase `xml:"testcase"`
	} `xml:"testsuite"`
}

type junitCase struct {
	Class   string     `xml:"classname,attr"`
	Name    string     `xml:"name,attr"`
	Seconds float64    `xml:"time,attr"`
	Failure *junitNote `xml:"failure"`
	Error   *junitNote `xml:"error"`
	Skipped *junitNote `xml:"skipped"`
	Output  string     `xml:"system-out,omitempty"`
}

type junitNote struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func (w *Writer) junit() ([]byte, error) {
	var all junitSuites
	s := &all.Suite
	s.Name, s.Tests, s.Failures, s.Errors, s.Skipped = "aloft", len(w.Cases), w.Count(Failed), w.Count(Broken), w.Count(Skipped)+w.Count(Excused)
	for _, c := range w.Cases {
		j, note := junitCase{Seconds: c.Seconds(), Output: c.Warning}, &junitNote{c.Reason, c.Reproduce}
		j.Class, j.Name = splitID(w.Prefix, c.ID)
		switch c.Outcome {
		case Failed:
			j.Failure = note
		case Broken:
			j.Error = note
		case Skipped, Excused:
			j.Skipped = note
		}
		if c.Weights != "" {
			j.Output += "\nweights: " + c.Weights
		}
		for _, r := range c.Rows {
			j.Output += "\n" + r.Run.String() + ": " + r.String()
		}
		s.Cases, s.Seconds = append(s.Cases, j), s.Seconds+j.Seconds
	}
	text, err := xml.MarshalIndent(all, "", "  ")
	return append([]byte(xml.Header), text...), err
}

// splitID names a test as pytest does: PREFIX.perf.test_perf and test_perf[...].
func splitID(prefix, id string) (class, name string) {
	head, _, _ := strings.Cut(id, "[")
	if i := strings.LastIndex(head, "::"); i >= 0 {
		class, id = id[:i], id[i+len("::"):]
	}
	return strings.Trim(prefix+"."+strings.NewReplacer(".py", "", "/", ".", "::", ".").Replace(class), "."), id
}
