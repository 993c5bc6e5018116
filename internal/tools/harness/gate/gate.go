// Package gate decides whether a build is slower than another, or than stored results.
//
// It is a group sequential test. It measures in rounds, and after a few fixed numbers of rounds (the looks)
// checks the confidence interval of the change. The risk of a wrong verdict is divided among the looks, so
// it is sound to stop at the first look that decides.
package gate

import (
	"slices"

	"github.com/aloft/aloft/internal/tools/harness/perf"
)

const (
	// MaxRounds bounds Gate.Rounds.
	MaxRounds = 1000
	// spreadRounds is the number of rounds that measure the spread for a new baseline.
	spreadRounds = 12
	// DefaultThreshold is TensorRT-LLM's threshold. It applies to a measure whose spread is not known.
	DefaultThreshold = 0.1
	// suspicion is the significance level at which a secondary measure's apparent regression calls for more rounds.
	suspicion = 0.1
)

// Gate holds the settings for judging measures.
type Gate struct {
	// Threshold is the fraction by which a measure may get worse, unless a baseline has its own.
	Threshold, Confidence float64
	// Rounds is the maximum number of times that one run is repeated.
	Rounds int
	// Baseline, unless nil, holds the results to compare with. With Update, the gate measures the spread
	// for it instead.
	Baseline *Baseline
	Update   bool
	// Shape describes the model that is being measured, or is empty if that is not known.
	Shape string
	// Unsettled, unless nil, is called with the first compared row after each look that needs more rounds.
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

// Repeat measures until any row has regressed, or until the first compared row has passed and no other is
// suspect. reference may be nil. On an error, it also returns the rounds that were completed.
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

// looks returns the rounds after which to try for a verdict. They are even, so that both builds have run
// first equally often.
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
		if r.Base > 0 && r.Measure != perf.BuildTime { // build time depends mostly on the disk
			compared = append(compared, r)
		}
	}
	return compared
}

// judge gives each row a verdict. Only one end of an interval can raise a false alarm, so the first row
// uses half of the risk, and the other rows divide the other half.
func judge(rows []*Row, risk float64) {
	for i, r := range rows {
		if i == 0 {
			r.judge(risk)
		} else {
			r.judge(risk / float64(len(rows)-1))
		}
	}
}

// setThresholds widens each threshold to the prediction interval of one more round.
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

// measure runs one round. The two builds alternate in running first.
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
