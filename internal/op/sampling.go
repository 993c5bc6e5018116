package op

// Limits on a Sampling, which let a back end give every slot a fixed amount of memory.
const (
	MaxBiases        = 1024
	MaxBadWordTokens = 1024 // in all words together
	MaxEndTokens     = 256
	MaxTop           = 256
)

// Sampling says how a slot chooses tokens. The zero value is greedy and reports only the token.
// The settings apply in the order of the fields, and back ends trust that they are in range.
type Sampling struct {
	// Biases are added to the logits. No token appears twice.
	Biases []Bias

	// RepetitionPenalty divides the positive logits, and multiplies the negative ones, of tokens
	// in the prompt or the output. 0 is off.
	RepetitionPenalty float32
	// A token that is n > 0 times in the output loses PresencePenalty + n × FrequencyPenalty.
	PresencePenalty, FrequencyPenalty float32

	// EndTokens are banned while the output is shorter than MinTokens.
	MinTokens int32
	EndTokens []int32
	// A bad word's last token is banned when the sequence ends with the rest of it.
	BadWords [][]int32
	// NoRepeatNGram bans a token that would repeat an n-gram of the sequence. 0 is off.
	NoRepeatNGram int32
	// A position's Mask applies here, after the other bans.

	// Temperature 0 takes the highest logit, and the lowest token among equals. Otherwise a token's
	// weight is exp((logit - highest) / Temperature), and the filters below apply. Each filter
	// keeps the tokens that tie with the last one it needs.
	Temperature float32
	// TopK keeps that many of the most probable tokens. 0 is off.
	TopK int32
	// TopP keeps the smallest set of top tokens that has this fraction of the remaining weight. 0 is off.
	TopP  float32
	Decay TopPDecay
	// MinP keeps the tokens whose weight is at least this.
	MinP float32
	// Key is the sequence's stream of random numbers. The choice is the first token, in rising
	// order, at which the running sum of weights exceeds Key.Uniform(position) × their total.
	Key RandomKey

	Report Report
}

// Bias is a number added to one token's logit.
type Bias struct {
	Token int32
	Value float32
}

// TopPDecay makes TopP max(TopP × Factor^n, Floor), where n counts the output tokens after the last
// ResetToken, or all of them if there is none. A Factor of 0 is off.
type TopPDecay struct {
	Factor, Floor float32
	ResetToken    int32
}

// Report says what a slot's Scores hold besides the token.
type Report struct {
	LogProb bool
	Logits  bool
	// Top is the length of Score.Top, which ranks the model's own distribution.
	Top int32
	// Beam makes a sampled position's Top rank what beam search needs instead: the model's
	// log-probabilities with the biases, penalties and bans applied to them.
	Beam bool
}

// Adjusts reports whether any setting changes logits before the temperature does.
func (s *Sampling) Adjusts() bool {
	return len(s.Biases) > 0 || s.RepetitionPenalty != 0 || s.PresencePenalty != 0 || s.FrequencyPenalty != 0 ||
		s.MinTokens > 0 || len(s.BadWords) > 0 || s.NoRepeatNGram > 0
}

// RandomKey names a stream of random numbers that depends on nothing but the request, so that the
// rest of the batch cannot change an answer.
type RandomKey uint64

// NewRandomKey returns the key for one of the sequences of a request.
func NewRandomKey(seed uint64, sequence int) RandomKey {
	return RandomKey(splitMix(splitMix(seed, 0), uint64(sequence)))
}

// Uniform returns the number in [0, 1) that chooses the token at position.
func (k RandomKey) Uniform(position int32) float32 {
	return float32(splitMix(uint64(k), uint64(position))>>40) * 0x1p-24
}

// splitMix returns output n of the SplitMix64 generator.
func splitMix(state, n uint64) uint64 {
	z := state + (n+1)*0x9e3779b97f4a7c15
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}
