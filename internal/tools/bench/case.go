package bench

import "fmt"

// A case's size is limited because all of its requests are built in memory before timing starts.
const maxCaseTokens, maxRequests = 1 << 30, 10_000_000

// Case is a load of requests. InputLen and OutputLen are means, which the Mix may spread.
type Case struct {
	InputLen  int `json:"input_len"`
	OutputLen int `json:"output_len"`
	Requests  int `json:"requests"`
	// Concurrency is how many requests are open at once. 0 sends them all at the start.
	Concurrency int `json:"concurrency"`
	// Rate is the mean number of Poisson arrivals a second. 0 means no rate limit.
	Rate float64 `json:"rate,omitempty"`
	Mix
	// Limits say which requests count towards goodput.
	Limits Limits `json:"-"`
	// Dataset replaces the random prompts and their lengths.
	Dataset *Dataset `json:"dataset,omitempty"`
}

func (c Case) String() string {
	load := fmt.Sprintf("%d/%d", c.InputLen, c.OutputLen)
	if c.RangeRatio > 0 {
		load += fmt.Sprintf(" ±%.3g%%", 100*c.RangeRatio)
	}
	if c.PrefixLen > 0 {
		load += fmt.Sprintf(" after a shared prefix of %d", c.PrefixLen)
	}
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

// Cases zips lists of equal length into cases. A list of one value applies to every case.
func Cases(inputLens, outputLens, requests, concurrencies []int, mix Mix) ([]Case, error) {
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
	return cases, mix.apply(cases)
}
