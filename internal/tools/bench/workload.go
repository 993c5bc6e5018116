package bench

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"time"
)

// Mix shapes a case's random requests as vllm bench serve does. Its zero value gives exact lengths
// and prompts with nothing in common.
type Mix struct {
	// RangeRatio makes each length uniform within this fraction of its mean, on either side.
	RangeRatio float64 `json:"random_range_ratio,omitempty"`
	// PrefixLen tokens, the same for all requests, come before each prompt's own.
	PrefixLen int `json:"random_prefix_len,omitempty"`
	// Seed fixes the lengths and the arrival times.
	Seed uint64 `json:"seed,omitempty"`
}

// apply gives cases the mix, and refuses those that it makes too large.
func (m Mix) apply(cases []Case) error {
	if !(m.RangeRatio >= 0 && m.RangeRatio < 1) {
		return fmt.Errorf("--random-range-ratio is %v, and must be at least 0 and below 1", m.RangeRatio)
	}
	if m.PrefixLen < 0 || m.PrefixLen > maxCaseTokens {
		return fmt.Errorf("--random-prefix-len is %d, and must be from 0 to %d", m.PrefixLen, maxCaseTokens)
	}
	for i := range cases {
		c := &cases[i]
		c.Mix = m
		if prompt, _ := c.longest(); c.Requests*prompt > maxCaseTokens {
			return fmt.Errorf("%d requests of up to %d tokens pass the limit of %d in a case", c.Requests, prompt, maxCaseTokens)
		}
	}
	return nil
}

// deviation is how far a length may lie from its mean. It keeps every length positive.
func (m Mix) deviation(mean int) int {
	return min(int(math.Round(float64(mean)*m.RangeRatio)), max(mean-1, 0))
}

// longest returns the greatest lengths that a random request can have.
func (c Case) longest() (prompt, output int) {
	return c.PrefixLen + c.InputLen + c.deviation(c.InputLen), c.OutputLen + c.deviation(c.OutputLen)
}

// Task is one request of a case.
type Task struct {
	// The prompt is IDs, or Text if there are none.
	IDs       []int32
	Text      string
	OutputLen int
}

// tasks returns a case's requests: its dataset's, or random ones. The lengths have a generator of
// their own, so that they are the same for every vocabulary and tokenSeed.
func (c Case) tasks(vocab int, tokenSeed uint64) []Task {
	if c.Dataset != nil {
		return c.Dataset.Tasks[:c.Requests]
	}
	lengths, tokens := rand.New(rand.NewPCG(c.Seed, 1)), rand.New(rand.NewPCG(tokenSeed, 0))
	around := func(mean int) int {
		deviation := c.deviation(mean)
		return mean - deviation + lengths.IntN(2*deviation+1)
	}
	fill := func(ids []int32) {
		for i := range ids {
			ids[i] = tokens.Int32N(int32(vocab))
		}
	}
	prefix := make([]int32, c.PrefixLen)
	fill(prefix)
	tasks := make([]Task, c.Requests)
	for i := range tasks {
		ids := make([]int32, c.PrefixLen+around(c.InputLen))
		fill(ids[copy(ids, prefix):])
		tasks[i] = Task{IDs: ids, OutputLen: around(c.OutputLen)}
	}
	return tasks
}

// unitArrivals returns a Poisson process of one request a second, in seconds.
func (c Case) unitArrivals() []float64 {
	times, random := make([]float64, c.Requests), rand.New(rand.NewPCG(c.Seed, 0))
	for i := 1; i < len(times); i++ {
		times[i] = times[i-1] + random.ExpFloat64()
	}
	return times
}

// arrivals returns when each request is due: at the start, or as a Poisson process at the case's rate.
func (c Case) arrivals() []time.Duration {
	due := make([]time.Duration, c.Requests)
	if c.Rate > 0 {
		for i, seconds := range c.unitArrivals() {
			due[i] = time.Duration(seconds / c.Rate * float64(time.Second))
		}
	}
	return due
}

// writeWorkload writes a case's tasks as a dataset. Each line also has its arrival time at one
// request a second, which another load generator divides by its rate.
func (c Case) writeWorkload(w io.Writer, tasks []Task) error {
	buffer := bufio.NewWriter(w)
	lines := json.NewEncoder(buffer)
	for i, arrival := range c.unitArrivals() {
		err := lines.Encode(struct {
			TaskID       int     `json:"task_id"`
			UnitArrivalS float64 `json:"unit_arrival_s"`
			OutputTokens int     `json:"output_tokens"`
			InputIDs     []int32 `json:"input_ids"`
		}{i, arrival, tasks[i].OutputLen, tasks[i].IDs})
		if err != nil {
			return err
		}
	}
	return buffer.Flush()
}
