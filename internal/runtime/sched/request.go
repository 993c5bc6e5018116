package sched

import (
	"container/list"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// Spec is what the scheduler knows of a request.
type Spec struct {
	Prompt []int32
	// OutputLimit is the most tokens that a sequence generates. With 0 the prompt is computed, and one token is
	// sampled for the caller to drop.
	OutputLimit int
	// Samplings has an entry for each sequence. With Report.Beam, the host chooses the tokens.
	Samplings []op.Sampling
	// ScorePrompt asks for a Score at every position of the prompt.
	ScorePrompt bool
	// Guided says that the caller may Hold the sequences.
	Guided bool
	// Opening is how many leading tokens other prompts are likely to share, or 0.
	Opening   int
	Priority  int
	Salt      string
	Retention []kv.Retention
	Adapter   *op.Adapter // or nil
}

// Request is a group of sequences with one prompt. They are admitted and preempted together.
//
// With several of them, the first computes all of the prompt but its last token. The others then
// fork from it, and each runs that token itself to sample a successor.
type Request struct {
	// live is the sequences that have rows left to run.
	live      []*Sequence
	promptLen int
	// maxPositions is how many positions a sequence computes at most.
	maxPositions int
	// unscored is the first position of the prompt that still needs a Score, or its last position.
	unscored int
	beams    bool
	guided   bool
	// outdated says that the reservation no longer matches the sequences.
	outdated bool
	priority int
	reserved []int // blocks, by group
	// reused is how many tokens hit the prefix cache when the request was last admitted.
	reused int
	queued *list.Element
	// follower is the next request of the same list, which joins the queue when this one leaves it. follows
	// is set in a request while it waits for that.
	follower *Request
	follows  bool
	client   *client
	// admission is the value of Scheduler.admissions when the request was last admitted. turnedAway is the
	// number of the first admission after it was found to lack room, or 0.
	admission, turnedAway int
	adapter               *op.Adapter
	loraSlot              int32 // the adapter's LoRA slot, while the request runs

	Sequences []Sequence
	// Owner is for the caller's own use.
	Owner any
}

// Sequence tracks how many tokens are known and how many are computed.
type Sequence struct {
	Request *Request
	// Tokens is the prompt and the committed output. It is read-only.
	Tokens []int32
	// Drafts are the caller's draft tokens for speculative decoding. The next row verifies as many as it has
	// room for, and drops the others from the list.
	Drafts []int32

	// computed includes the tokens of rows in flight. inFlight counts the rows in flight that sample.
	computed, inFlight int
	// reservedTo is the length that the request's reservation allows for.
	reservedTo int
	// granted is the sequence's tokens in the step being planned, if it decodes or if limitHeavyClients trims the
	// step.
	granted int
	slot    int32 // or noSlot
	state   state
	// drafting says that the reservation covers a row with drafts. replaying says that the next rows run tokens
	// again because a draft was rejected.
	drafting, replaying bool
	table               kv.Table

	// Most steps read nothing past the first fields of table, so the rarely used fields come after it.
	Index    int
	sampling *op.Sampling
	// preparedTo is the furthest position that a row with drafts, or an abandoned row, has reached. Blocks are
	// held up to it.
	preparedTo int
	// skipped counts the steps that limitHeavyClients has trimmed since the sequence last got any tokens.
	skipped int
}

// outputRoom is how many tokens a sequence can gain before its slices have to grow.
const outputRoom = 1024

// NewRequest copies the prompt and hashes its blocks. It may be called from any goroutine, which
// keeps that work out of the loop.
func (s *Scheduler) NewRequest(spec Spec) *Request {
	r := &Request{
		promptLen:    len(spec.Prompt),
		maxPositions: maxPositions(len(spec.Prompt), spec.OutputLimit),
		beams:        spec.Samplings[0].Report.Beam,
		guided:       spec.Guided,
		priority:     spec.Priority,
		adapter:      spec.Adapter,
		client:       &client{size: len(spec.Prompt) + sequenceTokens*len(spec.Samplings)},
		reserved:     make([]int, len(s.reserved)),
		Sequences:    make([]Sequence, len(spec.Samplings)),
	}
	if !spec.ScorePrompt {
		r.unscored = r.promptLen - 1
	}
	for i := range r.Sequences {
		tokens := append(make([]int32, 0, r.promptLen+min(spec.OutputLimit, outputRoom)), spec.Prompt...)
		r.Sequences[i] = Sequence{
			Request: r, Index: i, Tokens: tokens, slot: noSlot,
			table:    s.cache.NewTable(tokens, spec.cacheSalt(), spec.Retention),
			sampling: &spec.Samplings[i],
		}
		s.cache.ExpectSharing(&r.Sequences[i].table, spec.Opening)
		r.live = append(r.live, &r.Sequences[i])
	}
	return r
}

// Follow keeps a request out of the queue until leader has left it. Requests chained in this way form a
// list, which takes turns with other requests in the queue and counts as one client when slots and tokens
// are divided. Both requests must be added before the next step.
func (r *Request) Follow(leader *Request) {
	leader.client.size += r.client.size
	leader.follower, r.follows, r.client = r, true, leader.client
}

// maxPositions leaves out the last token, which is sampled and never run.
func maxPositions(promptLen, maxTokens int) int { return promptLen + max(maxTokens-1, 0) }

// Commit marks a row that sampled or verified as done. For a beam, the host picks the token later and calls
// Append.
func (q *Sequence) Commit() {
	if q.inFlight--; q.inFlight < 0 {
		panic("sched: a sequence has no row in flight")
	}
}

// Append adds the next token.
func (q *Sequence) Append(token int32) {
	q.Tokens, q.Drafts = append(q.Tokens, token), q.Drafts[:0]
	if q.Request.beams { // the host chose the token, so the slot does not have it
		q.invalidateSlot()
	}
}

// Output is the tokens after the prompt.
func (q *Sequence) Output() []int32 { return q.Tokens[q.Request.promptLen:] }

// AwaitsChoice reports whether every beam has been scored at its last token, so that the host can pick the
// next tokens. If the request is preempted before that, all beams are scored again.
func (r *Request) AwaitsChoice() bool {
	for _, q := range r.live {
		if q.inFlight > 0 || q.computed < len(q.Tokens) {
			return false
		}
	}
	return true
}

// length counts the tokens that the slot holds once the steps in flight have run.
func (q *Sequence) length() int {
	if q.Request.beams {
		return len(q.Tokens)
	}
	return len(q.Tokens) + q.inFlight
}

// reach is how many positions the sequence needs blocks for.
func (q *Sequence) reach() int { return max(q.length(), q.preparedTo) }

// pending is how many tokens the sequence can run now.
func (q *Sequence) pending() int {
	switch r := q.Request; {
	case q.state == awaitsFork:
		return 0
	case len(r.live) > 1 && r.awaitsFork():
		return r.promptLen - 1 - q.computed
	default:
		return q.length() - q.computed
	}
}

// ready reports whether the sequence could run in a slot. A Setup has to wait for the last token.
func (q *Sequence) ready() bool {
	return q.pending() > 0 && (q.isSetUp() || q.state == needsSetup && q.inFlight == 0)
}

// settled is the tokens that are both computed and known to the host.
func (q *Sequence) settled() []int32 { return q.Tokens[:min(q.computed, len(q.Tokens))] }
