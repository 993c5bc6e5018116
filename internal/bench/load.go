package bench

import (
	"cmp"
	"math/rand/v2"
	"sync"
	"time"
)

// sender starts request i of a run that began at start, and returns a function that waits for its end.
type sender func(i int, start time.Time) (wait func() (Sample, error))

// drive sends a case's requests in order, each once it is due and fewer than the case allows are
// open. It returns the error of the earliest that failed.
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
	return Measure(samples, time.Since(start)), cmp.Or(errs...)
}

// arrivals returns when each request is due, which is the same in every run: at the start, or as a
// Poisson process at the case's rate.
func (c Case) arrivals() []time.Duration {
	due, random := make([]time.Duration, c.Requests), rand.New(rand.NewPCG(0, 0))
	for i := 1; i < len(due) && c.Rate > 0; i++ {
		due[i] = due[i-1] + time.Duration(random.ExpFloat64()/c.Rate*float64(time.Second))
	}
	return due
}
