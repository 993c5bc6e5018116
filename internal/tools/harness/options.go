// Package harness is aloft test: it chooses tests from lists, runs them, and reports. docs/testing.md is its manual.
package harness

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/client"
	"github.com/aloft/aloft/internal/tools/harness/gate"
	"github.com/aloft/aloft/internal/tools/harness/report"
)

// Options are the flags of aloft test. Errors refer to them by their flag names.
type Options struct {
	// Tests are lines of a list.
	Tests, Lists, Waives, Definitions []string
	Keywords, Regexp, Prefix, Match   string
	Perf, AllowUnsupported            bool
	Splits, Group                     int

	// Self is the path of this aloft. Binary, unless empty, is another aloft to test instead.
	Self, Binary string
	Device       string
	Remote       client.Triton
	ClockFile    string
	Python       string

	OutputDir, Workspace string
	Formats              []string
	SaveWorkspace        bool

	Gate                  gate.Gate
	BaselineFile, Against string

	Log *slog.Logger
}

func (o *Options) validate() error {
	o.Binary, o.Device = cmp.Or(o.Binary, o.Self), strings.ToLower(o.Device)
	for i, format := range o.Formats {
		if o.Formats[i] = strings.ToLower(format); !slices.Contains(report.Formats, o.Formats[i]) {
			return fmt.Errorf("unknown --perf-log-formats %q: choose from csv, yaml", format)
		}
	}
	for _, address := range []string{o.Remote.URL, o.Remote.MetricsURL} {
		if err := client.CheckURL(address); err != nil && address != "" {
			return err
		}
	}
	unless := func(holds bool, problem string) error {
		if holds {
			return nil
		}
		return errors.New(problem)
	}
	return cmp.Or(
		unless(slices.Contains([]string{"auto", "cpu", "cuda"}, o.Device), "--device must be auto, cpu or cuda"),
		unless(o.Splits >= 1 && o.Group >= 1 && o.Group <= o.Splits, "--group must be from 1 to --splits"),
		unless(o.Gate.Threshold >= 0 && o.Gate.Threshold < 1, "--threshold must be a share below 1, such as 0.02 or 2%"),
		unless(o.Gate.Confidence >= 0.5 && o.Gate.Confidence < 1, "--confidence must be a share from 0.5 to below 1, such as 0.99 or 99%"),
		unless(o.Gate.Rounds >= 2 && o.Gate.Rounds <= gate.MaxRounds, fmt.Sprint("--max-rounds must be from 2 to ", gate.MaxRounds)),
		unless(o.BaselineFile != "" || !o.Gate.Update, "--update-baseline needs --baseline FILE"),
		unless(o.Against == "" || o.BaselineFile == "" && o.Remote.URL == "", "--against takes neither --baseline nor --url"),
		unless(o.Remote.MetricsURL == "" || o.Remote.URL != "", "--metrics-url needs --url"),
	)
}
