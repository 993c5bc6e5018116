package gate

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/tools/harness/perf"
)

// Verdict is what a comparison found.
type Verdict string

// The verdicts. A row that is not judged has none.
const (
	Passed    Verdict = "passed"
	Regressed Verdict = "regressed"
	Undecided Verdict = "undecided"
)

// Row is one measure of one run.
type Row struct {
	*perf.Measure
	Run     perf.Name
	Command string
	// Shape is Gate.Shape. OtherShape is the shape of a stored row that has the same name but a different shape.
	Shape, OtherShape string
	// Samples has an amount for each round.
	Samples []float64
	// A change counts once it passes Threshold times the new amount, plus Allowance.
	Threshold, Allowance float64

	// Base is the amount that the row is compared with, or 0. Hardware is what Base was measured on, if known.
	Base     float64
	Hardware string
	// Change is the fraction by which the measure got worse, and Low to High is its confidence interval.
	// Limit is the greatest change allowed.
	Change, Low, High, Limit float64
	Verdict                  Verdict

	references []float64
	suspect    bool
}

// Name is the last part of the result's id.
func (r *Row) Name() string { return perf.ResultName(r.Measure.Name, r.Run) }

// Amount is the trimmed mean of the samples.
func (r *Row) Amount() float64 { return estimateOf(r.Samples).mean }

func (r *Row) String() string {
	text := fmt.Sprintf("%s is %.5g %s", r.Measure.Name, r.Amount(), r.Unit)
	if r.Verdict == "" {
		return text
	}
	text += fmt.Sprintf(" against %.5g: worse by %+.1f%%", r.Base, 100*r.Change)
	if len(r.Samples) > 1 {
		text += fmt.Sprintf(" (%+.1f%% to %+.1f%% in %d rounds)", 100*r.Low, 100*r.High, len(r.Samples))
	}
	if !math.IsInf(r.Limit, 0) { // the limit is infinite if, for example, the allowance exceeds the base
		text += fmt.Sprintf(" with a limit of %.1f%%", 100*r.Limit)
	}
	return text + ", " + string(r.Verdict)
}

func (r *Row) judge(risk float64) {
	limit := (r.Base + r.Allowance) / (r.Base * max(1-r.Threshold, 0))
	if r.HigherIsBetter {
		limit = r.Base * (1 + r.Threshold) / max(r.Base-r.Allowance, 0)
	}
	worse := make([]float64, len(r.Samples))
	for i, sample := range r.Samples {
		base := r.Base
		if r.references != nil {
			base = r.references[i] // of the same round, so that the machine's drift cancels
		}
		if worse[i] = math.Log(sample / base); r.HigherIsBetter {
			worse[i] = -worse[i]
		}
	}
	e := estimateOf(worse)
	margin := e.margin(risk)
	r.Change, r.Low, r.High, r.Limit = math.Expm1(e.mean), math.Expm1(e.mean-margin), math.Expm1(e.mean+margin), limit-1
	switch r.suspect = math.Expm1(e.mean-e.margin(suspicion)) > r.Limit; {
	case r.Low > r.Limit:
		r.Verdict = Regressed
	case r.High <= r.Limit:
		r.Verdict = Passed
	default:
		r.Verdict = Undecided
	}
}

// Lead returns the row that decides a run, which is the first with a verdict, or nil.
func Lead(rows []*Row) *Row {
	if i := slices.IndexFunc(rows, func(r *Row) bool { return r.Verdict != "" }); i >= 0 {
		return rows[i]
	}
	return nil
}
