package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/tools/harness/child"
	"github.com/aloft/aloft/internal/tools/harness/gate"
	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/perf"
	"github.com/aloft/aloft/internal/tools/harness/report"
)

const sampleInterval = time.Second

// regression is a measure that is surely worse than its limit.
type regression struct{ *gate.Row }

func (r regression) Error() string { return fmt.Sprintf("%s: %s", r.Run, r.Row) }

// perfCase measures a case while the GPUs are watched, and then judges it.
func (r *run) perfCase(ctx context.Context, p *perf.Case, c *report.Case) error {
	stop := r.machine.Watch(sampleInterval)
	stages, err := r.measure(ctx, p, c)
	c.Samples, c.Rows = stop(), slices.Concat(stages...)
	r.space.Clean()
	if c.State = report.Unfinished; err != nil {
		return err
	}
	if c.State, err = report.Invalid, r.machine.Drift(c.Samples); err != nil {
		return fmt.Errorf("the measures are invalid: %w", err)
	}
	if c.State = report.Valid; r.Gate.Update {
		for _, rows := range stages[1:] {
			if first := rows[0]; first.Threshold > r.Gate.Threshold {
				c.Warning += fmt.Sprintf("%s varies so much that its threshold is %.1f%%, and a smaller regression will pass\n", first.Name(), 100*first.Threshold)
			}
		}
		if err := r.readBaseline(); err != nil { // again, since another shard may have written to it meanwhile
			return err
		}
		return r.Gate.Baseline.Store(c.Rows)
	}
	if r.Gate.Baseline == nil && r.Against == "" {
		return nil
	}
	return r.judge(p.Name, stages, c)
}

// readBaseline reads the baseline. When updating, it treats a missing file as empty, and creates its folder.
func (r *run) readBaseline() error {
	file, err := input.Read(r.BaselineFile)
	if errors.Is(err, fs.ErrNotExist) && r.Gate.Update {
		file, err = input.File{Name: r.BaselineFile}, os.MkdirAll(filepath.Dir(r.BaselineFile), 0o777)
	}
	if err != nil {
		return err
	}
	r.Gate.Baseline, err = gate.ParseBaseline(file, r.files.Machine)
	return err
}

// measure returns the rows of the build and then those of each run, up to any failure.
func (r *run) measure(ctx context.Context, p *perf.Case, c *report.Case) (stages [][]*gate.Row, err error) {
	if r.Remote.URL != "" {
		rows, err := r.Gate.Repeat(p.Name, func() ([]perf.Value, error) { return perf.MeasureAt(ctx, r.Remote, p.Name) }, nil)
		return [][]*gate.Row{nil, rows}, err
	}
	c.Weights, r.Gate.Shape = p.Weights(), p.Shape()
	own, built, err := p.Build(ctx, child.Aloft{Path: r.Binary, Log: &r.log}, &r.space, "candidate")
	if err != nil {
		return nil, err
	}
	var other *perf.Engine
	var otherBuilt []perf.Value
	if r.Against != "" {
		if other, otherBuilt, err = p.Build(ctx, child.Aloft{Path: r.Against, Log: &r.log}, &r.space, "reference"); err != nil {
			return nil, fmt.Errorf("--against: %w", err)
		}
	}
	stages = append(stages, r.Gate.Once(p.Name, built, otherBuilt))
	for _, name := range p.Name.Runs() {
		var reference gate.Source
		if other != nil {
			reference = func() ([]perf.Value, error) { return other.Measure(ctx, name) }
		}
		rows, err := r.Gate.Repeat(name, func() ([]perf.Value, error) { return own.Measure(ctx, name) }, reference)
		if stages = append(stages, rows); err != nil {
			return stages, err
		}
	}
	return stages, nil
}

// judge returns the reason why the gate could not decide or, if it could, the regressions.
func (r *run) judge(name perf.Name, stages [][]*gate.Row, c *report.Case) error {
	var missing, undecided, regressed error
	for _, row := range c.Rows {
		if row.Hardware != "" && !gate.SameHardware(row.Hardware, r.files.Hardware) {
			c.Warning = fmt.Sprintf("the baseline is from different hardware: %s, and this is %s", row.Hardware, r.files.Hardware)
		}
		if row.Verdict == gate.Regressed {
			regressed = errors.Join(regressed, regression{row})
		}
	}
	if name.BuildOnly == "" { // a baseline need not have the build
		stages = stages[1:]
	}
	for _, rows := range stages {
		if !slices.ContainsFunc(rows, func(row *gate.Row) bool { return row.Base > 0 }) {
			wanted := rows[0].Run.String()
			if other := rows[0].OtherShape; other != "" {
				wanted += fmt.Sprintf(" in the shape %q, only in %q", rows[0].Shape, other)
			}
			missing = errors.Join(missing, fmt.Errorf("%s has no row for %s: --update-baseline adds it", r.BaselineFile, wanted))
		} else if lead := gate.Lead(rows); lead != nil && lead.Verdict == gate.Undecided {
			threshold := "--threshold"
			if r.Against == "" {
				threshold = "its threshold in " + r.BaselineFile
			}
			undecided = fmt.Errorf("%s is too noisy to decide: %s; raise --max-rounds or %s, or take a longer case", lead.Run, lead, threshold)
		}
	}
	return cmp.Or(missing, regressed, undecided)
}
