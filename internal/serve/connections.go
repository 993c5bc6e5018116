package serve

import (
	"container/list"
	"errors"
	"net"
	"net/http"
	"sync"
	"syscall"

	"github.com/aloft/aloft/internal/runtime/budget"
)

// maxConnections caps the connections even where the limit on file descriptors is higher.
const maxConnections = 1 << 16

// minConnections is the lowest cap that a small memory budget can impose.
const minConnections = 512

// connections limits the open connections of all ports together. At the limit, a new connection replaces the one
// that has been idle longest. Only a part of them may be busy, so a health probe always gets through.
type connections struct {
	limit  int
	memory *budget.Budget

	mu         sync.Mutex
	open, busy int
	// idle has the open connections with no request in progress, from the longest idle on.
	idle list.List
}

// connectionLimit leaves a quarter of the descriptors, up to 1,024, for weights, adapters and the GPU's driver.
func connectionLimit() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return maxConnections
	}
	return int(min(files.Cur-min(files.Cur/4, 1024), maxConnections))
}

func newConnections(limit int, memory *budget.Budget) *connections {
	return &connections{limit: limit, memory: memory}
}

// maxOpen also bounds the buffers and goroutines of connections, which no request is charged for.
func (cs *connections) maxOpen() int {
	_, bytes := cs.memory.Usage()
	return min(cs.limit, max(int(bytes/CallBytes), minConnections))
}

func (cs *connections) maxBusy() int { return cs.maxOpen() * 7 / 8 }

// closeLongestIdle closes the connection that has been idle longest, and reports whether there was one.
func (cs *connections) closeLongestIdle() bool {
	cs.mu.Lock()
	oldest := cs.idle.Front()
	if oldest == nil {
		cs.mu.Unlock()
		return false
	}
	conn := oldest.Value.(*connection)
	conn.forget()
	cs.mu.Unlock()
	conn.TCPConn.Close()
	return true
}

// countedListener puts the connections that it accepts under the limit.
type countedListener struct {
	net.Listener
	all *connections
}

func (l countedListener) Accept() (net.Conn, error) {
	accepted, err := l.Listener.Accept()
	for errors.Is(err, syscall.EMFILE) && l.all.closeLongestIdle() { // open files have used more descriptors than were left for them
		accepted, err = l.Listener.Accept()
	}
	tcp, ok := accepted.(*net.TCPConn)
	if !ok {
		return accepted, err
	}
	conn := &connection{TCPConn: tcp, all: l.all}
	l.all.mu.Lock()
	conn.idle = l.all.idle.PushBack(conn)
	l.all.open++
	over := l.all.open > l.all.maxOpen()
	l.all.mu.Unlock()
	if over {
		l.all.closeLongestIdle()
	}
	return conn, nil
}

// connection is idle or busy until it is closed. The mutex of all guards its state.
type connection struct {
	*net.TCPConn
	all      *connections
	idle     *list.Element // its element of all.idle, while it has no requests
	requests int
	closed   bool
}

// connectionAddress lets a request find its connection. The local address is the only part of a connection that both
// net/http and gRPC pass to a handler.
type connectionAddress struct {
	net.Addr
	conn *connection
}

func (c *connection) LocalAddr() net.Addr { return connectionAddress{c.TCPConn.LocalAddr(), c} }

func (c *connection) Close() error {
	c.all.mu.Lock()
	c.forget()
	c.all.mu.Unlock()
	return c.TCPConn.Close()
}

func (c *connection) forget() {
	if c.closed {
		return
	}
	c.closed = true
	c.all.open--
	if c.requests > 0 {
		c.all.busy--
	} else {
		c.all.idle.Remove(c.idle)
	}
}

// HoldConnection keeps a request's connection, known by its local address, from being closed as idle
// until release. It refuses a request that would leave the probes no room.
func HoldConnection(local net.Addr) (release func(), err error) {
	address, counted := local.(connectionAddress)
	if !counted {
		return func() {}, nil
	}
	c := address.conn
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	switch {
	case c.closed:
		return nil, errClientLeft
	case c.requests > 0:
	case c.all.busy >= c.all.maxBusy():
		return nil, Refuse(http.StatusTooManyRequests, "too_many_connections", "%d connections have open requests, which is the limit", c.all.busy)
	default:
		c.all.idle.Remove(c.idle)
		c.all.busy++
	}
	c.requests++
	return c.release, nil
}

func (c *connection) release() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	if c.requests--; c.requests == 0 && !c.closed {
		c.all.busy--
		c.idle = c.all.idle.PushBack(c)
	}
}
