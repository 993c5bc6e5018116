package cli

import (
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// addSamplingFlags adds the settings that change the work of a step, and not a request's length.
func addSamplingFlags(flags *pflag.FlagSet, s *engine.Settings) {
	flags.Var(optionalFloat(&s.Temperature), "temperature", "0 is greedy")
	flags.Var(optionalInt(&s.TopK), "top-k", "keep this many of the likeliest tokens")
	flags.Var(optionalFloat(&s.TopP), "top-p", "keep the likeliest tokens that hold this fraction of the probability")
	flags.Var(optionalFloat(&s.MinP), "min-p", "keep the tokens with this fraction of the likeliest one's probability")
	flags.Float64Var(&s.TopPDecay, "top-p-decay", 0, "multiply top-p by this after each token")
	flags.Float64Var(&s.TopPMin, "top-p-min", 0, "where the decay of top-p ends")
	flags.Var(jsonValue(&s.TopPResetID), "top-p-reset-id", "token `id` that restores top-p")
	flags.Var(optionalSeed(&s.Seed), "seed", "seed of every request (default: each draws its own)")
	flags.Var(optionalFloat(&s.RepetitionPenalty), "repetition-penalty", "divide the logits of tokens in the prompt or the output")
	flags.Float64Var(&s.PresencePenalty, "presence-penalty", 0, "subtract from the logits of tokens in the output")
	flags.Float64Var(&s.FrequencyPenalty, "frequency-penalty", 0, "subtract from a token's logit for each time it is in the output")
	flags.Var(optionalInt(&s.NoRepeatNGramSize), "no-repeat-ngram-size", "never repeat a run of this many tokens")
	flags.Var(jsonValue(&s.LogitBias), "logit-bias", `add to logits, as in '{"9": -1.5}'`)
	flags.StringArrayVar(&s.BadWords, "bad-words", nil, "never write this `text` (may be repeated)")
	flags.Var(jsonValue(&s.BadWordIDs), "bad-word-ids", "never write these runs of tokens, as in '[[5, 6], [7]]'")

	flags.TextVar((*engine.Source)(&s.JSONSchema), "guided-json", engine.Source(""), "write JSON that satisfies this `schema`, such as '{\"type\": \"object\"}'")
	flags.TextVar(&s.Regex, "guided-regex", s.Regex, "write text that this `pattern` matches")
	flags.StringArrayVar(&s.Choice, "guided-choice", nil, "write this `text` or another one (may be repeated)")
	flags.TextVar(&s.EBNF, "guided-grammar", s.EBNF, "write text of this `grammar` in GBNF")

	flags.IntVar(&s.N, "n", 1, "sequences to return for each prompt")
	flags.IntVar(&s.Width, "beam-width", 1, "above 1, search with this many beams")
	flags.Float64Var(&s.LengthPenalty, "length-penalty", 0, "divide a beam's score by its length to this power")
	flags.TextVar(&s.EarlyStopping, "early-stopping", s.EarlyStopping, "`when` a beam search ends, as in transformers: true, false or never")
	flags.Float64Var(&s.DiversityRate, "beam-search-diversity-rate", 0, "favour the children of different beams")

	flags.BoolVar(&s.LogProbs, "logprobs", false, "report each output token's log-probability")
	flags.IntVar(&s.TopLogProbs, "top-logprobs", 0, "report this many of the likeliest tokens at each position")
	flags.BoolVar(&s.PromptLogProbs, "prompt-logprobs", false, "report each prompt token's log-probability")
	flags.BoolVar(&s.PromptLogits, "context-logits", false, "report the logits after each prompt token")
	flags.BoolVar(&s.Logits, "generation-logits", false, "report the logits behind each output token")
}

// addRequestFlags adds all of the settings.
func addRequestFlags(flags *pflag.FlagSet, s *engine.Settings) {
	s.MaxTokens = flags.Int("max-tokens", 1024, "most tokens to write; 0 only scores the prompt")
	flags.IntVar(&s.MinTokens, "min-tokens", 0, "fewest tokens to write")
	flags.StringArrayVar(&s.Stop, "stop", nil, "end the output before this `text` (may be repeated)")
	flags.Var(jsonValue(&s.StopTokenIDs), "stop-token-ids", "further end tokens, as in '[5, 6]'")
	flags.Var(jsonValue(&s.StopWordIDs), "stop-word-ids", "end after one of these runs of tokens, as in '[[5, 6], [7]]'")
	flags.BoolVar(&s.IncludeStop, "include-stop", false, "keep the stop string or end token in the text")
	flags.BoolVar(&s.IgnoreEOS, "ignore-eos", false, "go on past the model's end tokens")
	flags.BoolVar(&s.KeepSpecialTokens, "keep-special-tokens", false, "show special tokens in the text")

	flags.StringVar(&s.Adapter, "adapter", "", "the `name` of the --lora to use (default: the only one, if there is just one)")

	addSamplingFlags(flags, s)

	flags.Var(jsonValue(&s.DraftIDs), "draft-ids", "a guess at the output's first tokens, which speeds it up while right, as in '[5, 6]'")
	flags.IntVar(&s.Priority, "priority", 0, "from -100 to 100; the highest starts first")
	flags.TextVar(&s.Timeout, "timeout", s.Timeout, "end a request after this `time`, such as 30s")
	flags.StringVar(&s.CacheSalt, "cache-salt", "", "reuse only the prefixes that were cached with the same salt")
	flags.Var(jsonValue(&s.Retention), "retention", `rank cached tokens for eviction, as in '[{"end": 512, "priority": 90}]'`)
}
