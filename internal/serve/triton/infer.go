package triton

import (
	"slices"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// maxAdapterMessageBytes holds lora_weights of rank 32 for all the modules of an 8B model.
const maxAdapterMessageBytes = 256 << 20

// Request is an inference request from any transport.
type Request struct {
	Model, Version, ID string
	Inputs             []tensor.Tensor
	// Outputs names the outputs to return, or is empty for all.
	Outputs []string
	// Decoupled is for a transport that can carry any number of responses.
	Decoupled bool
	// Queued, if set, is called once a stop request could find this one.
	Queued func()
	// late marks a request that arrived after the port had closed, when only stop requests are accepted.
	late bool
	// streamsOut is for a transport that writes tensors as it encodes them.
	streamsOut bool
}

// Infer answers a request through send. Its errors are *serve.Error.
func (s *Service) Infer(c *serve.Call, r *Request, send trtllm.Send) error {
	p, err := s.pipeline(r.Model, r.Version, c.Use)
	if err != nil {
		return err
	}
	done := outcome{arrived: c.Arrived}
	if err := s.answer(c, p, r, send, &done); err != nil {
		done.failure = inProtocol(err)
	}
	for i, m := range p.models {
		if i == 0 || m.definition.Load().Generates() {
			m.tally.add(&done)
		} else { // Clients sum the times of an ensemble's steps, so all of the time goes to the engine's step.
			m.tally.add(&outcome{arrived: time.Now(), rows: done.rows, failure: done.failure})
		}
	}
	if done.failure != nil {
		return done.failure
	}
	return nil
}

func (s *Service) answer(c *serve.Call, p *pipeline, r *Request, send trtllm.Send, done *outcome) error {
	key := requestKey{p.Engine, r.ID}
	if p.IsStop(r.Inputs) {
		if r.ID == "" {
			return serve.Invalid("invalid_value", "stop", "needs the id of the request to stop")
		}
		s.running.stop(key)
		return send(nil, true)
	}
	if r.late {
		return errClosing
	}
	batch, err := p.Read(c.Request.Context(), p.weights.Engine, r.Inputs, r.Outputs)
	if err != nil {
		return err
	}
	done.rows = batch.Len()
	if err := batch.ChargeAnswer(c.Request.Context(), r.streamsOut); err != nil {
		return err
	}
	if !p.Generates() {
		return send(batch.Process(), true)
	}
	if batch.Streams() && !r.Decoupled {
		return serve.Invalid("invalid_value", "streaming", "needs generate_stream or ModelStreamInfer, since this call has one response")
	}

	g, err := c.Generate(p.weights, batch.Requests()...)
	if err != nil {
		return err
	}
	defer s.running.add(key, g)()
	defer func() { done.results = g.Results }()
	if r.Queued != nil {
		r.Queued()
	}
	if r.Decoupled {
		return batch.Decoupled(g, send)
	}
	outputs, err := batch.Whole(g)
	if err != nil {
		return err
	}
	return send(outputs, true)
}

// running finds generations by the ids of their requests, which need not be unique.
type running struct {
	mu          sync.Mutex
	generations map[requestKey][]*serve.Generation
}

type requestKey struct{ engine, id string }

func (r *running) add(key requestKey, g *serve.Generation) (remove func()) {
	if key.id == "" {
		return func() {}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.generations == nil {
		r.generations = map[requestKey][]*serve.Generation{}
	}
	r.generations[key] = append(r.generations[key], g)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.generations[key] = slices.DeleteFunc(r.generations[key], func(other *serve.Generation) bool { return other == g })
		if len(r.generations[key]) == 0 {
			delete(r.generations, key)
		}
	}
}

func (r *running) stop(key requestKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range r.generations[key] {
		for _, stream := range g.Streams {
			stream.Cancel()
		}
	}
}

// checkInput checks an input's name before its data is decoded, so that an input for a feature that aloft lacks is
// refused as unsupported, whatever its datatype.
func (s *Service) checkInput(model, name string) (trtllm.Spec, error) {
	m, err := s.find(model, "")
	if err != nil {
		return trtllm.Spec{}, err
	}
	return m.definition.Load().Input(name)
}

// addInput decodes one of a request's inputs, whose errors continue a sentence that starts with its name.
func (s *Service) addInput(r *Request, t tensor.Tensor, decode func(*tensor.Tensor) error) error {
	if _, err := s.checkInput(r.Model, t.Name); err != nil {
		return err
	}
	if err := decode(&t); err != nil {
		return serve.Invalid("invalid_value", t.Name, "%v", err)
	}
	r.Inputs = append(r.Inputs, t)
	return nil
}
