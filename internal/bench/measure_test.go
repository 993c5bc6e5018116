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

func TestMeasureCountsOnlyWhatWasProduced(t *testing.T) {
	got := Measure([]Sample{
		{Sent: 10 * ms, First: 30 * ms, Last: 70 * ms, InputTokens: 100, OutputTokens: 9},
		{Sent: 10 * ms, First: 30 * ms, Last: 30 * ms, InputTokens: 50, OutputTokens: 1},
		{Sent: 10 * ms, First: 11 * ms, Last: 900 * ms, InputTokens: 7, OutputTokens: 3, Failed: true},
	}, 2*time.Second)
	want := Measures{
		Completed: 2, Failed: 1, InputTokens: 150, OutputTokens: 10,
		DurationS: 2, RequestsPerS: 1, InputTokensPerS: 75, OutputTokensPerS: 5,
		TTFT: Spread{Mean: 20, P50: 20, P99: 20, Count: 2},
		TPOT: Spread{Mean: 5, P50: 5, P99: 5, Count: 1},
	}
	if got != want {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}
