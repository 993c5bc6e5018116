package world

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"

	"github.com/aloft/aloft/internal/op"
)

// The leader drives a rank in another process by RPC, with the same calls that it makes on a local rank.

type verb uint8

const (
	describeVerb verb = iota
	footprintVerb
	startVerb
	submitVerb // has no answer
	maskVerb   // has no answer
	waitVerb
	closeVerb
)

type call struct {
	Verb   verb
	Config *op.Config
	Step   *op.Step
	Masks  []op.Mask
}

type answer struct {
	Error     string
	Identity  string
	Device    Device
	Footprint op.Footprint
	Result    op.Result
}

// conversation is one end of the calls and answers between the leader and a follower.
type conversation struct {
	*gob.Encoder
	*gob.Decoder
}

func newConversation(stream io.ReadWriter) conversation {
	return conversation{gob.NewEncoder(stream), gob.NewDecoder(stream)}
}

// remote is the leader's proxy for a rank in another process. It implements both member and op.Runner.
type remote struct {
	conversation
	leader *World
}

func (r *remote) ask(c call) (a answer, err error) {
	if err := r.Encode(c); err != nil {
		return a, err
	}
	if err = r.Decode(&a); err == nil && a.Error != "" {
		err = errors.New(a.Error)
	}
	return a, err
}

func (r *remote) describe() (Device, error) {
	a, err := r.ask(call{Verb: describeVerb})
	if a.Identity != "" && a.Identity != r.leader.Identity {
		err = fmt.Errorf("it runs %s, and rank 0 runs %s: all need the same release, files, options and kind of device", a.Identity, r.leader.Identity)
	}
	return a.Device, err
}

func (r *remote) footprint(config op.Config) (op.Footprint, error) {
	a, err := r.ask(call{Verb: footprintVerb, Config: &config})
	return a.Footprint, err
}

func (r *remote) start(_ context.Context, config op.Config) (op.Runner, error) {
	if _, err := r.ask(call{Verb: startVerb, Config: &config}); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *remote) Submit(step *op.Step) error { return r.Encode(call{Verb: submitVerb, Step: step}) }

func (r *remote) Mask(masks []op.Mask) error { return r.Encode(call{Verb: maskVerb, Masks: masks}) }

func (r *remote) Wait() (*op.Result, error) {
	a, err := r.ask(call{Verb: waitVerb})
	return &a.Result, err
}

func (*remote) Stats() op.Stats { return op.Stats{} }

func (r *remote) Close() error {
	_, err := r.ask(call{Verb: closeVerb})
	return err
}

// Follow runs this process's rank as the leader directs. It returns nil once the leader has closed
// the model.
func (w *World) Follow(ctx context.Context) (err error) {
	self, leader := w.members[w.job.Rank].(*local), w.job.conversation(0)
	var runner op.Runner
	defer func() {
		if err != nil {
			w.fail(err)
			err = errors.Join(err, closeAll([]op.Runner{runner}))
		}
	}()
	for {
		var c call
		var a answer
		if err := leader.Decode(&c); err != nil {
			return err
		}
		switch c.Verb {
		case describeVerb:
			a.Identity = w.Identity
			a.Device, err = DeviceOf(self.backend)
		case footprintVerb:
			a.Footprint, err = self.backend.Footprint(self.program, *c.Config)
		case startVerb:
			runner, err = self.start(ctx, *c.Config)
		case submitVerb:
			if err = runner.Submit(c.Step); err == nil {
				continue
			}
		case maskVerb:
			if err = runner.Mask(c.Masks); err == nil {
				continue
			}
		case waitVerb:
			var result *op.Result
			if result, err = runner.Wait(); err == nil {
				a.Result = *result
			}
		case closeVerb:
			err, runner = runner.Close(), nil
		}
		if err != nil {
			a.Error = err.Error()
		}
		if err = cmp.Or(err, leader.Encode(a)); err != nil || c.Verb == closeVerb {
			return err
		}
	}
}
