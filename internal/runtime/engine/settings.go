package engine

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/aloft/aloft/internal/runtime/executor"
)

// Settings steer a request. Their names in JSON are those of their flags, and the ones that an
// *executor.FieldError uses. A zero field is off unless its comment says otherwise.
type Settings struct {
	// MaxTokens is lowered to what the context has room for. Nil is the checkpoint's max_new_tokens or
	// else no limit, and 0 only scores the prompt.
	MaxTokens *int `json:"max_tokens"`
	// N is the number of sequences to return. 0 means one.
	N int `json:"n"`
	// Adapter names one of Engine.Adapters.
	Adapter string `json:"adapter"`
	Sampling
	Stopping
	Beam
	Report
	Scheduling
	Guiding
	// DraftIDs are draft tokens for the start of the output. They change its speed and never its tokens.
	DraftIDs []int32 `json:"draft_ids"`
}

// Sampling says how tokens are chosen. A nil field takes the checkpoint's default.
type Sampling struct {
	// Temperature 0 is greedy. If the checkpoint is greedy by default, a nil Temperature still samples when
	// TopK, TopP or MinP is set.
	Temperature *float64 `json:"temperature"`
	TopK        *int     `json:"top_k"`
	TopP        *float64 `json:"top_p"`
	MinP        *float64 `json:"min_p"`
	TopPDecay   float64  `json:"top_p_decay"`
	TopPMin     float64  `json:"top_p_min"`
	TopPResetID *int32   `json:"top_p_reset_id"`
	// Seed is drawn at random if nil.
	Seed *uint64 `json:"seed"`

	RepetitionPenalty *float64          `json:"repetition_penalty"`
	PresencePenalty   float64           `json:"presence_penalty"`
	FrequencyPenalty  float64           `json:"frequency_penalty"`
	NoRepeatNGramSize *int              `json:"no_repeat_ngram_size"`
	LogitBias         map[int32]float64 `json:"logit_bias"`
	// BadWords are banned as the tokenizer spells them, with and without a space before.
	BadWords   []string  `json:"bad_words"`
	BadWordIDs [][]int32 `json:"bad_word_ids"`
}

// Stopping says where a sequence ends, and what its text holds.
type Stopping struct {
	// Stop ends the text before the first of these strings.
	Stop []string `json:"stop"`
	// StopTokenIDs join the model's end tokens, which are in the output's ids and not in its text.
	StopTokenIDs []int32 `json:"stop_token_ids"`
	// StopWordIDs end a sequence after one of these runs of tokens, which stays in the text.
	StopWordIDs [][]int32 `json:"stop_word_ids"`
	// IncludeStop keeps the stop string or the end token in the text.
	IncludeStop bool `json:"include_stop"`
	// IgnoreEOS goes on past the model's own end tokens and stop strings.
	IgnoreEOS bool `json:"ignore_eos"`
	// MinTokens is the output's length before any of these can end it.
	MinTokens         int  `json:"min_tokens"`
	KeepSpecialTokens bool `json:"keep_special_tokens"`
}

// Beam is executor.Beam.
type Beam struct {
	Width         int           `json:"beam_width"`
	LengthPenalty float64       `json:"length_penalty"`
	EarlyStopping EarlyStopping `json:"early_stopping"`
	DiversityRate float64       `json:"beam_search_diversity_rate"`
}

// Report is executor.Report.
type Report struct {
	LogProbs       bool `json:"logprobs"`
	Logits         bool `json:"generation_logits"`
	PromptLogProbs bool `json:"prompt_logprobs"`
	PromptLogits   bool `json:"context_logits"`
	TopLogProbs    int  `json:"top_logprobs"`
}

// Scheduling says how a request competes with others for time and for the cache.
type Scheduling struct {
	Priority int `json:"priority"`
	// Timeout counts from Submit, and ends the request with the tokens generated so far.
	Timeout   Duration    `json:"timeout"`
	CacheSalt string      `json:"cache_salt"`
	Retention []Retention `json:"retention"`
}

// Retention is kv.Retention.
type Retention struct {
	Start    int      `json:"start"`
	End      int      `json:"end"`
	Priority int      `json:"priority"`
	Duration Duration `json:"duration"`
}

// Duration is written like "1.5s" in JSON.
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = Duration(parsed)
	return err
}

// EarlyStopping is written as transformers writes it: false, true or "never".
type EarlyStopping executor.EarlyStopping

var earlyStoppingNames = []string{executor.StopUnlikely: "false", executor.StopAtOnce: "true", executor.StopImpossible: "never"}

// MarshalText implements encoding.TextMarshaler.
func (s EarlyStopping) MarshalText() ([]byte, error) { return []byte(earlyStoppingNames[s]), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *EarlyStopping) UnmarshalText(text []byte) error {
	i := slices.Index(earlyStoppingNames, strings.ToLower(string(text)))
	if i < 0 {
		return errors.New("must be true, false or never")
	}
	*s = EarlyStopping(i)
	return nil
}

// UnmarshalJSON accepts the names with or without quotes.
func (s *EarlyStopping) UnmarshalJSON(text []byte) error {
	return s.UnmarshalText(bytes.Trim(text, `"`))
}
