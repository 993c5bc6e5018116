package optest

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
)

// Every comparison here is written so that a NaN fails it.

// compareRows returns the norm of got - want, relative to the norm of want.
func compareRows(got, want []float32, tolerance float64) (float64, error) {
	if len(got) != len(want) {
		return 0, fmt.Errorf("%d logits, want %d", len(got), len(want))
	}
	typical := rootMeanSquare(want)
	var squares, worstMiss float64
	var worst int
	var far []int
	for col := range want {
		miss := math.Abs(float64(got[col]) - float64(want[col]))
		squares += miss * miss
		if !near(got[col], want[col], columnTolerance(tolerance, typical, want[col])) {
			far = append(far, col)
		}
		if miss > worstMiss || math.IsNaN(miss) {
			worst, worstMiss = col, miss
		}
	}
	distance := math.Sqrt(squares/float64(len(want))) / max(typical, math.SmallestNonzeroFloat32)
	if distance <= tolerance && far == nil {
		return distance, nil
	}
	return distance, fmt.Errorf("error %.3g (%.3g allowed); columns [%s] of %d are far off; column %d is %g, want %g",
		distance, tolerance, ranges(far), len(want), worst, got[worst], want[worst])
}

// columnTolerance bounds the error of a single number, which the norm of a wide row would hide.
func columnTolerance(tolerance, typical float64, want float32) float64 {
	return 6 * tolerance * (typical + math.Abs(float64(want)))
}

func rootMeanSquare(row []float32) float64 { return math.Sqrt(dot(row, row) / float64(len(row))) }

func near(got, want float32, tolerance float64) bool {
	return math.Abs(float64(got)-float64(want)) <= tolerance
}

// choice is all that decides one Score.
type choice struct {
	sampler   *sample.Sampler
	logits    []float32
	history   []int32
	promptLen int32
	sampling  *op.Sampling
	mask      op.Mask
	next      int32
}

// sumError is the relative error allowed in a float32 sum of exponentials over a vocabulary.
const sumError = 5e-5

func nearLogProb(got, want float32) bool {
	return near(got, want, sumError*(2+math.Abs(float64(want))))
}

func (c choice) score(s op.Sampling, next int32) op.Score {
	s.Report.Logits = false
	var score op.Score
	c.sampler.Score(c.logits, c.history, c.promptLen, &s, c.mask, next, &score)
	return score
}

// check judges a score whose logits are known exactly.
func (c choice) check(got *op.Score) error {
	want := c.score(*c.sampling, c.next)
	if got.Token != want.Token {
		if c.next != op.NoToken || want.Token == op.NoToken || !c.withinRounding(got.Token) {
			return fmt.Errorf("token %s, want %s, with the draw %g and %.300s",
				c.show(got.Token), c.show(want.Token), c.uniform(), fmt.Sprintf("%+v", *c.sampling))
		}
		want.LogProb = c.score(*c.sampling, got.Token).LogProb
	}
	if want.Token == op.NoToken {
		return nil
	}
	if c.sampling.Report.LogProb && !nearLogProb(got.LogProb, want.LogProb) {
		return fmt.Errorf("log-probability %g of token %s, want %g", got.LogProb, c.show(got.Token), want.LogProb)
	}
	return c.checkTop(got.Top, want.Top)
}

// withinRounding reports whether a slightly different sum of weights could have drawn token.
func (c choice) withinRounding(token int32) bool {
	if !within(token, len(c.logits)) {
		return false
	}
	for _, nudge := range []float32{1, 1 - sumError, 1 + sumError} {
		s := *c.sampling
		s.TopP, s.Decay.Floor, s.MinP = s.TopP*nudge, s.Decay.Floor*nudge, min(s.MinP*nudge, 1)
		chances, below := c.sampler.Distribution(c.logits, c.history, c.promptLen, &s, c.mask), 0.0
		for _, chance := range chances[:token] {
			below += chance
		}
		if u := c.uniform(); chances[token] > 0 && below-sumError <= u && u <= below+chances[token]+sumError {
			return true
		}
	}
	return false
}

func (c choice) checkTop(got, want []op.Candidate) error {
	if len(got) != len(want) {
		return fmt.Errorf("%d top candidates, want %d, with %+v", len(got), len(want), c.sampling.Report)
	}
	for rank := range want {
		if !nearLogProb(got[rank].LogProb, want[rank].LogProb) ||
			got[rank].Token != want[rank].Token && !c.nearlyTied(got[rank].Token, want[rank]) {
			return fmt.Errorf("top candidate %d is %+v, want %+v, with %+v", rank, got[rank], want[rank], c.sampling.Report)
		}
		if this, last := got[rank], got[max(rank-1, 0)]; this.Token < last.Token && this.LogProb == last.LogProb &&
			c.logits[this.Token] == c.logits[last.Token] {
			return fmt.Errorf("top candidate %d is %+v, which ties with %+v before it", rank, this, last)
		}
	}
	return nil
}

// nearlyTied reports whether rounding could have given token the rank of rival.
func (c choice) nearlyTied(token int32, rival op.Candidate) bool {
	s := *c.sampling
	s.Report.Top *= 2
	return slices.ContainsFunc(c.score(s, c.next).Top, func(candidate op.Candidate) bool {
		return candidate.Token == token && nearLogProb(candidate.LogProb, rival.LogProb)
	})
}

// checkRoughly judges a greedy score that came without its logits.
func (c choice) checkRoughly(got *op.Score, tolerance float64) error {
	best := c.score(*c.sampling, c.next).Token
	tolerance = columnTolerance(tolerance, rootMeanSquare(c.logits), c.logits[best])
	if !within(got.Token, len(c.logits)) || !near(c.logits[got.Token], c.logits[best], tolerance) ||
		c.next != op.NoToken && got.Token != c.next {
		return fmt.Errorf("token %s, want %s", c.show(got.Token), c.show(best))
	}
	if want := c.score(*c.sampling, got.Token).LogProb; c.sampling.Report.LogProb && !near(got.LogProb, want, tolerance) {
		return fmt.Errorf("log-probability %g of token %s, want %g", got.LogProb, c.show(got.Token), want)
	}
	return nil
}

func (c choice) uniform() float64 { return float64(c.sampling.Key.Uniform(int32(len(c.history)))) }

func (c choice) show(token int32) string {
	if !within(token, len(c.logits)) {
		return fmt.Sprint(token)
	}
	return fmt.Sprintf("%d (logit %g)", token, c.logits[token])
}
