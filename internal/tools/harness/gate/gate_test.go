package gate

import (
	"errors"
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/perf"
)

var (
	duration = &perf.Measure{Name: "inference_time", Unit: "ms"}
	speed    = &perf.Measure{Name: "token_throughput", HigherIsBetter: true}
	memory   = &perf.Measure{Name: "inference_peak_cpu_memory", Slack: 50}
	run, _   = perf.Parse("m-bench-float16-input_output_len:1,1")
)

func newGate() *Gate { return &Gate{Threshold: 0.02, Confidence: 0.99, Rounds: 100} }

// bench simulates a machine that drifts, whose runs vary by noise, and on which one run in 20 is an outlier.
type bench struct {
	random       *rand.Rand
	noise, drift float64
	runs         int
}

func (b *bench) build(slowdown float64) Source {
	return func() ([]perf.Value, error) {
		b.runs++
		ms := 100 * (1 + slowdown) * (1 + b.noise*b.random.NormFloat64()) * (1 + b.drift*float64(b.runs))
		if b.random.IntN(20) == 0 {
			ms *= 1.5
		}
		return []perf.Value{{Measure: duration, Amount: ms}, {Measure: speed, Amount: 1e4 / ms}}, nil
	}
}

func verdictOf(t *testing.T, g *Gate, candidate, reference Source) Verdict {
	t.Helper()
	rows, err := g.Repeat(run, candidate, reference)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range rows {
		if r.Verdict == Regressed {
			return Regressed
		}
	}
	return Lead(rows).Verdict
}

func TestErrorRates(t *testing.T) {
	const trials = 200
	against := func(b *bench, slowdown float64) Verdict {
		b.noise, b.drift = 0.015, 0.002
		return verdictOf(t, newGate(), b.build(slowdown), b.build(0))
	}
	stored := func(b *bench, slowdown float64) Verdict {
		g := newGate()
		b.noise, g.Update = 0.004, true
		rows, _ := g.Repeat(run, b.build(0), nil)
		g.Update, g.Baseline = false, &Baseline{columns: baselineColumns, stored: map[string][]storedRow{}}
		for _, r := range rows {
			g.Baseline.stored[r.Name()] = []storedRow{{amount: r.Amount(), threshold: r.Threshold}}
		}
		return verdictOf(t, g, b.build(slowdown), nil)
	}
	for _, c := range []struct {
		name        string
		compare     func(*bench, float64) Verdict
		slowdown    float64
		verdict     Verdict
		least, most float64
	}{
		{"against itself", against, 0, Passed, 0.99, 1},
		{"against a slower build", against, 0.05, Regressed, 0.99, 1},
		{"against a faster build", against, -0.2, Passed, 1, 1},
		{"against a build at the threshold", against, 0.02, Regressed, 0, 0.01},
		{"its own baseline", stored, 0, Passed, 0.99, 1},
		{"a slower build's baseline", stored, 0.05, Regressed, 0.95, 1},
	} {
		count := 0.0
		for seed := range uint64(trials) {
			if c.compare(&bench{random: rand.New(rand.NewPCG(seed, 8))}, c.slowdown) == c.verdict {
				count++
			}
		}
		if count/trials < c.least || count/trials > c.most {
			t.Errorf("%s: %v of %d %s", c.name, count, trials, c.verdict)
		}
	}
}

func TestNoiseLeavesItUndecided(t *testing.T) {
	g, b := newGate(), &bench{random: rand.New(rand.NewPCG(1, 2)), noise: 0.2}
	if g.Rounds = 10; verdictOf(t, g, b.build(0), b.build(0)) != Undecided || b.runs != 20 {
		t.Errorf("it was decided, or took %d runs", b.runs)
	}
}

func TestBuildsGoFirstInTurn(t *testing.T) {
	order := ""
	source := func(name string) Source {
		return func() ([]perf.Value, error) {
			order += name
			return []perf.Value{{Measure: duration, Amount: 1}}, nil
		}
	}
	if verdictOf(t, newGate(), source("c"), source("r")) != Passed || order != "rccrrccr" {
		t.Errorf("the order is %s", order)
	}
}

func TestEachMeasureHasItsDirectionAndSlack(t *testing.T) {
	for _, c := range []struct {
		measure *perf.Measure
		amount  float64
		want    Verdict
	}{{speed, 200, Passed}, {speed, 97, Regressed}, {memory, 150, Passed}, {memory, 160, Regressed}, {perf.BuildTime, 999, Passed}} {
		source := func(amount float64) Source {
			return func() ([]perf.Value, error) {
				return []perf.Value{{Measure: duration, Amount: 1}, {Measure: c.measure, Amount: amount}}, nil
			}
		}
		if got := verdictOf(t, newGate(), source(c.amount), source(100)); got != c.want {
			t.Errorf("%s of %v against 100 %s", c.measure.Name, c.amount, got)
		}
	}
}

func TestThresholdsFollowTheSpread(t *testing.T) {
	for noise, bounds := range map[float64][2]float64{0.001: {0.02, 0.02}, 0.03: {0.06, 0.25}} {
		g, b, path := newGate(), &bench{random: rand.New(rand.NewPCG(3, 4)), noise: noise}, filepath.Join(t.TempDir(), "base.csv")
		g.Update = true
		rows, err := g.Repeat(run, b.build(0), nil)
		baseline, _ := ParseBaseline(input.File{Name: path}, Machine{})
		if err := errors.Join(err, baseline.Store(rows)); err != nil {
			t.Fatal(err)
		}
		got := lookUp(t, readBaseline(t, path, Machine{}), run, speed)
		if got.Threshold < bounds[0] || got.Threshold > bounds[1] || math.Abs(got.Base-100) > 3 {
			t.Errorf("a noise of %v gave %+v", noise, got)
		}
	}
}

func TestStudentT(t *testing.T) {
	for _, c := range [][3]float64{{0.05, 1, 12.706}, {0.01, 3, 5.841}, {0.001, 10, 4.587}, {0.05, 120, 1.980}} { // from printed tables
		if got := studentT(c[0], c[1]); math.Abs(got-c[2]) > 1e-3 {
			t.Errorf("%v gave %v", c, got)
		}
	}
}
