package world

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// Job is this process's part in a launch by mpirun or srun, and its rank's op.Link.
type Job struct {
	Rank, Size int
	// LocalRank is this process's index among those on its machine, whose ranks need not be consecutive.
	LocalRank int

	ctx       context.Context
	fail      context.CancelCauseFunc
	transfers chan *transfer
	// pending is the transfers under way. After a failure it keeps their memory from being reused.
	pending []*transfer

	leaving  chan struct{}
	watching sync.WaitGroup
	left     chan error
}

// MPI tags separate three streams of messages: tensor data, the leader's calls, and heartbeats.
const (
	dataTag = iota
	conversationTag
	heartbeatTag
)

// Launched reports whether a launcher started this process as one of several.
func Launched() bool {
	_, _, launched := launcher()
	return launched
}

// Follows reports whether the process was Launched as a rank other than 0.
func Follows() bool {
	return Launched() && cmp.Or(os.Getenv("OMPI_COMM_WORLD_RANK"), os.Getenv("PMI_RANK"), os.Getenv("PMIX_RANK")) != "0"
}

// ErrOneModel refuses a second model in a process that was Launched.
var ErrOneModel = errors.New("a process under an MPI launcher can open only one model")

var joined atomic.Bool

// Join starts MPI, which a process can do only once. It returns nil if the process was not Launched.
func Join() (*Job, error) {
	if !Launched() {
		return nil, nil
	}
	if joined.Swap(true) {
		return nil, ErrOneModel
	}
	j := &Job{transfers: make(chan *transfer, 256), leaving: make(chan struct{}), left: make(chan error, 1)}
	j.ctx, j.fail = context.WithCancelCause(context.Background())
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		m, err := openMPI()
		if err == nil {
			j.Rank, j.Size, err = m.init()
		}
		if started <- err; err == nil {
			j.left <- j.progress(m)
		}
		select {} // the library may keep state in this thread
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	j.LocalRank = localRank(j.Rank)
	for rank := range j.Size {
		if (rank == 0) != (j.Rank == 0) {
			j.watching.Go(func() { j.watch(rank) })
		}
	}
	return j, nil
}

// progress starts and polls the transfers. It spins while messages are frequent, and otherwise sleeps
// between polls.
func (j *Job) progress(m *mpi) error {
	const spinTime, longestSleep = 500 * time.Microsecond, time.Millisecond
	timer := time.NewTimer(0)
	for lastNews := time.Now(); j.ctx.Err() == nil; {
		idle := time.Since(lastNews)
		if idle < spinTime && len(j.transfers) == 0 {
			runtime.Gosched()
		} else {
			timer.Reset(min(idle/16+spinTime/16, longestSleep))
			select {
			case <-timer.C:
			case t, open := <-j.transfers:
				if !open {
					return m.call("Finalize")
				}
				if err := m.post(t); err != nil {
					j.lose(t.rank, err)
					continue
				}
				j.pending, lastNews = append(j.pending, t), time.Now()
			}
		}
		if j.poll(m) {
			lastNews = time.Now()
		}
	}
	return context.Cause(j.ctx)
}

// poll reports whether any transfer has finished.
func (j *Job) poll(m *mpi) bool {
	all := j.pending
	j.pending = j.pending[:0]
	for _, t := range all {
		finished, err := m.test(t)
		if err != nil {
			j.lose(t.rank, err)
		}
		if finished && err == nil {
			t.done <- struct{}{}
		} else {
			j.pending = append(j.pending, t)
		}
	}
	return len(j.pending) < len(all)
}

func (j *Job) lose(rank int, err error) { j.fail(fmt.Errorf("rank %d is lost: %w", rank, err)) }

// Context ends when this process or one that it watches fails.
func (j *Job) Context() context.Context { return j.ctx }

// Exchange implements op.Link.
func (j *Job) Exchange(sends, receives []op.Message) error {
	return j.exchange(dataTag, sends, receives)
}

func (j *Job) exchange(tag int, sends, receives []op.Message) error {
	done := make(chan struct{}, len(sends)+len(receives))
	for i, m := range append(receives[:len(receives):len(receives)], sends...) {
		t := &transfer{verb: "Irecv", rank: m.Rank, tag: tag, data: m.Data, done: done}
		if i >= len(receives) {
			t.verb = "Isend"
		}
		if len(m.Data) > math.MaxInt32 {
			return fmt.Errorf("a message of %d bytes is too long for MPI: lower %v", len(m.Data), invalid.MaxNumTokens)
		}
		select {
		case j.transfers <- t:
		case <-j.ctx.Done():
		}
	}
	for range cap(done) {
		if _, err := await(j.ctx, done); err != nil {
			return err
		}
	}
	return nil
}

// A launcher ends a job when a process exits, but not when one hangs or is cut off. So the leader exchanges
// heartbeats with each follower.
const (
	heartbeatPeriod  = 250 * time.Millisecond
	heartbeatTimeout = 5 * time.Second
)

// watch exchanges heartbeats with a rank until both say that they are leaving.
func (j *Job) watch(rank int) {
	ours, theirs := []op.Message{{Rank: rank, Data: []byte{0}}}, []op.Message{{Rank: rank, Data: []byte{0}}}
	for ours[0].Data[0] == 0 || theirs[0].Data[0] == 0 {
		select {
		case <-j.leaving:
			ours[0].Data[0] = 1
		case <-time.After(heartbeatPeriod):
		}
		alarm := time.AfterFunc(heartbeatTimeout, func() { j.lose(rank, fmt.Errorf("it has not answered for %v", heartbeatTimeout)) })
		err := j.exchange(heartbeatTag, ours, theirs)
		if alarm.Stop(); err != nil {
			return
		}
	}
}

// Leave finalizes MPI together with the other processes. After a failure, which cause may report, it only
// stops its heartbeat, and the others time out.
func (j *Job) Leave(cause error) error {
	if cause != nil {
		j.fail(cause)
	}
	close(j.leaving)
	if j.watching.Wait(); j.ctx.Err() != nil {
		return nil //nolint:nilerr // whoever met the failure has reported it
	}
	close(j.transfers)
	return <-j.left
}

func (j *Job) conversation(rank int) conversation {
	return newConversation(&stream{job: j, rank: rank})
}

// stream is a byte stream to and from a rank, sent as length-prefixed MPI messages.
type stream struct {
	job    *Job
	rank   int
	unread bytes.Reader
}

func (s *stream) Write(data []byte) (int, error) {
	length := binary.LittleEndian.AppendUint64(nil, uint64(len(data)))
	return len(data), s.job.exchange(conversationTag, []op.Message{{Rank: s.rank, Data: length}, {Rank: s.rank, Data: data}}, nil)
}

func (s *stream) Read(dst []byte) (int, error) {
	if s.unread.Len() == 0 {
		length, err := s.receive(8)
		if err != nil {
			return 0, err
		}
		data, err := s.receive(binary.LittleEndian.Uint64(length))
		if err != nil {
			return 0, err
		}
		s.unread.Reset(data)
	}
	return s.unread.Read(dst)
}

func (s *stream) receive(length uint64) ([]byte, error) {
	data := make([]byte, length)
	return data, s.job.exchange(conversationTag, nil, []op.Message{{Rank: s.rank, Data: data}})
}
