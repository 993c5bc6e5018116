package jinja

import (
	"context"
	"strings"

	"github.com/aloft/aloft/internal/runtime/budget"
)

const (
	maxSourceBytes = 256 << 10 // ten times the longest published template
	maxSyntaxDepth = 256       // of brackets and tags; Python's own stack ends before that
	maxRunDepth    = 4096      // of expressions, statements and macro calls together
	maxValueDepth  = 256
	maxTextBytes   = 32 << 20 // of the output, and of any one string
	maxMemoryBytes = 128 << 20
	freeBytes      = 128 << 10 // of memory, for which an ordinary request need not ask the budget
	// maxWeight limits a value's size with shared parts counted each time. A list that holds another twice, nested
	// repeatedly, takes little memory but is huge to walk.
	maxWeight  = 1 << 30
	maxRange   = 100_000 // as in Jinja's sandbox
	maxIntBits = 14_284  // 4,300 digits, past which Python refuses to print an integer

	// A step is a node of the template, an item of a sequence or bytesPerStep of text. Some templates look
	// at every message once for each message, so the allowance grows with the input.
	baseSteps, stepsPerInputByte, maxSteps = 10_000_000, 200, 200_000_000
	bytesPerStep                           = 32
	stepsPerPoll                           = 1 << 14
)

// meter limits the work and the memory of one rendering. It counts rather than measures, so that a
// request's outcome does not depend on the machine's load.
//
// Values are immutable, so those made by a loop's iteration or a macro's call are garbage when it ends.
// Only the output and namespaces carry anything out, and those are counted apart.
type meter struct {
	ctx                     context.Context
	steps, limit, nextCheck int
	depth                   int

	temporaryBytes int
	pinnedBytes    int // the part of temporaryBytes that a namespace may refer to
	keptBytes      int // in output and in namespaces
	accounts       []*account
	borrowedBytes  int // from the request's account in the process's budget
}

// An account is the part of keptBytes that one namespace holds. It is closed when the namespace becomes garbage.
type account struct {
	openedAt int // the value of temporaryBytes
	bytes    int
}

func newMeter(ctx context.Context, input Value) meter {
	return meter{ctx: ctx, limit: min(baseSteps+stepsPerInputByte*measureOf(input).weight, maxSteps)}
}

func (m *meter) step(n int) {
	if m.steps += n; m.steps >= m.nextCheck {
		m.check()
	}
}

func (m *meter) check() {
	if m.steps > m.limit {
		fail("rendering takes more than the limit of %d steps", m.limit)
	}
	if m.ctx.Err() != nil {
		fail("%w", context.Cause(m.ctx))
	}
	m.nextCheck = m.steps + stepsPerPoll
}

// scan charges for reading all of v.
func (m *meter) scan(v Value) { m.step(1 + measureOf(v).weight/bytesPerStep) }

func (m *meter) enter() {
	if m.depth++; m.depth > maxRunDepth {
		fail("macro calls and expressions are nested more than %d deep", maxRunDepth)
	}
	m.step(1)
}

func (m *meter) leave() { m.depth-- }

func (m *meter) allocate(bytes int) {
	m.temporaryBytes += bytes
	m.keep(0)
	m.step(bytes / bytesPerStep)
}

// keep charges for memory that outlives the statement under way, or gives it back.
func (m *meter) keep(bytes int) {
	m.keptBytes += bytes
	held := m.keptBytes + m.temporaryBytes
	if held > maxMemoryBytes {
		fail("rendering takes more memory than the limit of %d MiB", maxMemoryBytes>>20)
	}
	if 2*held > m.borrowedBytes+freeBytes { // a buffer exists twice while it grows
		more := 2*held + freeBytes - m.borrowedBytes
		if err := budget.Charge(m.ctx, int64(more)); err != nil {
			fail("%w", err)
		}
		m.borrowedBytes += more
	}
}

func (m *meter) refund() { budget.Of(m.ctx).Adjust(-int64(m.borrowedBytes)) }

// release gives back what was allocated since temporaryBytes was mark.
func (m *meter) release(mark int) {
	m.temporaryBytes = max(mark, m.pinnedBytes)
	for last := len(m.accounts) - 1; last >= 0 && m.accounts[last].openedAt > m.temporaryBytes; last-- {
		m.keptBytes -= m.accounts[last].bytes
		m.accounts = m.accounts[:last]
	}
}

func (m *meter) open(a *account) {
	m.allocate(valueBytes)
	a.openedAt, m.accounts = m.temporaryBytes, append(m.accounts, a)
}

// made charges for the result of an operation. Containers are charged as they are built.
func (m *meter) made(v Value) Value {
	switch v.(type) {
	case *List, *Dict:
	default:
		weight := measureOf(v).weight
		checkText(weight - valueBytes)
		m.allocate(weight)
	}
	return v
}

// checkText comes before any operation that can make a string many times as long as its operands.
func checkText(bytes int) {
	if bytes > maxTextBytes {
		fail("the text is longer than the limit of %d MiB", maxTextBytes>>20)
	}
}

// builder is a strings.Builder that keeps to the limit on text.
type builder struct {
	strings.Builder
	charged int
}

// charge is for text that a request can make far longer than itself. It charges for what is new.
func (b *builder) charge(r *run) {
	r.allocate(b.Len() - b.charged)
	b.charged = b.Len()
}

func (b *builder) add(parts ...string) {
	for _, part := range parts {
		checkText(b.Len() + len(part))
		b.WriteString(part)
	}
}

// repeat gives nothing for a negative count.
func repeat(s string, count int) string {
	if count <= 0 || s == "" {
		return ""
	}
	checkText(len(s) * min(count, maxTextBytes+1))
	return strings.Repeat(s, count)
}
