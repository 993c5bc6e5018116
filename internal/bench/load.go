package bench

import (
	"cmp"
	"sync"
	"time"
)

// sender starts request i of a run that began at start, and returns a function that waits for its end.
type sender func(i int, start time.Time) (wait func() (Sample, error))

// drive sends a case's requests in order, with a new one for each that ends. It returns the error
// of the earliest that failed.
func drive(c Case, send sender) (Measures, error) {
	samples, errs := make([]Sample, c.Requests), make([]error, c.Requests)
	open := make(chan struct{}, c.open())
	var waiting sync.WaitGroup
	start := time.Now()
	for i := range samples {
		open <- struct{}{}
		wait := send(i, start)
		waiting.Go(func() {
			samples[i], errs[i] = wait()
			samples[i].Failed = errs[i] != nil
			<-open
		})
	}
	waiting.Wait()
	return Measure(samples, time.Since(start)), cmp.Or(errs...)
}
