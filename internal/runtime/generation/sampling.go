package generation

import (
	"cmp"
	"maps"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// Sampling says how tokens are chosen, and package op defines the arithmetic. The engine fills a nil field
// from the checkpoint's generation_config.json, and one that stays nil is off. The zero value is greedy.
type Sampling struct {
	// Temperature 0 is greedy, whatever the filters say. If the checkpoint is greedy by default, a nil
	// Temperature still samples when TopK, TopP or MinP is set.
	Temperature *float64 `json:"temperature" help:"0 is greedy"`
	TopK        *int     `json:"top_k" help:"keep this many of the likeliest tokens"`
	TopP        *float64 `json:"top_p" help:"keep the likeliest tokens that hold this fraction of the probability; 0 is greedy"`
	MinP        *float64 `json:"min_p" help:"keep the tokens with this fraction of the likeliest one's probability"`
	TopPDecay   float64  `json:"top_p_decay" help:"multiply top-p by this after each token"`
	TopPMin     float64  `json:"top_p_min" help:"where the decay of top-p ends"`
	TopPResetID *int32   `json:"top_p_reset_id" help:"token {id} that restores top-p"`
	// Seed and a sequence's index fix its random numbers.
	Seed *uint64 `json:"seed" help:"seed of every request (default: each draws its own)"`

	RepetitionPenalty *float64          `json:"repetition_penalty" help:"divide the logits of tokens in the prompt or the output"`
	PresencePenalty   float64           `json:"presence_penalty" help:"subtract from the logits of tokens in the output"`
	FrequencyPenalty  float64           `json:"frequency_penalty" help:"subtract from a token's logit for each time it is in the output"`
	NoRepeatNGramSize *int              `json:"no_repeat_ngram_size" help:"never repeat a run of this many tokens"`
	LogitBias         map[int32]float64 `json:"logit_bias" help:"add to logits, as in '{\"9\": -1.5}'"`
	// The engine adds BadWords to BadWordIDs, as the tokenizer spells them with and without a space before.
	BadWords   []string  `json:"bad_words" help:"never write this {text} (may be repeated)"`
	BadWordIDs [][]int32 `json:"bad_word_ids" help:"never write these runs of tokens, as in '[[5, 6], [7]]'"`
}

const (
	// These bounds keep the back ends' float32 arithmetic finite.
	maxFactor = 1e6 // of a temperature or a penalty
	maxBias   = 1e9

	// Below minTemperature sampling is greedy in all but ties, and dividing by it can overflow.
	minTemperature = 1e-4
	// minTopP keeps a tiny top_p from rounding to the float32 0 that means off.
	minTopP = 1e-9
)

func (s *Sampling) check(vocab int) error {
	if len(s.LogitBias) > op.MaxBiases {
		return invalid.Field("logit_bias", "has %d tokens, and the most is %d", len(s.LogitBias), op.MaxBiases)
	}
	for _, token := range slices.Sorted(maps.Keys(s.LogitBias)) {
		if err := cmp.Or(checkToken("logit_bias", token, vocab), within("logit_bias", s.LogitBias[token], -maxBias, maxBias)); err != nil {
			return err
		}
	}
	return cmp.Or(
		checkToken("top_p_reset_id", valueOr(s.TopPResetID, 0), vocab),
		within("temperature", valueOr(s.Temperature, 0), 0, maxFactor),
		notNegative("top_k", valueOr(s.TopK, 0)),
		within("top_p", valueOr(s.TopP, 1), 0, 1),
		within("min_p", valueOr(s.MinP, 0), 0, 1),
		within("top_p_decay", s.TopPDecay, 0, 1),
		within("top_p_min", s.TopPMin, 0, 1),
		notZero("repetition_penalty", s.RepetitionPenalty),
		within("repetition_penalty", valueOr(s.RepetitionPenalty, 1), 1/maxFactor, maxFactor),
		within("presence_penalty", s.PresencePenalty, -maxFactor, maxFactor),
		within("frequency_penalty", s.FrequencyPenalty, -maxFactor, maxFactor),
		checkWords("bad_words", s.BadWordIDs, vocab, op.MaxBadWordTokens),
		notNegative("no_repeat_ngram_size", s.NGram()),
	)
}

// NGram is NoRepeatNGramSize, where 0 is off.
func (s *Sampling) NGram() int { return valueOr(s.NoRepeatNGramSize, 0) }

// Adjustments converts the checked settings that change logits, for a sequence of at most length tokens.
// Those without effect stay zero, so that the back end can skip their work. The result shares no memory with
// s.
func (s *Sampling) Adjustments(length int) op.Sampling {
	device := op.Sampling{
		PresencePenalty:  float32(s.PresencePenalty),
		FrequencyPenalty: float32(s.FrequencyPenalty),
		BadWords:         CloneWords(s.BadWordIDs),
	}
	for _, token := range slices.Sorted(maps.Keys(s.LogitBias)) {
		if value := float32(s.LogitBias[token]); value != 0 {
			device.Biases = append(device.Biases, op.Bias{Token: token, Value: value})
		}
	}
	if penalty := float32(valueOr(s.RepetitionPenalty, 1)); penalty != 1 {
		device.RepetitionPenalty = penalty
	}
	if s.NGram() < length {
		device.NoRepeatNGram = int32(s.NGram())
	}
	return device
}

// SetDraw sets the temperature, the filters that have an effect, and the random stream of the request's
// sequence with the given index. Greedy sampling gets none of them.
func (s *Sampling) SetDraw(device *op.Sampling, vocab, index int) {
	temperature, topK := valueOr(s.Temperature, 0), valueOr(s.TopK, 0)
	if temperature < minTemperature || topK == 1 || valueOr(s.TopP, 1) == 0 {
		return
	}
	device.Temperature, device.MinP = float32(temperature), float32(valueOr(s.MinP, 0))
	device.Key = op.NewRandomKey(valueOr(s.Seed, 0), index)
	if topK < vocab {
		device.TopK = int32(topK)
	}
	topP := float32(max(valueOr(s.TopP, 1), minTopP))
	decay := op.TopPDecay{
		Factor: float32(max(cmp.Or(s.TopPDecay, 1), minTopP)), Floor: float32(max(s.TopPMin, minTopP)),
		ResetToken: valueOr(s.TopPResetID, op.NoToken),
	}
	if decay.Factor < 1 && decay.Floor < topP {
		device.TopP, device.Decay = topP, decay
	} else if topP < 1 {
		device.TopP = topP
	}
}

// ForDraftModel returns the settings with which a draft model continues the request's sequences, in lists of
// their own. Top-p does not decay there, because to the draft model the output so far is prompt.
func (s *Sampling) ForDraftModel() Sampling {
	draft := *s
	draft.LogitBias, draft.BadWordIDs = maps.Clone(s.LogitBias), CloneWords(s.BadWordIDs)
	draft.TopPDecay, draft.TopPResetID = 0, nil
	return draft
}

// CloneWords copies runs of tokens.
func CloneWords(words [][]int32) [][]int32 {
	var clone [][]int32
	for _, word := range words {
		clone = append(clone, slices.Clone(word))
	}
	return clone
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
