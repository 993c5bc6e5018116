package bench

import (
	"bytes"
	"encoding/json"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func lengthsOf(tasks []Task) (prompts, outputs []int) {
	for _, task := range tasks {
		prompts, outputs = append(prompts, len(task.IDs)), append(outputs, task.OutputLen)
	}
	return prompts, outputs
}

func TestLengthsAreUniformOverTheirRange(t *testing.T) {
	const requests = 21000
	prompts, outputs := lengthsOf(Case{InputLen: 20, OutputLen: 6, Requests: requests, Mix: Mix{RangeRatio: 0.5, PrefixLen: 7}}.tasks(9, 0))
	for _, c := range []struct {
		lengths     []int
		least, most int
	}{{prompts, 17, 37}, {outputs, 3, 9}} {
		counts := map[int]float64{}
		for _, length := range c.lengths {
			counts[length]++
		}
		for length, count := range counts {
			if ratio := count / requests * float64(c.most-c.least+1); length < c.least || length > c.most || math.Abs(ratio-1) > 0.12 {
				t.Errorf("%v lengths are %d, of those from %d to %d", count, length, c.least, c.most)
			}
		}
	}
}

func TestRandomRequestsShareThePrefixAndKeepTheirBounds(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		mix := Mix{RangeRatio: random.Float64(), PrefixLen: random.IntN(5), Seed: random.Uint64()}
		c := Case{InputLen: 1 + random.IntN(9), OutputLen: 1 + random.IntN(9), Requests: 30, Mix: mix}
		tasks := c.tasks(math.MaxInt32, 0)
		prompt, output := c.longest()
		for i, task := range tasks {
			if n := len(task.IDs); n <= c.PrefixLen || n > prompt || task.OutputLen < 1 || task.OutputLen > output {
				t.Fatalf("%+v has the request %+v", c, task)
			}
			if n, first := c.PrefixLen, tasks[0].IDs; i > 0 && (!slices.Equal(task.IDs[:n], first[:n]) || task.IDs[n] == first[n]) {
				t.Fatalf("%v and %v do not share exactly %d tokens", task.IDs, first, n)
			}
		}
	}
}

func TestTheSeedAloneFixesLengthsAndArrivals(t *testing.T) {
	draw := func(seed uint64, vocab int, tokenSeed uint64) []any {
		c := Case{InputLen: 50, OutputLen: 50, Requests: 20, Rate: 3, Mix: Mix{RangeRatio: 0.9, Seed: seed}}
		prompts, outputs := lengthsOf(c.tasks(vocab, tokenSeed))
		return []any{prompts, outputs, c.arrivals()}
	}
	same, other := draw(5, 99999, 1), draw(6, 256, 0)
	for i, want := range draw(5, 256, 0) {
		if !reflect.DeepEqual(same[i], want) || reflect.DeepEqual(other[i], want) {
			t.Errorf("got %v, then %v with the same seed and %v with another", want, same[i], other[i])
		}
	}
}

func TestBadMixes(t *testing.T) {
	for want, mix := range map[string]Mix{
		"--random-range-ratio is 1,":  {RangeRatio: 1},
		"--random-range-ratio is NaN": {RangeRatio: math.NaN()},
		"--random-prefix-len is -1":   {PrefixLen: -1},
		"up to 1500 tokens pass":      {RangeRatio: 0.5},
		"up to 1100 tokens pass":      {PrefixLen: 100},
	} {
		if _, err := Cases([]int{1000}, []int{1}, []int{1e6}, []int{0}, mix); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAWorkloadIsADatasetWithItsArrivals(t *testing.T) {
	c := Case{InputLen: 9, OutputLen: 9, Requests: 40, Rate: 12.5, Mix: Mix{RangeRatio: 0.7, PrefixLen: 3, Seed: 4}}
	tasks := c.tasks(1000, 0)
	var file bytes.Buffer
	if err := c.writeWorkload(&file, tasks); err != nil {
		t.Fatal(err)
	}
	if d, err := ReadDataset("d", bytes.NewReader(file.Bytes())); err != nil || !reflect.DeepEqual(d.Tasks, tasks) {
		t.Errorf("read back %+v, %v", d, err)
	}
	lines := json.NewDecoder(&file)
	for i, due := range c.arrivals() {
		var line struct {
			Arrival float64 `json:"unit_arrival_s"`
		}
		if err := lines.Decode(&line); err != nil || math.Abs(line.Arrival/c.Rate-due.Seconds()) > 1e-8 {
			t.Errorf("request %d is due at %v, and its line says %v: %v", i, due, line.Arrival, err)
		}
	}
}
