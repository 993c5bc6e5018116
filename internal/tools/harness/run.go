package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/tools/harness/child"
	"github.com/aloft/aloft/internal/tools/harness/functional"
	"github.com/aloft/aloft/internal/tools/harness/gate"
	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/monitor"
	"github.com/aloft/aloft/internal/tools/harness/report"
	"github.com/aloft/aloft/internal/tools/harness/testlist"
)

// ErrFailed is the error of a run that was sound, and found a failure or a regression. Any other means a broken run.
var ErrFailed = errors.New("failed")

// run is a Session that is running its tests.
type run struct {
	*Session
	files      report.Writer
	log        caseLog
	functional functional.Runner
}

// Run runs the chosen tests, and calls ended as each one finishes.
func (s *Session) Run(ctx context.Context, ended func(report.Case)) error {
	if len(s.Chosen) == 0 {
		return s.nothingChosen()
	}
	r := &run{Session: s, files: report.Writer{
		Dir: s.OutputDir, Formats: s.Formats, Machine: gate.Machine{Prefix: s.Prefix, Hardware: s.machine.hardware()}, Properties: s.machine.properties(&s.Options),
	}}
	if err := r.prepare(); err != nil {
		return err
	}
	r.Gate.Unsettled = func(lead *gate.Row) { r.Log.Info(fmt.Sprint("so far, ", lead)) }
	shared := r.space // a copy, since perf cases clean theirs one by one
	r.functional = functional.Runner{Aloft: child.Aloft{Path: s.Binary, Log: &r.log}, Space: &shared, Device: s.Device, Remote: s.Remote}
	defer shared.Clean()
	defer r.functional.Stop()

	ran, fileErr := 0, error(nil)
	for _, t := range s.Chosen {
		c := r.withoutRunning(ctx, t)
		if c.Outcome == "" {
			ran++
			r.test(ctx, t, &c)
		}
		ended(c)
		if fileErr = r.files.Add(c); fileErr != nil {
			break
		}
	}
	if err := errors.Join(fileErr, r.files.Publish(), context.Cause(ctx)); err != nil {
		return err
	}
	return r.verdict(ran)
}

func (s *Session) nothingChosen() error {
	if words := strings.Fields(s.Keywords); len(words) == 1 && len(s.Lists)+len(s.Tests) == 0 {
		return fmt.Errorf("no test matches -k %s; %s", words[0], s.nearest(words[0]))
	}
	return errors.New("no test is chosen: -l shows what the lists, --match, -k and --regexp leave")
}

// prepare validates all files before anything runs, and sets the GPU clocks.
func (r *run) prepare() (err error) {
	for _, binary := range []*string{&r.Binary, &r.Against} {
		if *binary == "" {
			continue
		}
		if located := input.Locate(*binary); input.Exists(located) {
			*binary = absolute(located)
		}
		if *binary, err = exec.LookPath(*binary); err != nil {
			return err
		}
	}
	if r.BaselineFile != "" {
		r.BaselineFile = input.Locate(r.BaselineFile)
		if err := r.readBaseline(); err != nil {
			return err
		}
	}
	if r.ClockFile != "" {
		file, err := r.read(r.ClockFile)
		if err != nil {
			return err
		}
		clocks, err := monitor.ParseClocks(file)
		if err != nil {
			return err
		}
		if err := r.machine.Hold(clocks, r.Log); err != nil {
			return err
		}
	}
	return r.files.Publish()
}

// withoutRunning gives an outcome to a test that is not to be run.
func (r *run) withoutRunning(ctx context.Context, t *Test) report.Case {
	c := report.Case{ID: t.ID}
	switch {
	case t.Status == Waived || t.Status != Runs && r.AllowUnsupported:
		c.Outcome, c.Reason = report.Skipped, fmt.Sprint(t.Status, ": ", t.Reason)
	case t.Status != Runs:
		c.Outcome, c.Reason = report.Broken, fmt.Sprint(t.Status, ": ", t.Reason)
	case ctx.Err() != nil:
		c.Outcome, c.Reason = report.Skipped, "the run was interrupted"
	}
	return c
}

func (r *run) test(ctx context.Context, t *Test, c *report.Case) {
	c.Start = time.Now()
	err := r.logged(ctx, t, c)
	c.End = time.Now()
	if err == nil {
		if c.Outcome = report.Passed; t.markers.Waiver == testlist.XFail {
			c.Reason = "it passed in spite of " + t.Reason
		}
		return
	}
	c.Outcome, c.Reason, c.Reproduce = report.Broken, err.Error(), r.reproduce(t)
	_, isCheck := errors.AsType[functional.CheckError](err)
	switch _, isRegression := errors.AsType[regression](err); {
	case t.markers.Waiver != "" && ctx.Err() == nil:
		c.Outcome, c.Reason = report.Excused, t.Reason+"; "+c.Reason
	case isCheck || isRegression:
		c.Outcome = report.Failed
	}
}

// logged runs a test under its own log and its time limit.
func (r *run) logged(ctx context.Context, t *Test, c *report.Case) (err error) {
	file, name, err := r.files.CreateLog(t.key)
	if err != nil {
		return err
	}
	defer file.Close()
	c.Log = name
	r.log.use(file)
	defer r.log.use(io.Discard)
	fmt.Fprintln(&r.log, r.reproduce(t))
	if limit := t.markers.Timeout; limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("it passed its TIMEOUT of %v", limit))
		defer cancel()
	}
	if t.functional != nil {
		err = r.functional.Run(ctx, t.functional, t.markers.Isolated)
	} else {
		r.functional.Stop() // otherwise its server would hold the device's memory
		err = r.perfCase(ctx, t.perf, c)
	}
	if err != nil {
		fmt.Fprintln(&r.log, err)
	}
	return err
}

func (r *run) verdict(ran int) error {
	var counts []string
	for _, outcome := range report.Outcomes {
		if n := r.files.Count(outcome); n > 0 {
			counts = append(counts, fmt.Sprint(n, " ", outcome))
		}
	}
	summary := fmt.Sprintf("%s; the results are in %s", strings.Join(counts, ", "), r.OutputDir)
	switch {
	case ran == 0:
		return errors.New("nothing ran: " + summary)
	case r.files.Count(report.Broken) > 0:
		return errors.New("the run is broken: " + summary)
	case r.files.Count(report.Failed) > 0:
		return fmt.Errorf("the run %w: %s", ErrFailed, summary)
	}
	r.Log.Info(summary)
	return nil
}

// caseLog forwards to the log of the running case, since a server can outlive the case that started it.
type caseLog struct {
	mu   sync.Mutex
	file io.Writer
}

func (l *caseLog) use(file io.Writer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.file = file
}

func (l *caseLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.file.Write(data)
}
