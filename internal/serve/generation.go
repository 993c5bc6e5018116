package serve

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
)

// Usage counts the tokens of a call. A prompt counts once, however many sequences share it.
type Usage struct {
	// Cached counts the tokens of Prompt that hit the prefix cache. It is known once the outputs have ended.
	Prompt, Cached, Output int
	// Reasoning is a part of Output.
	Reasoning int
}

// Generation holds the submitted requests of one call. They end when the call does.
type Generation struct {
	// Streams has an entry for each request. So has Results, once Each has returned nil.
	Streams []*engine.Stream
	Results []engine.Result
	call    *Call
	metrics *modelMetrics
}

// Output is a delta of one sequence, with the index of its request in the Generation.
type Output struct {
	Request int
	engine.Output
}

// Each request is charged these on top of the engine's charges: for the goroutine that reads its stream, and for the
// tokens of each bad word, which exist before the engine can count them.
const readerBytes, badWordBytes = 8 << 10, 256

// Generate submits all of the requests or none.
func (c *Call) Generate(model *Model, requests ...engine.Request) (*Generation, error) {
	ctx, prompts, bytes := c.Request.Context(), 0, 0
	for i := range requests {
		if model.Parent != "" {
			requests[i].Adapter = model.Name
		}
		prompts += len(requests[i].Prompt)
		bytes += readerBytes + badWordBytes*len(requests[i].BadWords)
	}
	if err := budget.Charge(ctx, int64(bytes)); err != nil {
		return nil, err
	}
	streams, err := model.SubmitAll(ctx, requests)
	if err != nil {
		return nil, err
	}
	budget.Of(ctx).Adjust(-c.decodingBytes)
	c.noteSubmitted()
	c.decodingBytes, c.usage.Prompt = 0, c.usage.Prompt+prompts
	return &Generation{Streams: streams, call: c, metrics: model.metrics}, nil
}

// Usage is the count so far.
func (g *Generation) Usage() Usage { return g.call.usage }

// Each calls use with the outputs of all requests as they arrive, and returns the first error of a request or of
// use. It also records usage, TTFT and the other request metrics.
func (g *Generation) Each(use func(*Output) error) error {
	metrics := g.metrics
	started := make([]bool, len(g.Streams))
	for output, err := range g.outputs() {
		if err != nil {
			return err
		}
		if output.Finish == executor.Cancelled || output.Finish == executor.Failed {
			continue // the error follows, and a client must not take this for an end
		}
		if output.Finish != executor.NotFinished {
			metrics.sequences.WithLabelValues(output.FinishReason()).Inc()
		}
		if !started[output.Request] {
			started[output.Request] = true
			metrics.firstToken.Observe(time.Since(g.call.Arrived).Seconds())
		}
		g.call.usage.Output += len(output.Tokens)
		g.call.usage.Reasoning += output.ReasoningTokens
		if err := use(&output); err != nil {
			return err
		}
	}
	for _, stream := range g.Streams {
		result, err := stream.Wait()
		if err != nil {
			return err
		}
		g.Results = append(g.Results, result)
		g.call.usage.Cached += result.Stats.ReusedTokens
		if !result.Stats.Started.IsZero() { // zero if the request was stopped in the queue
			metrics.queueTime.Observe(result.Stats.Started.Sub(result.Stats.Arrived).Seconds())
		}
		metrics.requestTime.Observe(result.Stats.Finished.Sub(g.call.Arrived).Seconds())
	}
	return nil
}

func (g *Generation) outputs() iter.Seq2[Output, error] {
	if len(g.Streams) > 1 {
		return g.merge
	}
	return g.outputsOf(0) // a single stream is read directly, which saves a goroutine switch per token
}

func (g *Generation) outputsOf(request int) iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		for output, err := range g.Streams[request].Outputs() {
			if !yield(Output{request, output}, err) {
				return
			}
		}
	}
}

// merge reads all streams at once, since only a reader can end a sequence at its stop string.
func (g *Generation) merge(yield func(Output, error) bool) {
	type item struct {
		Output
		err error
	}
	left, leave := context.WithCancel(context.Background())
	defer leave()
	items := make(chan item)
	var readers sync.WaitGroup
	for request := range g.Streams {
		readers.Go(func() {
			for output, err := range g.outputsOf(request) {
				select {
				case items <- item{output, err}:
				case <-left.Done():
					return
				}
			}
		})
	}
	go func() {
		readers.Wait()
		close(items)
	}()
	for item := range items {
		if !yield(item.Output, item.err) {
			return
		}
	}
}
