package sample_test

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
)

var (
	inf = float32(math.Inf(1))
	nan = float32(math.NaN())
)

func score(logits []float32, history []int32, promptLen int32, s op.Sampling, next int32) (out op.Score) {
	new(sample.Sampler).Score(logits, history, promptLen, &s, nil, next, &out)
	return out
}

func TestGreedyChoice(t *testing.T) {
	logits := []float32{3, 4, -1, 2.5, 4}
	for _, c := range []struct {
		name           string
		logits         []float32
		prompt, output []int32
		sampling       op.Sampling
		want           int32
	}{
		{"the lowest token among equals", logits, nil, nil, op.Sampling{}, 1},
		{"bias", logits, nil, nil, op.Sampling{Biases: []op.Bias{{Token: 2, Value: 5.5}}}, 2},
		{"repetition divides", logits, []int32{1}, []int32{4}, op.Sampling{RepetitionPenalty: 1.5}, 0},
		{"repetition applies once", logits, []int32{1, 1}, []int32{4, 1}, op.Sampling{RepetitionPenalty: 1.25}, 1},
		{"repetition multiplies negatives", []float32{-1, -1.5}, []int32{0}, nil, op.Sampling{RepetitionPenalty: 2}, 1},
		{"bias before repetition", logits, []int32{2}, nil, op.Sampling{Biases: []op.Bias{{Token: 2, Value: 8}}, RepetitionPenalty: 2}, 1},
		{"a reward past float32", logits, []int32{3}, nil, op.Sampling{RepetitionPenalty: 1e-42}, 3},
		{"presence spares the prompt", logits, []int32{4}, []int32{1}, op.Sampling{PresencePenalty: 2}, 4},
		{"presence applies once", logits, nil, []int32{1, 1, 4}, op.Sampling{PresencePenalty: 0.75}, 1},
		{"frequency counts", logits, nil, []int32{1, 1, 4}, op.Sampling{FrequencyPenalty: 0.75}, 4},
		{"too short to end", logits, []int32{0, 0}, []int32{0}, op.Sampling{MinTokens: 2, EndTokens: []int32{1, 4}}, 0},
		{"long enough to end", logits, nil, []int32{0, 0}, op.Sampling{MinTokens: 2, EndTokens: []int32{1, 4}}, 1},
		{"a bad word begun in the prompt", logits, []int32{2}, []int32{3}, op.Sampling{BadWords: [][]int32{{2, 3, 1}, {2, 4}}}, 4},
		{"a bad word longer than the sequence", logits, []int32{2}, nil, op.Sampling{BadWords: [][]int32{{2, 2, 1}}}, 1},
		{"no repeated token", logits, []int32{1}, []int32{4}, op.Sampling{NoRepeatNGram: 1}, 0},
		{"no repeated pair", logits, []int32{3, 1, 2, 4}, []int32{3}, op.Sampling{NoRepeatNGram: 2}, 4},
		{"a pair that overlaps itself", logits, []int32{1, 1}, nil, op.Sampling{NoRepeatNGram: 2}, 4},
		{"all banned", []float32{1, 2}, []int32{0, 1}, nil, op.Sampling{NoRepeatNGram: 1, Temperature: 1}, op.NoToken},
		{"NaN", []float32{5, nan, 1}, nil, nil, op.Sampling{}, op.NoToken},
		{"NaN under a ban", []float32{5, nan}, nil, nil, op.Sampling{BadWords: [][]int32{{1}}}, op.NoToken},
		{"+Inf", []float32{5, inf}, nil, nil, op.Sampling{Temperature: 1}, op.NoToken},
		{"-Inf", []float32{-inf, -9}, nil, nil, op.Sampling{Temperature: 1}, 1},
	} {
		before := slices.Clone(c.logits)
		if got := score(c.logits, slices.Concat(c.prompt, c.output), int32(len(c.prompt)), c.sampling, op.NoToken); got.Token != c.want {
			t.Errorf("%s: token %d, want %d", c.name, got.Token, c.want)
		}
		if slices.CompareFunc(c.logits, before, cmp.Compare) != 0 {
			t.Errorf("%s: the logits became %v", c.name, c.logits)
		}
	}
}

func normalLogits(vocab int) []float32 {
	random := rand.New(rand.NewPCG(1, 2))
	logits := make([]float32, vocab)
	for i := range logits {
		logits[i] = 2.5 * float32(random.NormFloat64())
	}
	return logits
}

func TestExtremeSettingsAreGreedy(t *testing.T) {
	logits := normalLogits(5000)
	want := int32(slices.Index(logits, slices.Max(logits)))
	for _, s := range []op.Sampling{
		{Temperature: 3e-5},
		{Temperature: 1e-9},
		{Temperature: 1e-42, TopP: 0.5},
		{Temperature: 1, TopP: 1e-9},
		{Temperature: 1, TopP: 1e-45},
		{Temperature: 1, TopP: 0.9, Decay: op.TopPDecay{Factor: 1e-30, ResetToken: -1}},
		{Temperature: math.MaxFloat32, TopK: 1},
		{Temperature: 1, MinP: 1},
	} {
		for sequence := range 20 {
			s.Key = op.NewRandomKey(3, sequence)
			if got := score(logits, make([]int32, 20), 1, s, op.NoToken).Token; got != want {
				t.Errorf("token %d, want %d, with %+v", got, want, s)
			}
		}
	}
}

func TestTopPDecay(t *testing.T) {
	logits := []float32{0, -0.01, -0.02, -0.03, -0.04, -0.05, -0.06, -0.07, -0.08, -0.09} // about a tenth each
	s := op.Sampling{Temperature: 1, TopP: 0.88, Decay: op.TopPDecay{Factor: 0.5, Floor: 0.15, ResetToken: 7}}
	for _, c := range []struct {
		output []int32
		kept   int
	}{{nil, 9}, {[]int32{1}, 5}, {[]int32{1, 1}, 3}, {[]int32{1, 1, 1, 1, 1}, 2}, {[]int32{1, 1, 7}, 9}, {[]int32{7, 1, 7, 1}, 5}} {
		chances := new(sample.Sampler).Distribution(logits, append([]int32{7, 1}, c.output...), 2, &s, nil)
		if kept := slices.Index(chances, 0); kept != c.kept {
			t.Errorf("after the output %v, top-p keeps %d tokens, want %d", c.output, kept, c.kept)
		}
	}
}

// sortedDistribution applies the temperature and the filters the slow way.
func sortedDistribution(logits []float32, s op.Sampling) []float64 {
	falling := slices.SortedFunc(slices.Values(logits), func(a, b float32) int { return cmp.Compare(b, a) })
	lowest := falling[len(falling)-1]
	weigh := func(logit float32) float64 {
		if logit < lowest {
			return 0
		}
		return math.Exp((float64(logit) - float64(falling[0])) / float64(s.Temperature))
	}
	total := func() (sum float64) {
		for _, logit := range logits {
			sum += weigh(logit)
		}
		return sum
	}
	if s.TopK > 0 {
		lowest = falling[min(int(s.TopK), len(falling))-1]
	}
	for i, need := 0, float64(s.TopP)*total(); need > 0 && i < len(falling); i++ {
		if need -= weigh(falling[i]); need <= 0 {
			lowest = falling[i]
		}
	}
	for _, logit := range falling {
		if weigh(logit) < float64(s.MinP) {
			lowest = max(lowest, math.Nextafter32(logit, inf))
		}
	}
	chances, sum := make([]float64, len(logits)), total()
	for token, logit := range logits {
		chances[token] = weigh(logit) / sum
	}
	return chances
}

// someLogits has ties, neighbouring floats, both zeros and banned tokens.
var someLogits = rapid.SliceOfN(rapid.OneOf(
	rapid.Float32Range(-8, 8),
	rapid.SampledFrom([]float32{-inf, -2, float32(math.Copysign(0, -1)), 0, 1, 1 + 0x1p-23, 1 + 0x1p-12}),
), 1, 200).Filter(func(logits []float32) bool { return slices.Max(logits) > -inf })

func TestDrawAgreesWithSorting(t *testing.T) {
	var sampler sample.Sampler // shared, so that stale scratch would show
	rapid.Check(t, func(t *rapid.T) {
		logits := someLogits.Draw(t, "logits")
		s := op.Sampling{
			Temperature: rapid.Float32Range(0.05, 20).Draw(t, "temperature"),
			TopK:        rapid.Int32Range(0, 220).Draw(t, "top-k"),
			// No sum of equal weights lies on these boundaries.
			TopP: rapid.SampledFrom([]float32{0, 0.0123, 0.4567, 0.9123, 1}).Draw(t, "top-p"),
			MinP: rapid.SampledFrom([]float32{0, 0.0123, 0.4567}).Draw(t, "min-p"),
			Key:  op.RandomKey(rapid.Uint64().Draw(t, "key")),
		}
		history := make([]int32, 3)
		want, got := sortedDistribution(logits, s), sampler.Distribution(logits, history, 1, &s, nil)
		wantToken, left := int32(op.NoToken), float64(s.Key.Uniform(3))
		for token := range want {
			if !(math.Abs(got[token]-want[token]) < 1e-9) {
				t.Fatalf("token %d has the chance %g, want %g", token, got[token], want[token])
			}
			if left -= want[token]; left < 0 && wantToken == op.NoToken {
				wantToken = int32(token)
			}
		}
		var out op.Score
		if sampler.Score(logits, history, 1, &s, nil, op.NoToken, &out); out.Token != wantToken {
			t.Fatalf("token %d, want %d", out.Token, wantToken)
		}
	})
}

func TestTopAgreesWithSorting(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		logits, n := someLogits.Draw(t, "logits"), rapid.IntRange(1, op.MaxTop).Draw(t, "top")
		var want, got []int32
		for token, logit := range logits {
			if logit > -inf {
				want = append(want, int32(token))
			}
		}
		slices.SortStableFunc(want, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
		for _, candidate := range score(logits, nil, 0, op.Sampling{Report: op.Report{Top: int32(n)}}, op.NoToken).Top {
			got = append(got, candidate.Token)
		}
		if want = want[:min(n, len(want))]; !slices.Equal(got, want) {
			t.Fatalf("top %v, want %v", got, want)
		}
	})
}

func TestReport(t *testing.T) {
	log := func(p float64) float32 { return float32(math.Log(p)) }
	logits := []float32{7 + log(0.1), 7 + log(0.5), 7 + log(0.25), 7 + log(0.15)}
	own := []op.Candidate{{Token: 1, LogProb: log(0.5)}, {Token: 2, LogProb: log(0.25)}, {Token: 3, LogProb: log(0.15)}}
	// The penalty multiplies token 2's log-probability, where it would divide its logit.
	beams := []op.Candidate{{Token: 3, LogProb: log(0.15)}, {Token: 0, LogProb: log(0.1)}, {Token: 2, LogProb: 2 * log(0.25)}}
	for _, c := range []struct {
		name string
		beam bool
		next int32
		want op.Score
	}{
		{"sampled", false, op.NoToken, op.Score{Token: 3, LogProb: log(0.15), Top: own}},
		{"known", false, 1, op.Score{Token: 1, LogProb: log(0.5), Top: own}},
		{"sampled for a beam", true, op.NoToken, op.Score{Token: 3, LogProb: log(0.15), Top: beams}},
		{"known in a beam's prompt", true, 0, op.Score{Token: 0, LogProb: log(0.1), Top: own}},
	} {
		got := score(logits, []int32{2}, 1, op.Sampling{
			RepetitionPenalty: 2, BadWords: [][]int32{{1}}, Temperature: 0.02, TopK: 1,
			Report: op.Report{LogProb: true, Logits: true, Top: 3, Beam: c.beam},
		}, c.next)
		same := func(a, b op.Candidate) bool {
			return a.Token == b.Token && math.Abs(float64(a.LogProb-b.LogProb)) < 1e-5
		}
		chosen := func(s op.Score) op.Candidate { return op.Candidate{Token: s.Token, LogProb: s.LogProb} }
		if !same(chosen(got), chosen(c.want)) || !slices.EqualFunc(got.Top, c.want.Top, same) {
			t.Errorf("%s: got %+v, want %+v", c.name, got, c.want)
		}
		if !slices.Equal(got.Logits, logits) || &got.Logits[0] == &logits[0] {
			t.Errorf("%s: logits %v, want a copy of %v", c.name, got.Logits, logits)
		}
	}
}

var typicalSettings = []struct {
	name string
	op.Sampling
}{
	{"greedy", op.Sampling{}},
	{"temperature", op.Sampling{Temperature: 0.8}},
	{"top_k", op.Sampling{Temperature: 0.8, TopK: 40}},
	{"top_p", op.Sampling{Temperature: 0.8, TopP: 0.9}},
	{"top_p_with_penalties", op.Sampling{RepetitionPenalty: 1.1, FrequencyPenalty: 0.1, NoRepeatNGram: 3, Temperature: 0.8, TopP: 0.9}},
	{"top_20_reported", op.Sampling{Report: op.Report{LogProb: true, Top: 20}}},
	{"beam", op.Sampling{RepetitionPenalty: 1.1, Report: op.Report{Top: 8, Beam: true}}},
}

// scorer returns one call of Score, ready to repeat.
func scorer(vocab int, s op.Sampling) func() {
	logits, history := normalLogits(vocab), make([]int32, 1000)
	for i := range history {
		history[i] = int32(i * i % vocab)
	}
	var sampler sample.Sampler
	var out op.Score
	return func() { sampler.Score(logits, history, 500, &s, nil, op.NoToken, &out) }
}

func TestWarmSamplerAllocatesNothing(t *testing.T) {
	for _, s := range typicalSettings {
		if allocations := testing.AllocsPerRun(5, scorer(5000, s.Sampling)); allocations != 0 {
			t.Errorf("%s: %v allocations", s.name, allocations)
		}
	}
}

func BenchmarkScore(b *testing.B) {
	for _, s := range typicalSettings {
		b.Run(s.name, func(b *testing.B) {
			score := scorer(128_256, s.Sampling)
			for b.Loop() {
				score()
			}
		})
	}
}

func TestAMaskEqualsABanOnEveryOtherToken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		logits := normalLogits(rapid.IntRange(1, 100).Draw(t, "vocabulary"))
		word := rapid.OneOf(rapid.Uint32(), rapid.SampledFrom([]uint32{0, math.MaxUint32}))
		mask := op.Mask(rapid.SliceOfN(word, 1, 5).Draw(t, "mask"))
		s := op.Sampling{Temperature: rapid.SampledFrom([]float32{0, 1}).Draw(t, "temperature"), TopK: 5, Report: op.Report{LogProb: true}}
		banning := s
		for token := range int32(len(logits)) {
			if !mask.Allows(token) {
				banning.BadWords = append(banning.BadWords, []int32{token})
			}
		}
		var got op.Score
		new(sample.Sampler).Score(logits, []int32{0}, 1, &s, mask, op.NoToken, &got)
		if want := score(logits, []int32{0}, 1, banning, op.NoToken); got.Token != want.Token || got.LogProb != want.LogProb {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	})
}
