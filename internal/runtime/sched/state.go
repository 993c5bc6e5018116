package sched

import "fmt"

// state says what a sequence is waiting for. Prefill and decode are not states, since each step computes
// some of the tokens that are known and not yet computed.
// docs/architecture.md has a diagram of the transitions.
//
// Preemption returns a sequence to waiting from any of these states, and Stop takes it to stopped.
type state uint8

const (
	// waiting: the request has not been admitted, or was preempted. The sequence has no blocks and no slot.
	waiting state = iota
	// awaitsFork: the request's first sequence is computing the prompt, whose blocks this one will share.
	awaitsFork
	// needsSetup: the sequence has no slot, or the slot's tokens are not its own. Its next row brings a Setup.
	needsSetup
	// inSync: the slot has all of the sequence's tokens, or will have once the steps in flight have run.
	inSync
	// needsToken: the slot lacks the last token, since the host accepts drafts and so decides which that is.
	needsToken
	// held: the sequence's grammar mask was late. It keeps its blocks, and has no slot until it resumes.
	held
	// stopped: the sequence has no rows left to run. Its last row may still be in flight.
	stopped
)

var stateNames = [...]string{"waiting", "awaitsFork", "needsSetup", "inSync", "needsToken", "held", "stopped"}

func (s state) String() string { return stateNames[s] }

// successors has a bit for each state that may follow a state.
var successors = [...]uint8{
	waiting:    1<<stopped | 1<<needsSetup | 1<<awaitsFork,
	awaitsFork: 1<<stopped | 1<<waiting | 1<<needsSetup,
	needsSetup: 1<<stopped | 1<<waiting | 1<<inSync | 1<<held,
	inSync:     1<<stopped | 1<<waiting | 1<<needsSetup | 1<<needsToken,
	needsToken: 1<<stopped | 1<<waiting | 1<<needsSetup | 1<<inSync,
	held:       1<<stopped | 1<<waiting | 1<<needsSetup,
	stopped:    0,
}

// become is the only way in which a sequence's state changes.
func (q *Sequence) become(next state) {
	if successors[q.state]&(1<<next) == 0 {
		panic(fmt.Sprintf("sched: a sequence cannot go from %v to %v", q.state, next))
	}
	q.state = next
}

// isSetUp reports whether the sequence has a slot that holds its tokens, except perhaps the last.
func (q *Sequence) isSetUp() bool { return q.state == inSync || q.state == needsToken }

// invalidateSlot makes the sequence's next row bring a Setup.
func (q *Sequence) invalidateSlot() {
	if q.isSetUp() {
		q.become(needsSetup)
	}
}

// awaitsFork reports whether the request's first sequence is computing the prompt for the others. The request
// must have a live sequence.
func (r *Request) awaitsFork() bool { return r.live[len(r.live)-1].state == awaitsFork }
