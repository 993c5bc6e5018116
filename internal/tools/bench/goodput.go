package bench

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// Limits are the latency SLOs, in milliseconds, that a request must meet to count towards goodput. 0 means no limit.
type Limits struct {
	TTFT float64 `json:"ttft,omitempty"`
	TPOT float64 `json:"tpot,omitempty"`
	E2EL float64 `json:"e2el,omitempty"`
}

func (l *Limits) named(name string) *float64 {
	return map[string]*float64{"ttft": &l.TTFT, "tpot": &l.TPOT, "e2el": &l.E2EL}[name]
}

// IsLimit reports whether text starts as a limit does, with its name and a colon.
func IsLimit(text string) bool {
	name, _, found := strings.Cut(text, ":")
	return found && new(Limits).named(name) != nil
}

// ParseLimits reads limits as vllm bench serve takes them, such as "ttft:200".
func ParseLimits(pairs []string) (Limits, error) {
	var l Limits
	for _, pair := range pairs {
		name, number, _ := strings.Cut(strings.TrimSpace(pair), ":")
		value, err := strconv.ParseFloat(number, 64)
		switch limit := l.named(name); {
		case limit == nil || err != nil || !(value > 0) || math.IsInf(value, 0):
			return Limits{}, fmt.Errorf("--goodput has %q, and takes ttft, tpot or e2el with positive milliseconds, as in ttft:200", pair)
		case *limit != 0:
			return Limits{}, fmt.Errorf("--goodput has two limits of %s", name)
		default:
			*limit = value
		}
	}
	return l, nil
}

func (l Limits) keptBy(s Sample) bool {
	within := func(took time.Duration, limit float64) bool { return limit == 0 || milliseconds(took) <= limit }
	tpot, _ := s.tpot()
	return within(s.First-s.Sent, l.TTFT) && within(tpot, l.TPOT) && within(s.Last-s.Sent, l.E2EL)
}

// Goodput is the throughput of the requests that completed within all of the limits.
type Goodput struct {
	Limits           Limits  `json:"limits_ms"`
	Requests         int     `json:"requests"`
	RequestsPerS     float64 `json:"requests_per_s"`
	OutputTokensPerS float64 `json:"output_tokens_per_s"`
}

// goodput is nil without limits.
func (l Limits) goodput(samples []Sample, wall time.Duration) *Goodput {
	if l == (Limits{}) {
		return nil
	}
	requests, tokens := 0, 0
	for _, s := range samples {
		if !s.Failed && l.keptBy(s) {
			requests++
			tokens += s.OutputTokens
		}
	}
	return &Goodput{l, requests, perSecond(float64(requests), wall), perSecond(float64(tokens), wall)}
}
