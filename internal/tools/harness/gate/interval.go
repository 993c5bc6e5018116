package gate

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mathext"
)

// trim is the fraction of the samples that is dropped at each end, since other work on the machine disturbs
// a few runs of any benchmark.
const trim = 0.2

// estimate is a trimmed mean and, after Tukey and McLaughlin, its standard error.
type estimate struct {
	mean, standardError float64
	samples, freedom    int
}

func estimateOf(samples []float64) estimate {
	sorted, n := slices.Sorted(slices.Values(samples)), len(samples)
	cut := int(trim * float64(n))
	kept := sorted[cut : n-cut]
	e := estimate{mean: mean(kept), samples: n, freedom: len(kept) - 1}
	if e.freedom == 0 {
		return e
	}
	least, most := kept[0], kept[len(kept)-1]
	for i, x := range sorted {
		sorted[i] = min(max(x, least), most)
	}
	centre, squares := mean(sorted), 0.0
	for _, x := range sorted {
		squares += (x - centre) * (x - centre)
	}
	e.standardError = math.Sqrt(squares / float64(len(kept)*e.freedom))
	return e
}

func mean(samples []float64) (sum float64) {
	for _, x := range samples {
		sum += x
	}
	return sum / float64(len(samples))
}

// margin is half the width of the interval that misses the true mean with the probability risk.
func (e estimate) margin(risk float64) float64 {
	if e.freedom == 0 {
		return 0
	}
	return e.standardError * studentT(risk, float64(e.freedom))
}

// spread is half the width of the prediction interval for one more sample, where margin is for the mean.
func (e estimate) spread(risk float64) float64 {
	return e.margin(risk) * math.Sqrt(float64(e.samples+1))
}

// studentT returns the two-sided critical value of Student's t distribution for a tail probability.
func studentT(probability, freedom float64) float64 {
	x := mathext.InvRegIncBeta(freedom/2, 0.5, probability)
	return math.Sqrt(freedom * (1 - x) / x)
}
