// Package bench puts load on a model and measures what comes back. The measures know nothing of
// how a request was served.
package bench

import (
	"math"
	"slices"
	"time"
)

// Sample is what happened to one request. Times count from the start of the run.
type Sample struct {
	// Sent is when the request was submitted. First and Last are when its first and last tokens arrived.
	Sent, First, Last time.Duration
	// Gaps holds the times between consecutive outputs of a sequence, for ITL. An output may hold several tokens.
	Gaps []time.Duration
	// The counts are of the tokens that the model read and produced, whatever was asked for.
	InputTokens, OutputTokens int
	// CachedTokens is the part of InputTokens that the prefix cache supplied.
	CachedTokens int
	// Sequences is the number of parallel sequences that OutputTokens is summed over. 0 means one.
	Sequences int
	Failed    bool
}

// tpot returns the mean time between a sequence's tokens, and false if it had fewer than two.
func (s Sample) tpot() (time.Duration, bool) {
	length := s.OutputTokens / max(s.Sequences, 1)
	if length < 2 {
		return 0, false
	}
	return (s.Last - s.First) / time.Duration(length-1), true
}

// gapTimer collects the Gaps of a request.
type gapTimer struct {
	latest map[int]time.Duration // by sequence
	gaps   []time.Duration
}

func newGapTimer() *gapTimer { return &gapTimer{latest: map[int]time.Duration{}} }

func (t *gapTimer) output(sequence int, now time.Duration) {
	if before, ok := t.latest[sequence]; ok {
		t.gaps = append(t.gaps, now-before)
	}
	t.latest[sequence] = now
}

// Measures sums up the samples of a run. Failed requests count only towards Failed and the duration.
type Measures struct {
	Completed        int     `json:"completed"`
	Failed           int     `json:"failed"`
	InputTokens      int     `json:"input_tokens"`
	CachedTokens     int     `json:"cached_tokens,omitempty"`
	OutputTokens     int     `json:"output_tokens"`
	DurationS        float64 `json:"duration_s"`
	RequestsPerS     float64 `json:"requests_per_s"`
	InputTokensPerS  float64 `json:"input_tokens_per_s"`
	OutputTokensPerS float64 `json:"output_tokens_per_s"`
	// TTFT is the time to first token, including the wait in the queue.
	TTFT Spread `json:"ttft_ms"`
	// TPOT is the time per output token: each request's mean time between tokens.
	TPOT Spread `json:"tpot_ms"`
	// ITL is the inter-token latency: the Gaps of all requests together. It shows the stalls that TPOT averages away.
	ITL Spread `json:"itl_ms"`
	// E2EL is the end-to-end latency, from sending a request to its last token.
	E2EL    Spread   `json:"e2el_ms"`
	Goodput *Goodput `json:"goodput,omitempty"`
}

// Measure sums up a run that took wall from its first request to its last token.
func Measure(samples []Sample, wall time.Duration, limits Limits) Measures {
	m := Measures{DurationS: wall.Seconds(), Goodput: limits.goodput(samples, wall)}
	var ttft, tpot, itl, e2el []time.Duration
	for _, s := range samples {
		if s.Failed {
			m.Failed++
			continue
		}
		m.Completed++
		m.InputTokens += s.InputTokens
		m.CachedTokens += s.CachedTokens
		m.OutputTokens += s.OutputTokens
		if s.OutputTokens > 0 {
			ttft, e2el = append(ttft, s.First-s.Sent), append(e2el, s.Last-s.Sent)
		}
		if mean, ok := s.tpot(); ok {
			tpot = append(tpot, mean)
		}
		itl = append(itl, s.Gaps...)
	}
	m.RequestsPerS = perSecond(float64(m.Completed), wall)
	m.InputTokensPerS = perSecond(float64(m.InputTokens), wall)
	m.OutputTokensPerS = perSecond(float64(m.OutputTokens), wall)
	m.TTFT, m.TPOT, m.ITL, m.E2EL = NewSpread(ttft), NewSpread(tpot), NewSpread(itl), NewSpread(e2el)
	return m
}

// Spread summarises Count durations in milliseconds. If Count is 0, every field is zero.
type Spread struct {
	Mean  float64 `json:"mean"`
	P50   float64 `json:"p50"`
	P99   float64 `json:"p99"`
	Count int     `json:"count"`
}

// NewSpread sorts times and describes them. Percentiles interpolate between neighbours, as NumPy's do.
func NewSpread(times []time.Duration) Spread {
	if len(times) == 0 {
		return Spread{}
	}
	slices.Sort(times)
	percentile := func(p float64) float64 {
		whole, part := math.Modf(p / 100 * float64(len(times)-1))
		below, above := times[int(whole)], times[min(int(whole)+1, len(times)-1)]
		return milliseconds(below) + part*milliseconds(above-below)
	}
	sum := 0.0
	for _, t := range times {
		sum += milliseconds(t)
	}
	return Spread{Mean: sum / float64(len(times)), P50: percentile(50), P99: percentile(99), Count: len(times)}
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func perSecond(amount float64, d time.Duration) float64 {
	if d <= 0 {
		return 0
	}
	return amount / d.Seconds()
}
