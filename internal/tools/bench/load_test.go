package bench

import (
	"errors"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
)

func TestCases(t *testing.T) {
	got, err := Cases([]int{128, 2048}, []int{64}, []int{10, 20}, []int{0}, Mix{})
	if want := []Case{{InputLen: 128, OutputLen: 64, Requests: 10}, {InputLen: 2048, OutputLen: 64, Requests: 20}}; err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	one := []int{1}
	for want, lists := range map[string][4][]int{
		"--output-len has 2 values, and needs 1 or 3": {{1, 2, 3}, {1, 2}, one, one},
		"--requests has 0 values":                     {one, one, nil, one},
		"--requests is 1000000000":                    {one, one, {1e9}, one},
		"--input-len is 0":                            {{0}, one, one, one},
		"--concurrency is -1":                         {one, one, one, {-1}},
		"pass the limit":                              {{1 << 20}, one, {1 << 20}, one},
	} {
		if _, err := Cases(lists[0], lists[1], lists[2], lists[3], Mix{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDriveKeepsExactlyItsConcurrency(t *testing.T) {
	for concurrency, want := range map[int]int{0: 12, 1: 1, 5: 5, 99: 12} {
		var open atomic.Int64
		full, refused := make(chan struct{}), errors.New("refused")
		measures, err := drive(Case{Requests: 12, Concurrency: concurrency}, func(i int, _ time.Time) func() (Sample, error) {
			if n := open.Add(1); n > int64(want) {
				t.Errorf("%d requests are open at concurrency %d", n, concurrency)
			}
			if i == want-1 {
				close(full)
			}
			return func() (Sample, error) {
				<-full
				if open.Add(-1); i == 7 {
					return Sample{}, refused
				}
				return Sample{OutputTokens: 2}, nil
			}
		})
		if measures.OutputTokens != 22 || measures.Failed != 1 || !errors.Is(err, refused) {
			t.Errorf("got %+v, %v", measures, err)
		}
	}
}

func TestOnlyFullDecodeStepsAreTimed(t *testing.T) {
	var timer stepTimer
	now := time.Now()
	for _, step := range []struct{ ms, decode, prefill int }{
		{50, 0, 2}, {9, 2, 0}, {40, 2, 1}, {4, 3, 0}, {6, 3, 0}, {30, 3, 1}, {5, 3, 0}, {1, 1, 0},
	} {
		now = now.Add(time.Duration(step.ms) * ms)
		timer.observe(executor.StepStats{Committed: now, DecodeRows: step.decode, PrefillRows: step.prefill})
	}
	if batch, times := timer.take(); batch != 3 || times.Count != 3 || times.Mean != 5 {
		t.Errorf("got %+v at batch %d", times, batch)
	}
	if batch, times := timer.take(); batch != 0 || times.Count != 0 {
		t.Errorf("a second take got %+v at batch %d", times, batch)
	}
}

func TestProfileLeavesOutWhatCameBefore(t *testing.T) {
	before := []op.OpStats{{Name: "norm", Calls: 1, Time: 500 * ms, Bytes: 7}, {Name: "idle", Calls: 1, Time: ms}}
	after := []op.OpStats{before[1], {Name: "norm", Calls: 3, Time: 750 * ms, Bytes: 17}, {Name: "linear", Calls: 4, Time: 750 * ms, FLOPs: 3}}
	want := &Profile{CeilingBytesPerS: 9, Ops: []OpProfile{
		{Name: "linear", Calls: 4, TimeMS: 750, Share: 0.75, FLOPsPerS: 4},
		{Name: "norm", Calls: 2, TimeMS: 250, Share: 0.25, BytesPerS: 40},
	}}
	if got := newProfile(before, after, op.Ceilings{BytesPerSecond: 9}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
