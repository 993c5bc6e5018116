package op

// Step is one iteration of continuous batching: a forward pass over a ragged batch, as plain numbers. Its
// lists take effect in the order of the fields, after everything that earlier steps did. Any may be empty.
//
// A slot is the back end's state for one sequence: its tokens, its sampling settings and a block table for
// each KV group. All of it can be rebuilt by a Setup and Mappings.
type Step struct {
	Loads    []Load
	Moves    []Move
	Setups   []Setup
	Tokens   []Token
	Mappings []Mapping
	Rows     []Row
	// Masked delays sampling until Runner.Mask is called. The host can therefore submit the step before it
	// knows the tokens that the masks depend on.
	Masked bool
}

// Reset empties the step and keeps its memory.
func (s *Step) Reset() {
	clear(s.Loads) // so that the reused slice does not keep adapters alive
	*s = Step{Loads: s.Loads[:0], Moves: s.Moves[:0], Setups: s.Setups[:0], Tokens: s.Tokens[:0], Mappings: s.Mappings[:0], Rows: s.Rows[:0]}
}

// Scored is how many Scores the step's Result has.
func (s *Step) Scored() (scored int) {
	for _, row := range s.Rows {
		scored += int(row.Scored)
	}
	return scored
}

// Move copies one KV block. Moves run one after another.
type Move struct {
	Kind     MoveKind
	Group    int32
	From, To int32
}

// MoveKind says in which pools a Move's blocks lie.
type MoveKind uint8

// The directions of a Move.
const (
	Copy    MoveKind = iota // device to device
	Offload                 // device to host
	Onboard                 // host to device
)

// Setup gives a slot its tokens and settings. It leaves the block tables as they are.
type Setup struct {
	Slot int32
	// Tokens is the prompt and the output so far.
	Tokens    []int32
	PromptLen int32
	Sampling  Sampling
	// Adapter is the sequence's LoRA slot (Load.LoRASlot), or 0 for none.
	Adapter int32
}

// Token gives a slot a token that it has not stored itself: a draft token, the outcome of a Verify, or
// another rank's sample. A step gives a slot either all the tokens that it lacks, each once, or none. It
// gives none to a slot for which it has a Setup.
type Token struct {
	Slot, Position, ID int32
}

// Mapping sets one block table entry: the block that holds a slot's positions from Index × BlockSize on.
type Mapping struct {
	Slot, Group, Index, Block int32
}

// Row runs Count ≥ 1 of a slot's tokens from position Start. Prefill, chunked prefill and decode differ
// only in these numbers. A slot has at most one row in a step, and no row reads a block that another row of
// the step writes.
type Row struct {
	Slot, Start, Count int32
	// Scored is how many of the row's last positions get a Score, each for the token that
	// follows it. The slot knows that token already, unless it is chosen here.
	Scored int32
	// Sample chooses the token that follows the row, and stores it in the slot at Start+Count,
	// where the next step finds it without the host's help. It needs Scored ≥ 1.
	Sample bool
	// Verify, set instead of Sample, chooses a token at every scored position and stores none. Each choice
	// sees the slot's tokens up to its position, so the row can verify the drafts of speculative decoding.
	Verify bool
	// Continues marks the rest of a row that was cut in two, as for a pipeline's micro-batches. Its recurrent state
	// starts from the block of WriteEntry, where the first part has left it.
	Continues bool
}

// StateEntry returns the entry of a Recurrent group's block table that the row starts from, unless Start is 0.
func (r Row) StateEntry() int32 {
	if r.Continues {
		return WriteEntry
	}
	return ReadEntry
}

// Chooses reports whether the token after one of the row's scored positions is chosen, and not looked up.
func (r Row) Chooses(position int32) bool {
	return r.Verify || r.Sample && position == r.Start+r.Count-1
}

// Result is what a Step produced.
type Result struct {
	// Scores has Row.Scored entries for each row, in order.
	Scores []Score
	// Abandoned says that Abandoner.Abandon ended the step early. Its Scores mean nothing then.
	Abandoned bool
}

// Score describes the distribution after one position. Sampling.Report says which of the fields
// after Token are filled.
type Score struct {
	// Token is the next token, or NoToken if the logits hold a NaN or +Inf, or all are banned.
	Token int32
	// LogProb is the log-probability of Token under the model's own distribution.
	LogProb float32
	// Top is sorted by falling log-probability, with ties by rising token ID. It leaves out banned tokens.
	Top []Candidate
	// Logits is the raw logits, before any sampling setting applies. The caller may keep the slice.
	Logits []float32
}

// DropLogits releases the logits of scores, once the caller of Wait has taken those it keeps. A runner
// reuses its Scores, so an idle one would otherwise hold on to the logits of its last steps.
func DropLogits(scores []Score) {
	for i := range scores {
		scores[i].Logits = nil
	}
}

// NoToken is the Token of a Score whose logits allow no choice. The slot stores token 0 instead, so
// that a step already submitted stays in bounds.
const NoToken = -1

// Candidate is a token with its log-probability.
type Candidate struct {
	Token   int32
	LogProb float32
}
