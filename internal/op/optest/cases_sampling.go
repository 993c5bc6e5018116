package optest

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// profiles is the number of different rows of logits in a sampling case, and its hidden size.
const profiles = 16

// exactLogits records a program whose logits are the same in every precision: those after token t
// are column t % profiles of head.
func (tr *trial) exactLogits(table, head matrix) {
	tr.slack = 0
	tr.output(op.Output{In: tr.lookUp(table), Weight: weightOf(tr.tensor(op.BF16, exact(head)), unquantized)})
}

// variedLogits returns a head whose profiles go from flat to peaked. Some are all negative, and
// some full of ties.
func (tr *trial) variedLogits(vocab int) matrix {
	head := tr.normal(vocab, profiles, 0, 1)
	for _, row := range head {
		for profile := range row {
			row[profile] *= 0.25 * float32(1+profile)
			switch profile % 4 {
			case 1:
				row[profile] = float32(math.Floor(float64(row[profile])))
			case 2:
				row[profile] -= 20
			}
		}
	}
	return head
}

type setting struct {
	name string
	op.Sampling
}

// settings returns every control alone, and then together. Penalties are powers of two and their
// sums, so that adjusted logits are exact. favourites are the tokens that the biases lift, so that
// repeats happen and bans matter in any vocabulary.
func settings(vocab int, favourites []int32) []setting {
	a, b, c := favourites[0], favourites[1], favourites[2]
	lift := []op.Bias{{Token: a, Value: 48}, {Token: b, Value: 47}, {Token: c, Value: 46}}
	words := [][]int32{{c}, {a, a}, {b, a, b}, {b, b, b}, slices.Repeat([]int32{b}, 100)}
	var biases []op.Bias
	for i := range min(vocab, op.MaxBiases) {
		biases = append(biases, op.Bias{Token: int32(vocab - 1 - i), Value: float32(i%9-4) * 2})
	}
	return []setting{
		{"greedy", op.Sampling{}},
		{"greedy with filters", op.Sampling{TopK: 5, TopP: 0.5, MinP: 0.1}},
		{"temperature", op.Sampling{Temperature: 0.7}},
		{"high temperature", op.Sampling{Temperature: 100}},
		{"temperature 3e-5", op.Sampling{Temperature: 3e-5}},
		{"temperature 1e-42", op.Sampling{Temperature: 1e-42}},
		{"top-k 1", op.Sampling{Temperature: 1, TopK: 1}},
		{"top-k 7", op.Sampling{Temperature: 2, TopK: 7}},
		{"top-k of half the vocabulary", op.Sampling{Temperature: 4, TopK: int32(vocab / 2)}},
		{"top-k past the vocabulary", op.Sampling{Temperature: 1, TopK: math.MaxInt32}},
		{"top-p 0.8", op.Sampling{Temperature: 1, TopP: 0.8}},
		{"top-p 1", op.Sampling{Temperature: 1, TopP: 1}},
		{"top-p 1e-9", op.Sampling{Temperature: 1, TopP: 1e-9}},
		{"top-k then top-p", op.Sampling{Temperature: 1.5, TopK: 20, TopP: 0.6}},
		{"top-p decay", op.Sampling{Biases: lift, Temperature: 2, TopP: 0.95, Decay: op.TopPDecay{Factor: 0.6, Floor: 0.55, ResetToken: b}}},
		{"min-p", op.Sampling{Temperature: 1.3, MinP: 0.1}},
		{"top-p then min-p", op.Sampling{Temperature: 1, TopP: 0.7, MinP: 0.05}},
		{"biases", op.Sampling{Biases: biases}},
		{"repetition penalty", op.Sampling{Biases: lift[:2], RepetitionPenalty: 8}},
		{"repetition reward", op.Sampling{RepetitionPenalty: 0.125, Temperature: 1}},
		{"presence penalty", op.Sampling{Biases: lift, PresencePenalty: 40}},
		{"frequency penalty", op.Sampling{Biases: lift, FrequencyPenalty: 6}},
		{"minimum tokens", op.Sampling{Biases: lift, MinTokens: 3, EndTokens: favourites}},
		{"bad words", op.Sampling{Biases: lift, BadWords: words}},
		{"no repeated token", op.Sampling{Biases: lift, NoRepeatNGram: 1}},
		{"no repeated pair", op.Sampling{Biases: lift, NoRepeatNGram: 2}},
		{"no repeated triple", op.Sampling{Biases: lift, NoRepeatNGram: 3}},
		{"log-probability", op.Sampling{Biases: lift[:1], Temperature: 9, TopK: 3, Report: op.Report{LogProb: true}}},
		{"top 5", op.Sampling{Biases: lift, Temperature: 0.5, Report: op.Report{Top: 5}}},
		{"longest top", op.Sampling{Report: op.Report{LogProb: true, Top: op.MaxTop}}},
		{"beam", op.Sampling{
			Biases: lift, RepetitionPenalty: 2, FrequencyPenalty: 0.5, NoRepeatNGram: 2, Report: op.Report{LogProb: true, Top: 8, Beam: true},
		}},
		{"everything", op.Sampling{
			Biases: lift, RepetitionPenalty: 2, PresencePenalty: 0.25, FrequencyPenalty: 4, MinTokens: 2, EndTokens: favourites[:1],
			BadWords: words, NoRepeatNGram: 3, Temperature: 8, TopK: 50, TopP: 0.9, MinP: 0.01,
			Report: op.Report{LogProb: true, Logits: true, Top: 3},
		}},
	}
}

func samplingCases() []testCase {
	return []testCase{
		{"sampling/vocabulary_61", everySetting(61, 3, 8)},
		{"sampling/vocabulary_1001", everySetting(1001, 3, 8)},
		{"sampling/vocabulary_100003", everySetting(100_003, 1, 1)},
		{"sampling/frequencies", frequencies},
		{"sampling/long_history", longHistory},
		{"sampling/no_token", noToken},
		{"sampling/one_logit_not_finite", oneLogitNotFinite},
	}
}

// everySetting runs some copies of each setting for some steps, first apart and then all together.
func everySetting(vocab, copies, steps int) func(*trial) {
	return func(tr *trial) {
		tr.exactLogits(oneHot(vocab, profiles), tr.variedLogits(vocab))
		tr.inFlight = op.MaxInFlight
		favourites := []int32{int32(vocab - 1), 3, int32(vocab/2 + 2)}
		var all []*sequence
		for _, s := range settings(vocab, favourites) {
			for i := range copies {
				// Odd copies have been preempted, and resume with some output.
				s.Key = op.NewRandomKey(tr.random.Uint64(), i)
				tokens := slices.Concat(favourites[:1], tr.randomTokens(2), favourites[1:1+i%3])
				seq := tr.startWith(tokens, len(tokens)-i%2*2, s.Sampling)
				seq.runScoring(len(tokens), min(1+i, len(tokens)))
				all = append(all, seq)
			}
			tr.submit("%s", s.name)
			for range steps - 1 {
				for _, seq := range all[len(all)-copies:] {
					seq.run(1)
				}
				tr.submit("%s", s.name)
			}
		}
		tr.decode(steps, all...)
		if copies == 1 {
			return
		}

		// Nothing of a slot's last owner may reach the next.
		release(all...)
		for i, seq := range all {
			all[i] = tr.startWith(tr.randomTokens(1), 1, seq.setup.Sampling)
		}
		tr.decode(3, all...)
	}
}

// longHistory has penalties and bans that depend on the far end of a long sequence.
func longHistory(tr *trial) {
	const vocab, length = 1001, 1500
	tr.exactLogits(oneHot(vocab, profiles), tr.variedLogits(vocab))
	var batch []*sequence
	for _, s := range []op.Sampling{
		{RepetitionPenalty: 4},
		{PresencePenalty: 1, FrequencyPenalty: 2},
		{NoRepeatNGram: 1},
		{NoRepeatNGram: 2},
	} {
		s.Report = op.Report{Top: op.MaxTop, Beam: true}
		seq := tr.startWith(tr.randomTokens(length), length/3, s)
		seq.runScoring(length, 1)
		batch = append(batch, seq)
	}
	tr.submit("long histories")
	tr.decode(4, batch...)
}

// frequencies is a chi-square test against a distribution worked out here, not by package sample.
func frequencies(tr *trial) {
	const (
		vocab, kept, temperature = 40, 21, 2
		slots, steps             = 128, 40
		// The 99.99th percentile of chi-square with kept-1 degrees of freedom.
		limit = 52.4
	)
	head, weights, total := newMatrix(vocab, profiles), make([]float64, vocab), 0.0
	for token, rank := range tr.random.Perm(vocab) {
		logit := -float32(rank) / 4
		head[token] = slices.Repeat([]float32{logit}, profiles)
		if rank < kept {
			weights[token] = math.Exp(float64(logit) / temperature)
			total += weights[token]
		}
	}
	tr.exactLogits(oneHot(vocab, profiles), head)
	batch := make([]*sequence, slots)
	for i := range batch {
		batch[i] = tr.startWith([]int32{0}, 1, op.Sampling{Temperature: temperature, TopK: kept, Key: op.NewRandomKey(7, i)})
	}
	tr.decode(steps, batch...)

	tr.verify = func(scores []op.Score) error {
		counts, chiSquare := make([]float64, vocab), 0.0
		for i, score := range scores {
			if !within(score.Token, vocab) || weights[score.Token] == 0 {
				return fmt.Errorf("draw %d is token %d, which is not among the top %d", i, score.Token, kept)
			}
			counts[score.Token]++
		}
		for token, weight := range weights {
			if expected := slots * steps * weight / total; weight > 0 {
				chiSquare += (counts[token] - expected) * (counts[token] - expected) / expected
			}
		}
		if chiSquare > limit {
			return fmt.Errorf("chi-square is %.1f, over %v, with counts %v", chiSquare, limit, counts)
		}
		return nil
	}
}

var failingSettings = []op.Sampling{
	{},
	{Temperature: 1},
	{Temperature: 1, TopK: 5, TopP: 0.9, RepetitionPenalty: 2, Report: op.Report{LogProb: true, Top: 4}},
}

// noToken fails some rows of a batch. They go on from token 0, and the others are unharmed.
func noToken(tr *trial) {
	const vocab, poisoned = 61, 9
	table := oneHot(vocab, profiles).clone()
	poison(table[poisoned])
	tr.exactLogits(table, tr.variedLogits(vocab))
	tr.inFlight = op.MaxInFlight
	everyToken := make([]int32, vocab)
	for i := range everyToken {
		everyToken[i] = int32(i)
	}
	var batch []*sequence
	for _, s := range failingSettings {
		batch = append(batch, tr.startWith([]int32{poisoned}, 1, s), tr.startWith([]int32{poisoned + 1}, 1, s))
		s.MinTokens, s.EndTokens = 1, everyToken
		batch = append(batch, tr.startWith([]int32{1}, 1, s))
		s.EndTokens, s.Report.Beam = everyToken[2:], s.Report.Top > 0
		batch = append(batch, tr.startWith([]int32{1}, 1, s))
	}
	tr.decode(3, batch...)
}

// oneLogitNotFinite has an infinite weight, which makes one logit +Inf after token 0 and NaN after
// token 1.
func oneLogitNotFinite(tr *trial) {
	const vocab = 1001
	head := tr.variedLogits(vocab)
	head[777][0] = float32(math.Inf(1))
	tr.exactLogits(oneHot(vocab, profiles), head)
	var batch []*sequence
	for _, s := range failingSettings {
		batch = append(batch, tr.startWith([]int32{0}, 1, s), tr.startWith([]int32{1}, 1, s))
	}
	tr.decode(1, batch...)
}
