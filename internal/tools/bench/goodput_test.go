package bench

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

func TestGoodputCountsTheRequestsWithinEveryLimit(t *testing.T) {
	samples := []Sample{
		{Sent: 500 * ms, First: 520 * ms, Last: 560 * ms, OutputTokens: 5}, // TTFT 20, TPOT 10, end to end 60
		{First: 21 * ms, Last: 21 * ms, OutputTokens: 1},                   // 21, none, 21
		{First: 1 * ms, Last: 12 * ms, OutputTokens: 2},                    // 1, 11, 12
		{First: 1 * ms, Last: 100 * ms, OutputTokens: 100},                 // 1, 1, 100
		{First: 1 * ms, Last: 2 * ms, OutputTokens: 1000, Failed: true},
	}
	for _, want := range []Goodput{
		{Limits{TTFT: 20}, 3, 1.5, 53.5},
		{Limits{TPOT: 10}, 3, 1.5, 53},
		{Limits{E2EL: 60}, 3, 1.5, 4},
		{Limits{TTFT: 20, TPOT: 10, E2EL: 60}, 1, 0.5, 2.5},
		{Limits{TTFT: 0.5}, 0, 0, 0},
	} {
		if got := Measure(samples, 2*time.Second, want.Limits).Goodput; got == nil || *got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestParseLimits(t *testing.T) {
	if got, err := ParseLimits([]string{"e2el:9e3", " ttft:200", "tpot:7.5"}); err != nil || got != (Limits{200, 7.5, 9000}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, text := range []string{"ttft", "ttft:", "itl:5", "ttft:0", "ttft:-1", "ttft:NaN", "ttft:inf", "ttft:200ms", "ttft:1 ttft:2"} {
		if got, err := ParseLimits(strings.Fields(text)); err == nil || !strings.Contains(err.Error(), "--goodput has") {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
}

func FuzzLimits(f *testing.F) {
	f.Add("ttft:200,tpot:0.5,e2el:1e4")
	f.Fuzz(func(t *testing.T, text string) {
		l, err := ParseLimits(strings.Split(text, ","))
		if _, unprintable := json.Marshal(l); err == nil && (unprintable != nil || l == Limits{} || min(l.TTFT, l.TPOT, l.E2EL) < 0) {
			t.Errorf("accepted %+v", l)
		}
	})
}
