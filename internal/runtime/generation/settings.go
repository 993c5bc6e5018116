// Package generation declares the settings of a request, once for all layers. The Go API, the commands and
// the server's protocols fill in a Settings, the engine adds the checkpoint's defaults, and the executor runs
// it.
//
// A field's tags give its name in JSON and in errors, which is also its flag, and the flag's help. So a new
// sampling setting is declared in sampling.go, in the Go API's struct, and in op.Sampling for the back ends.
package generation

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strings"
	"time"
)

// NoLimit, as MaxTokens, generates until the context or the KV cache is full, whatever the checkpoint's
// default is.
const NoLimit = math.MaxInt

// Settings steer a request. A zero field is off unless its comment says otherwise.
type Settings struct {
	// MaxTokens is lowered to what the context has room for. 0 sets no limit, so that the checkpoint's
	// max_new_tokens applies if there is one. SetMaxTokens reads the max_tokens of a flag or a protocol.
	MaxTokens int `json:"-"`
	// ScoreOnly generates nothing: the prompt is only scored and cached.
	ScoreOnly bool `json:"-"`
	// N is the number of sequences to return, which share the prompt's blocks. 0 means one.
	N int `json:"n" help:"sequences to return for each prompt"`
	// Adapter names one of the engine's LoRA adapters.
	Adapter string `json:"adapter" help:"the {name} of the --lora to use (default: the only one, if there is just one)"`
	Stopping
	Sampling
	Guiding
	Beam
	Report
	// DraftIDs are draft tokens for the start of the output. They change its speed and never its tokens.
	DraftIDs []int32 `json:"draft_ids" help:"a guess at the output's first tokens, which speeds it up while right, as in '[5, 6]'"`
	Scheduling
}

// SetMaxTokens takes max_tokens as the flags and the protocols write it, where 0 only scores the prompt.
func (s *Settings) SetMaxTokens(count int) { s.MaxTokens, s.ScoreOnly = count, count == 0 }

// OutputLimit is the most tokens that the settings let a sequence generate.
func (s *Settings) OutputLimit() int {
	switch {
	case s.ScoreOnly:
		return 0
	case s.MaxTokens == 0:
		return NoLimit
	}
	return s.MaxTokens
}

// Sequences is how many sequences run at once: the beams, or else N.
func (s *Settings) Sequences() int {
	if s.Width > 1 {
		return s.Width
	}
	return max(s.N, 1)
}

// Stopping says where a sequence ends, and what its text holds.
type Stopping struct {
	Stop []string `json:"stop" help:"end the output before this {text} (may be repeated)"`
	// StopTokenIDs join the model's end tokens, which are in the output's ids and not in its text.
	StopTokenIDs []int32 `json:"stop_token_ids" help:"further end tokens, as in '[5, 6]'"`
	// StopWordIDs stay in the text.
	StopWordIDs [][]int32 `json:"stop_word_ids" help:"end after one of these runs of tokens, as in '[[5, 6], [7]]'"`
	IncludeStop bool      `json:"include_stop" help:"keep the stop string or end token in the text"`
	// IgnoreEOS also goes on past the checkpoint's stop strings.
	IgnoreEOS bool `json:"ignore_eos" help:"go on past the model's end tokens"`
	// MinTokens bans the end tokens, and ignores the other stops, while the output is shorter.
	MinTokens         int  `json:"min_tokens" help:"fewest tokens to write"`
	KeepSpecialTokens bool `json:"keep_special_tokens" help:"show special tokens in the text"`
}

// Beam asks for beam search when Width is above 1. It obeys Sampling's bias, penalties and bans and ignores
// the rest. The N best hypotheses come at the end, best first.
type Beam struct {
	Width         int           `json:"beam_width" help:"above 1, search with this many beams"`
	LengthPenalty float64       `json:"length_penalty" help:"divide a beam's score by its length to this power"`
	EarlyStopping EarlyStopping `json:"early_stopping" help:"{when} a beam search ends, as in transformers: true, false or never"`
	// DiversityRate times the rank of its parent beam is added to a candidate when they are compared.
	DiversityRate float64 `json:"beam_search_diversity_rate" help:"favour the children of different beams"`
}

// Report says what to return besides tokens. A request that reports on its prompt computes all of it.
type Report struct {
	LogProbs       bool `json:"logprobs" help:"report each output token's log-probability"`
	Logits         bool `json:"generation_logits" help:"report the logits behind each output token"`
	PromptLogProbs bool `json:"prompt_logprobs" help:"report each prompt token's log-probability"`
	PromptLogits   bool `json:"context_logits" help:"report the logits after each prompt token"`
	// TopLogProbs implies LogProbs.
	TopLogProbs int `json:"top_logprobs" help:"report this many of the likeliest tokens at each position"`
}

// Scheduling says how a request competes with others for time and for the cache.
type Scheduling struct {
	// The highest Priority is also preempted last.
	Priority int `json:"priority" help:"from -100 to 100; the highest starts first"`
	// Timeout counts from Submit, and ends the request with the tokens generated so far, even in the queue.
	Timeout   Duration `json:"timeout" help:"end a request after this {time}, such as 30s"`
	CacheSalt string   `json:"cache_salt" help:"reuse only the prefixes that were cached with the same salt"`
	// Where the ranges of Retention overlap, the highest priority counts.
	Retention []Retention `json:"retention" help:"rank cached tokens for eviction, as in '[{\"end\": 512, \"priority\": 90}]'"`
}

// Retention is kv.Retention as JSON writes it.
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

// EarlyStopping says when a beam search that has Width finished hypotheses ends. The numbers are
// TensorRT-LLM's, and the text is transformers': false, true or "never".
type EarlyStopping int

const (
	// StopUnlikely ends when no beam, at its present length, beats a hypothesis.
	StopUnlikely EarlyStopping = iota
	// StopAtOnce does not look at the beams.
	StopAtOnce
	// StopImpossible ends when no beam could beat a hypothesis at any length.
	StopImpossible
)

var earlyStoppingNames = []string{StopUnlikely: "false", StopAtOnce: "true", StopImpossible: "never"}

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
