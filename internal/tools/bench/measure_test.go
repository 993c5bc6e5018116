package bench

import (
	"math"
	"testing"
	"time"
)

const ms = time.Millisecond

func TestSpreadMatchesNumPy(t *testing.T) {
	got := NewSpread([]time.Duration{1 * ms, 2 * ms, 4 * ms, 8 * ms, 100 * ms, 5 * ms})
	// numpy.percentile([1, 2, 4, 8, 100, 5], [50, 99])
	if got.Mean != 20 || got.P50 != 4.5 || math.Abs(got.P99-95.4) > 1e-9 || got.Count != 6 {
		t.Errorf("got %+v", got)
	}
}

func TestAStallShowsInTheInterTokenLatency(t *testing.T) {
	timer := newGapTimer()
	for _, now := range []time.Duration{10 * ms, 11 * ms, 12 * ms, 112 * ms, 113 * ms} {
		timer.output(0, now)
	}
	got := Measure([]Sample{{First: 10 * ms, Last: 113 * ms, Gaps: timer.gaps, OutputTokens: 5}}, time.Second, Limits{})
	// numpy.percentile([1, 1, 100, 1], [50, 99])
	if itl := got.ITL; itl.Count != 4 || itl.P50 != 1 || math.Abs(itl.P99-97.03) > 1e-9 || got.TPOT.P99 != 25.75 {
		t.Errorf("got %+v", got)
	}
}

func TestMeasureCountsOnlyWhatWasProduced(t *testing.T) {
	got := Measure([]Sample{
		{Sent: 10 * ms, First: 30 * ms, Last: 70 * ms, Gaps: []time.Duration{40 * ms}, InputTokens: 100, OutputTokens: 9},
		{Sent: 10 * ms, First: 30 * ms, Last: 30 * ms, InputTokens: 50, OutputTokens: 1},
		{Sent: 10 * ms, First: 11 * ms, Last: 900 * ms, Gaps: []time.Duration{889 * ms}, InputTokens: 7, OutputTokens: 3, Failed: true},
	}, 2*time.Second, Limits{})
	want := Measures{
		Completed: 2, Failed: 1, InputTokens: 150, OutputTokens: 10,
		DurationS: 2, RequestsPerS: 1, InputTokensPerS: 75, OutputTokensPerS: 5,
		TTFT: Spread{Mean: 20, P50: 20, P99: 20, Count: 2},
		TPOT: Spread{Mean: 5, P50: 5, P99: 5, Count: 1},
		ITL:  Spread{Mean: 40, P50: 40, P99: 40, Count: 1},
		E2EL: Spread{Mean: 40, P50: 40, P99: 59.6, Count: 2},
	}
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
