package bench

import (
	"fmt"
	"math/rand/v2"
)

// These bound a case, whose requests are all made before its clock starts.
const maxCaseTokens, maxRequests = 1 << 30, 10_000_000

// Case is a load of requests with exact lengths.
type Case struct {
	InputLen  int `json:"input_len"`
	OutputLen int `json:"output_len"`
	Requests  int `json:"requests"`
	// Concurrency is how many requests are open at once. 0 sends them all at the start.
	Concurrency int `json:"concurrency"`
	// Rate makes requests arrive at random, this many a second on average. 0 holds none back.
	Rate float64 `json:"rate,omitempty"`
	// Dataset replaces the random prompts and their lengths.
	Dataset *Dataset `json:"dataset,omitempty"`
}

func (c Case) String() string {
	load := fmt.Sprintf("%d/%d", c.InputLen, c.OutputLen)
	if c.Dataset != nil {
		load = c.Dataset.Name
	}
	load += fmt.Sprintf(", %d requests, %d at once", c.Requests, c.open())
	if c.Rate > 0 {
		load += fmt.Sprintf(" at most, %g a second", c.Rate)
	}
	return load
}

func (c Case) open() int {
	if c.Concurrency == 0 {
		return c.Requests
	}
	return min(c.Concurrency, c.Requests)
}

// Cases joins lists of equal length into cases. A list of one value serves them all.
func Cases(inputLens, outputLens, requests, concurrencies []int) ([]Case, error) {
	cases := make([]Case, max(len(inputLens), len(outputLens), len(requests), len(concurrencies)))
	for _, list := range []struct {
		flag        string
		values      []int
		least, most int
		field       func(*Case) *int
	}{
		{"--input-len", inputLens, 1, maxCaseTokens, func(c *Case) *int { return &c.InputLen }},
		{"--output-len", outputLens, 1, maxCaseTokens, func(c *Case) *int { return &c.OutputLen }},
		{"--requests", requests, 1, maxRequests, func(c *Case) *int { return &c.Requests }},
		{"--concurrency", concurrencies, 0, maxRequests, func(c *Case) *int { return &c.Concurrency }},
	} {
		if n := len(list.values); n != 1 && n != len(cases) {
			return nil, fmt.Errorf("%s has %d values, and needs 1 or %d", list.flag, n, len(cases))
		}
		for i := range cases {
			value := list.values[i%len(list.values)]
			if value < list.least || value > list.most {
				return nil, fmt.Errorf("%s is %d, and must be from %d to %d", list.flag, value, list.least, list.most)
			}
			*list.field(&cases[i]) = value
		}
	}
	for _, c := range cases {
		if c.Requests*c.InputLen > maxCaseTokens {
			return nil, fmt.Errorf("%d requests of %d tokens pass the limit of %d in a case", c.Requests, c.InputLen, maxCaseTokens)
		}
	}
	return cases, nil
}

// Task is one request of a case.
type Task struct {
	// The prompt is IDs, or Text if there are none.
	IDs       []int32
	Text      string
	OutputLen int
}

// tasks returns a case's requests: its dataset's, or random prompts that the seed fixes.
func (c Case) tasks(vocab int, seed uint64) []Task {
	if c.Dataset != nil {
		return c.Dataset.Tasks[:c.Requests]
	}
	random := rand.New(rand.NewPCG(seed, 0))
	tasks := make([]Task, c.Requests)
	for i := range tasks {
		tasks[i] = Task{IDs: make([]int32, c.InputLen), OutputLen: c.OutputLen}
		for j := range tasks[i].IDs {
			tasks[i].IDs[j] = random.Int32N(int32(vocab))
		}
	}
	return tasks
}
