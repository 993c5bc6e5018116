// Package topo reports on a machine's GPUs, their links and their health, as text, JSON or a picture.
package topo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Options says what [Run] reports on, and how.
type Options struct {
	From   string // a saved report, in place of this machine
	Expect string // a saved report of a good machine; implies Check
	Check  bool   // fail if a GPU has a problem
	JSON   bool
	SVG    bool
}

// Run writes a report to w. When asked to check, it then fails with the problems that it found.
func Run(w io.Writer, options Options) error {
	var expected, report *Report
	var err error
	if options.Expect != "" {
		if expected, err = Load(options.Expect); err != nil {
			return err
		}
	}
	if options.From != "" {
		report, err = Load(options.From)
	} else if report, err = Survey(); err == nil {
		report.Libraries = findLibraries()
	}
	if err != nil {
		return err
	}
	report.judge(expected)

	switch {
	case options.JSON:
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	case options.SVG:
		_, err = io.WriteString(w, report.svg())
	default:
		_, err = io.WriteString(w, report.text())
	}
	if (options.Check || expected != nil) && len(report.Problems) > 0 {
		err = errors.Join(err, fmt.Errorf("the machine fails the check: %s", strings.Join(report.Problems, "; ")))
	}
	return err
}
