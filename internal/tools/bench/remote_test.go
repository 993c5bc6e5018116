package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const (
	someText   = `data: {"choices": [{"text": "a b c"}]}` + "\n\n"
	lastText   = `data: {"choices": [{"text": "a b c", "finish_reason": "stop"}]}` + "\n\n"
	nineTokens = `data: {"choices": [{"text": ""}], "usage": {"prompt_tokens": 5, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 2}}}` + "\n\n"
	done       = "data: [DONE]\n\n"
)

// runOn measures two requests for 200 tokens on a stub that answers them all alike.
func runOn(t *testing.T, status int, events string) (RemoteReport, error) {
	t.Helper()
	stub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request struct{ Model string }
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.Model != "m" || r.URL.Path != "/v1/completions" || r.Header.Get("Authorization") != "Bearer k" {
			t.Errorf("got %v for %+v", r, request)
		}
		w.WriteHeader(status)
		fmt.Fprint(w, events)
	}))
	defer stub.Close()
	remote, err := Dial(t.Context(), RemoteOptions{URL: stub.URL + "/v1/", Model: "m", Key: "k"})
	if err != nil {
		t.Fatal(err)
	}
	defer remote.Close()
	return remote.Run(t.Context(), Case{InputLen: 4, OutputLen: 200, Requests: 2})
}

func TestTheServersUsageCounts(t *testing.T) {
	events := ": a comment\n\n" + someText + someText + lastText + nineTokens + done
	for _, events := range []string{events, strings.ReplaceAll(events, "\n", "\r\n"), strings.ReplaceAll(events, "data: ", "data:")} {
		r, err := runOn(t, http.StatusOK, events)
		if err != nil || r.OutputTokens != 18 || r.InputTokens != 10 || r.CachedTokens != 4 || math.Abs(r.OutputTokensPerS*r.DurationS-18) > 1e-6 {
			t.Errorf("got %+v, %v", r.Measures, err)
		}
	}
}

// onRead runs when a reader gets as far as it.
type onRead func()

func (f onRead) Read([]byte) (int, error) {
	f()
	return 0, io.EOF
}

func TestTokensAreTimedByTheirChunksAndNotByTheUsage(t *testing.T) {
	var s Sample
	var between [2]time.Duration
	start := time.Now()
	mark := func(i int) onRead { return func() { between[i] = time.Since(start) } }
	err := s.read(io.MultiReader(strings.NewReader(someText), mark(0), strings.NewReader(someText+lastText), mark(1), strings.NewReader(nineTokens)), start)
	if err != nil || s.First > between[0] || s.Last < between[0] || s.Last > between[1] {
		t.Errorf("got %+v, %v around %v", s, err, between)
	}
	if got, want := Measure([]Sample{s}, time.Second, Limits{}).TPOT.Mean, milliseconds((s.Last-s.First)/8); got != want {
		t.Errorf("each later token took %v, want %v", got, want)
	}
}

func TestEachSequenceHasItsOwnGaps(t *testing.T) {
	second := strings.NewReplacer(`{"text"`, `{"index": 1, "text"`).Replace
	s := Sample{Sequences: 2}
	err := s.read(strings.NewReader(someText+second(someText)+someText+second(lastText)+lastText+nineTokens), time.Now())
	if err != nil || len(s.Gaps) != 3 {
		t.Errorf("sequences of 3 and 2 chunks have the gaps %v, %v", s.Gaps, err)
	}
}

func TestFailedRequestsCountAsFailures(t *testing.T) {
	for want, c := range map[string]struct {
		status int
		events string
	}{
		"429 Too Many Requests: `full`": {http.StatusTooManyRequests, "full\n"},
		"without a finish reason":       {http.StatusOK, someText + nineTokens + done},
		"without usage":                 {http.StatusOK, lastText + done},
		"out of memory":                 {http.StatusOK, lastText + nineTokens + `data: {"error": {"message": "out of memory"}}`},
		"the server sent `{\"cho`":      {http.StatusOK, someText + `data: {"cho`},
	} {
		r, err := runOn(t, c.status, c.events)
		if err == nil || !strings.Contains(err.Error(), want) || r.Failed != 2 || r.Completed+r.OutputTokens != 0 {
			t.Errorf("got %+v, %v; want %q", r.Measures, err, want)
		}
	}
}

func TestArrivalsArePoisson(t *testing.T) {
	const count, rate = 20000, 50
	due := Case{Requests: count, Rate: rate}.arrivals()
	longGaps := 0.0
	for i := range count - 1 {
		if due[i+1]-due[i] > time.Second/rate {
			longGaps++
		}
	}
	if got := count / due[count-1].Seconds(); math.Abs(got/rate-1) > 0.03 || math.Abs(longGaps/count-1/math.E) > 0.015 {
		t.Errorf("%v arrive a second, and %v of the gaps are above the mean", got, longGaps/count)
	}
}

func TestArrivalsWaitForTheirTimeAndNotForAnswers(t *testing.T) {
	c := Case{Requests: 20, Rate: 500}
	due, allSent := c.arrivals(), make(chan struct{})
	_, _ = drive(c, func(i int, start time.Time) func() (Sample, error) {
		if sent := time.Since(start); sent < due[i] {
			t.Errorf("request %d went at %v, and was due at %v", i, sent, due[i])
		}
		if i == c.Requests-1 {
			close(allSent)
		}
		return func() (Sample, error) {
			<-allSent
			return Sample{}, nil
		}
	})
}

func FuzzEvents(f *testing.F) {
	f.Add(someText + lastText + nineTokens + done)
	f.Fuzz(func(t *testing.T, events string) {
		var s Sample
		if s.read(strings.NewReader(events), time.Now().Add(-time.Second)) == nil && (s.First <= 0 || s.Last < s.First) {
			t.Errorf("accepted %+v", s)
		}
	})
}
