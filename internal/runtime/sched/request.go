package sched

import (
	"container/list"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// Spec is what the scheduler knows of a request.
type Spec struct {
	Prompt []int32
	// MaxTokens of 0 computes the prompt, and samples one token for the caller to drop.
	MaxTokens int
	// Samplings has an entry for each sequence. With Report.Beam, the host chooses the tokens.
	Samplings []op.Sampling
	// ScorePrompt asks for a Score at every position of the prompt.
	ScorePrompt bool
	Priority    int
	Salt        string
	Retention   []kv.Retention
	Adapter     *op.Adapter // or nil
}

// Request is sequences that share a prompt. They get and lose their blocks together.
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
	running  bool
	forked   bool
	// outdated says that the reservation no longer matches the sequences.
	outdated bool
	priority int
	reserved []int // blocks, by group
	// borrowed is how many blocks of the prompt the index supplied.
	borrowed int
	queued   *list.Element
	// follower joins the queue when this request leaves it, and follows is set in it until then.
	follower *Request
	follows  bool
	client   *client
	// admission is the count of admissions at its latest. turnedAway is that of the first one since it
	// has lacked room, or 0.
	admission, turnedAway int
	adapter               *op.Adapter
	place                 int32 // of the adapter, while running

	Sequences []Sequence
	// Owner is the caller's.
	Owner any
}

// Sequence is a length known and a length computed. Context, chunks and generation are all the
// difference between the two.
type Sequence struct {
	Request *Request
	// Tokens is the prompt and the committed output. It is read-only.
	Tokens []int32
	// Drafts are the caller's guess at the tokens that follow. The next row verifies as many as it
	// has room for, and drops the others from the list.
	Drafts []int32

	// computed includes the rows in flight, and inFlight counts those of them that sample.
	computed, inFlight int
	// reservedTo is the length that the request's reservation allows for.
	reservedTo int
	slot       int32 // or noSlot
	held       bool
	// stale says that the slot needs a Setup, and untold that it lacks only the last token.
	stale, untold bool
	table         kv.Table

	// Most steps read nothing past the table's start, so what they do not need stands here.
	Index    int
	sampling *op.Sampling
	// draftedTo is the furthest that a row with drafts has reached, and so holds blocks for.
	draftedTo int
	// granted is its tokens in a step that is cut down, and skipped counts such steps since it had any.
	granted, skipped int
}

// outputRoom is how many tokens a sequence can gain before its slices have to grow.
const outputRoom = 1024

// NewRequest copies the prompt and hashes its blocks. It may be called from any goroutine, which
// keeps that work out of the loop.
func (s *Scheduler) NewRequest(spec Spec) *Request {
	r := &Request{
		promptLen:    len(spec.Prompt),
		maxPositions: maxPositions(len(spec.Prompt), spec.MaxTokens),
		beams:        spec.Samplings[0].Report.Beam,
		priority:     spec.Priority,
		adapter:      spec.Adapter,
		client:       &client{size: len(spec.Prompt) + sequenceTokens*len(spec.Samplings)},
		reserved:     make([]int, len(s.groups)),
		Sequences:    make([]Sequence, len(spec.Samplings)),
	}
	if !spec.ScorePrompt {
		r.unscored = r.promptLen - 1
	}
	for i := range r.Sequences {
		tokens := append(make([]int32, 0, r.promptLen+min(spec.MaxTokens, outputRoom)), spec.Prompt...)
		r.Sequences[i] = Sequence{
			Request: r, Index: i, Tokens: tokens, slot: noSlot, stale: true,
			table:    s.cache.NewTable(tokens, spec.cacheSalt(), spec.Retention),
			sampling: &spec.Samplings[i],
		}
		r.live = append(r.live, &r.Sequences[i])
	}
	return r
}

// Follow keeps a request out of the queue until leader has left it. A list of requests that follow one
// another thus takes turns with the others in the queue, and counts as one when slots and tokens are
// shared out. Both must be added before the next step.
func (r *Request) Follow(leader *Request) {
	leader.client.size += r.client.size
	leader.follower, r.follows, r.client = r, true, leader.client
}

// maxPositions leaves out the last token, which is sampled and never run.
func maxPositions(promptLen, maxTokens int) int { return promptLen + max(maxTokens-1, 0) }

// Commit ends a row that sampled or verified. The host's own choice for a beam comes later, through Append.
func (q *Sequence) Commit() { q.inFlight-- }

// Append adds the next token.
func (q *Sequence) Append(token int32) {
	q.Tokens, q.Drafts = append(q.Tokens, token), q.Drafts[:0]
	q.stale = q.stale || q.Request.beams
}

// Output is the tokens after the prompt.
func (q *Sequence) Output() []int32 { return q.Tokens[q.Request.promptLen:] }

// AwaitsChoice reports whether every beam has been scored at its last token. A pause in between
// has them all scored again.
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
func (q *Sequence) reach() int { return max(q.length(), q.draftedTo) }

// pending is how many tokens the sequence can run now.
func (q *Sequence) pending() int {
	switch r := q.Request; {
	case r.forked:
		return q.length() - q.computed
	case q == r.live[0]:
		return r.promptLen - 1 - q.computed
	default:
		return 0
	}
}

// ready reports whether the sequence could run in a slot. A Setup has to wait for the last token.
func (q *Sequence) ready() bool { return q.pending() > 0 && !q.held && (!q.stale || q.inFlight == 0) }

// settled is the tokens that are both computed and known to the host.
func (q *Sequence) settled() []int32 { return q.Tokens[:min(q.computed, len(q.Tokens))] }
