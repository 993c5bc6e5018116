package generation

import (
	"cmp"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// Limits on Settings, besides those of package op.
const (
	MaxBeamWidth       = op.MaxTop / 2
	MaxStopWordTokens  = 1024 // in all words together
	MaxRetentionRanges = 64
	// MaxWords and MaxWordBytes limit the stop strings, and the bad words.
	MaxWords     = op.MaxBadWordTokens / 4
	MaxWordBytes = 1024
	// MaxSaltBytes holds any key or hash. A salt is hashed for every sequence.
	MaxSaltBytes = 4096
	// MaxNoRepeatNGram bounds a search that costs every step the n-gram's length times the sequence's.
	MaxNoRepeatNGram = 256

	maxLengthPenalty = 10 // keeps a beam's score finite
)

// Bounds are the sizes of an engine that the ranges of settings depend on.
type Bounds struct{ Vocab, Slots, MaxSeqLen int }

// CheckText refuses the settings that are text and past their limits. It comes before they are tokenized.
func (s *Settings) CheckText() error {
	if len(s.CacheSalt) > MaxSaltBytes {
		return invalid.Field("cache_salt", "has %d bytes, and the most is %d", len(s.CacheSalt), MaxSaltBytes)
	}
	if len(s.Stop) > 0 && s.Width > 1 {
		return invalid.Field("stop", "cannot end a beam, which has no text until the search is over; use stop_word_ids")
	}
	return cmp.Or(checkStrings("stop", s.Stop), checkStrings("bad_words", s.BadWords))
}

// Check refuses the numbers and token ids that are out of range, or that contradict each other.
func (s *Settings) Check(b Bounds) error {
	if err := cmp.Or(
		notNegative("max_tokens", s.OutputLimit()),
		notNegative("min_tokens", s.MinTokens),
		within("n", s.N, 0, b.Slots),
		within("top_logprobs", s.TopLogProbs, 0, op.MaxTop),
		CheckTokens("stop_token_ids", s.StopTokenIDs, b.Vocab, op.MaxEndTokens),
		checkWords("stop_word_ids", s.StopWordIDs, b.Vocab, MaxStopWordTokens),
		CheckTokens("draft_ids", s.DraftIDs, b.Vocab, b.MaxSeqLen),
		s.Sampling.check(b.Vocab),
		s.checkBeam(b.Slots),
		s.Scheduling.check(),
	); err != nil {
		return err
	}
	if s.MinTokens > s.OutputLimit() {
		return invalid.Field("min_tokens", "is %d, which is more than max_tokens, %d", s.MinTokens, s.OutputLimit())
	}
	// A size past the context is how TensorRT-LLM says off.
	if n := s.NGram(); n > MaxNoRepeatNGram && n <= b.MaxSeqLen {
		return invalid.Field("no_repeat_ngram_size", "is %d, and the most is %d", n, MaxNoRepeatNGram)
	}
	return nil
}

func (s *Settings) checkBeam(slots int) error {
	switch {
	case s.Width <= 1:
	case s.N > s.Width:
		return invalid.Field("n", "is %d, which is more than beam_width, %d", s.N, s.Width)
	case s.ScoreOnly:
		return invalid.Field("max_tokens", "is 0, which leaves beam search nothing to do")
	case len(s.DraftIDs) > 0:
		return invalid.Field("draft_ids", "cannot be verified by beam search")
	}
	return cmp.Or(
		within("beam_width", s.Width, 0, min(MaxBeamWidth, slots)),
		within("length_penalty", s.LengthPenalty, -maxLengthPenalty, maxLengthPenalty),
		within("early_stopping", s.EarlyStopping, StopUnlikely, StopImpossible),
		within("beam_search_diversity_rate", s.DiversityRate, 0, maxFactor),
	)
}

func (s *Scheduling) check() error {
	if s.Timeout < 0 {
		return invalid.Field("timeout", "cannot be negative")
	}
	if len(s.Retention) > MaxRetentionRanges {
		return invalid.Field("retention", "has %d ranges, and the most is %d", len(s.Retention), MaxRetentionRanges)
	}
	for _, r := range s.Retention {
		switch {
		case r.Start < 0 || r.End != 0 && r.End <= r.Start:
			return invalid.Field("retention", "has a range from %d to %d, which holds no positions", r.Start, r.End)
		case r.Priority < 0 || r.Priority > kv.MaxPriority:
			return invalid.Field("retention", "has priority %d, which must be from 0 to %d", r.Priority, kv.MaxPriority)
		case r.Duration < 0:
			return invalid.Field("retention", "has a negative duration, %v", time.Duration(r.Duration))
		}
	}
	return within("priority", s.Priority, -sched.MaxPriority, sched.MaxPriority)
}

func checkStrings(field string, words []string) error {
	if len(words) > MaxWords {
		return invalid.Field(field, "has %d strings, and the most is %d", len(words), MaxWords)
	}
	for _, word := range words {
		if word == "" || len(word) > MaxWordBytes || !utf8.ValidString(word) {
			return invalid.Field(field, "must hold strings of 1 to %d bytes of UTF-8", MaxWordBytes)
		}
	}
	return nil
}

func notZero(field string, value *float64) error {
	if value != nil && *value == 0 {
		return invalid.Field(field, "must be above 0")
	}
	return nil
}

func checkWords(field string, words [][]int32, vocab, most int) error {
	if slices.ContainsFunc(words, func(word []int32) bool { return len(word) == 0 }) {
		return invalid.Field(field, "has an empty word")
	}
	return CheckTokens(field, slices.Concat(words...), vocab, most)
}

// CheckTokens refuses a field with too many token ids, or with one outside the vocabulary.
func CheckTokens(field string, tokens []int32, vocab, most int) error {
	if len(tokens) > most {
		return invalid.Field(field, "has %d tokens, and the most is %d", len(tokens), most)
	}
	for _, token := range tokens {
		if err := checkToken(field, token, vocab); err != nil {
			return err
		}
	}
	return nil
}

func checkToken(field string, token int32, vocab int) error {
	if token < 0 || int(token) >= vocab {
		return invalid.Field(field, "has token id %d, and the vocabulary runs from 0 to %d", token, vocab-1)
	}
	return nil
}

func within[T ~int | ~float64](field string, value, low, high T) error {
	if value < low || value > high || math.IsNaN(float64(value)) {
		return invalid.Field(field, "is %v, and must be from %v to %v", value, low, high)
	}
	return nil
}

func notNegative(field string, value int) error {
	if value < 0 {
		return invalid.Field(field, "is %d, and cannot be negative", value)
	}
	return nil
}
