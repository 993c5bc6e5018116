// Package gate decides whether a build is slower than another, or than stored results.
//
// It measures in rounds, and at a few fixed counts looks at the confidence interval of the change. The
// risk of a wrong verdict is divided among those looks, so stopping at the first that decides is sound.
package gate

import (
	"slices"

	"github.com/aloft/aloft/internal/tools/harness/perf"
)

const (
	// MaxRounds bounds Gate.Rounds.
	MaxRounds = 1000
	// spreadRounds is how many measure the spread for a new baseline.
	spreadRounds = 12
	// DefaultThreshold is the original's, for a measure whose spread is not known.
	DefaultThreshold = 0.1
	// suspicion is the risk at which a lesser measure looks bad enough to be worth more rounds.
	suspicion = 0.1
)

// Gate is how to judge.
type Gate struct {
	// Threshold is the share by which a measure may get worse, unless a baseline has its own.
	Threshold, Confidence float64
	// Rounds is the most that one run is repeated.
	Rounds int
	// Baseline, unless nil, is compared with or, under Update, is what the spread is measured for.
	Baseline *Baseline
	Update   bool
	// Shape is that of the model which is being measured, or empty if it is not known.
	Shape string
	// Unsettled, unless nil, is told the first compared row after each look that calls for more rounds.
	Unsettled func(lead *Row)
}

// Source measures once.
type Source func() ([]perf.Value, error)

// Once judges what is measured only once, such as a build. reference may be nil.
func (g *Gate) Once(run perf.Name, candidate, reference []perf.Value) []*Row {
	t := table{run: run, shape: g.Shape, threshold: DefaultThreshold}
	t.add(candidate, reference)
	judge(g.compared(t.rows), 0)
	return t.rows
}

// Repeat measures until the run's first compared row is decided and no other looks bad, or any has
// regressed. reference may be nil. With an error, it returns the rounds that came before.
func (g *Gate) Repeat(run perf.Name, candidate, reference Source) ([]*Row, error) {
	t, looks := table{run: run, shape: g.Shape, threshold: DefaultThreshold}, g.looks()
	if reference != nil {
		t.threshold = g.Threshold
	}
	for round := 1; ; round++ {
		if err := t.measure(candidate, reference, round); err != nil {
			return t.rows, err
		}
		if g.Update {
			if round == min(spreadRounds, g.Rounds) {
				g.setThresholds(t.rows)
				return t.rows, nil
			}
			continue
		}
		compared := g.compared(t.rows)
		if compared == nil {
			return t.rows, nil
		}
		if slices.Contains(looks, round) {
			if judge(compared, (1-g.Confidence)/float64(len(looks))); settled(compared) || round == g.Rounds {
				return t.rows, nil
			}
			if g.Unsettled != nil {
				g.Unsettled(compared[0])
			}
		}
	}
}

// looks returns the rounds after which to decide. They are even, so that each build has gone first as often.
func (g *Gate) looks() (looks []int) {
	for round := 4; round < g.Rounds; round += round / 4 * 2 {
		looks = append(looks, round)
	}
	return append(looks, g.Rounds)
}

func settled(compared []*Row) bool {
	return slices.ContainsFunc(compared, func(r *Row) bool { return r.Verdict == Regressed }) ||
		compared[0].Verdict == Passed && !slices.ContainsFunc(compared, func(r *Row) bool { return r.suspect })
}

// compared returns the rows that have something to be compared with, and gives each its Base.
func (g *Gate) compared(rows []*Row) (compared []*Row) {
	for _, r := range rows {
		if r.references != nil {
			r.Base = estimateOf(r.references).mean
		} else if g.Baseline != nil && !g.Update {
			g.Baseline.apply(r)
		}
		if r.Base > 0 && r.Measure != perf.BuildTime { // which is mostly the disk's
			compared = append(compared, r)
		}
	}
	return compared
}

// judge gives verdicts. Only one end of an interval can raise a false alarm, so the first row spends
// half of the risk, and the others share the rest.
func judge(rows []*Row, risk float64) {
	for i, r := range rows {
		if i == 0 {
			r.judge(risk)
		} else {
			r.judge(risk / float64(len(rows)-1))
		}
	}
}

// setThresholds makes each threshold cover a single further round.
func (g *Gate) setThresholds(rows []*Row) {
	for _, r := range rows {
		e := estimateOf(r.Samples)
		r.Threshold = max(g.Threshold, e.spread(1-g.Confidence)/e.mean)
	}
}

// table gathers the rounds of one run.
type table struct {
	run       perf.Name
	shape     string
	threshold float64
	rows      []*Row
}

// measure lets the two builds go first in turn.
func (t *table) measure(candidate, reference Source, round int) error {
	var values [2][]perf.Value
	for i := range values {
		side := (i + round) % 2
		if source := []Source{candidate, reference}[side]; source != nil {
			var err error
			if values[side], err = source(); err != nil {
				return err
			}
		}
	}
	t.add(values[0], values[1])
	return nil
}

func (t *table) add(candidate, reference []perf.Value) {
	for _, v := range candidate {
		i := slices.IndexFunc(t.rows, func(r *Row) bool { return r.Measure == v.Measure })
		if i < 0 {
			i, t.rows = len(t.rows), append(t.rows, &Row{Measure: v.Measure, Run: t.run, Shape: t.shape, Command: v.Command, Threshold: t.threshold, Allowance: v.Slack})
		}
		r := t.rows[i]
		j := slices.IndexFunc(reference, func(other perf.Value) bool { return other.Measure == v.Measure })
		switch {
		case j >= 0 && len(r.references) == len(r.Samples):
			r.references = append(r.references, reference[j].Amount)
		case r.references != nil:
			continue // a sample without its pair
		}
		r.Samples = append(r.Samples, v.Amount)
	}
}
