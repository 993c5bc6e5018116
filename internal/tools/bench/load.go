package bench

import (
	"cmp"
	"sync"
	"time"
)

// sender starts request i of a run that began at start, and returns a function that waits for its end.
type sender func(i int, start time.Time) (wait func() (Sample, error))

// drive sends a case's requests in order, each at its arrival time and within the concurrency limit. It
// returns the error of the earliest request that failed.
func drive(c Case, send sender) (Measures, error) {
	samples, errs := make([]Sample, c.Requests), make([]error, c.Requests)
	open := make(chan struct{}, c.open())
	var waiting sync.WaitGroup
	start, due := time.Now(), c.arrivals()
	for i := range samples {
		time.Sleep(time.Until(start.Add(due[i])))
		open <- struct{}{}
		wait := send(i, start)
		waiting.Go(func() {
			samples[i], errs[i] = wait()
			samples[i].Failed = errs[i] != nil
			<-open
		})
	}
	waiting.Wait()
	return Measure(samples, time.Since(start), c.Limits), cmp.Or(errs...)
}
