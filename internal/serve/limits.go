package serve

import "time"

// The limits that hold for every protocol. docs/serving.md lists them.
const (
	// MaxBodyBytes holds a prompt of a million tokens, as text or as ids.
	MaxBodyBytes = 8 << 20
	// MaxNesting protects the chat template, which recurses over what it is given.
	MaxNesting = 64
	// DefaultQueueSize is for an engine that is given no limit of its own.
	DefaultQueueSize = 4096

	MaxHeaderBytes = 64 << 10
	HeaderTimeout  = 10 * time.Second
	bodyTimeout    = time.Minute
	// WriteTimeout is how long a client may leave a write unread.
	WriteTimeout = time.Minute
	// idleTimeout is longer than those of load balancers, since a request can be lost when the server closes first.
	idleTimeout = 11 * time.Minute
)
