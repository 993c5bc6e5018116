package trtllm

import (
	"slices"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// Send passes on a response. A request's last one is final, and only that one can be empty.
type Send func(outputs []tensor.Tensor, final bool) error

// Process returns the response of a model that does not generate.
func (b *Batch) Process() []tensor.Tensor {
	var responseRows []*responseRow
	for _, r := range b.rows {
		responseRows = append(responseRows, r.newResponseRow())
	}
	return b.encode(responseRows...)
}

// Whole waits for a generation of the batch's Requests, and returns one response with a row for each sequence.
func (b *Batch) Whole(g *serve.Generation) ([]tensor.Tensor, error) {
	if err := g.Each(func(*serve.Output) error { return nil }); err != nil {
		return nil, err
	}
	var responseRows []*responseRow
	for i, r := range b.rows {
		responseRows = append(responseRows, r.responseRowsOf(g.Results[i])...)
	}
	return b.encode(responseRows...), nil
}

// Decoupled sends a response for each sequence of a generation or, where a row streams, for each
// run of new tokens.
func (b *Batch) Decoupled(g *serve.Generation, send Send) error {
	held, err := b.stream(g, send)
	if err != nil {
		return err
	}
	for _, p := range held {
		p.stats = g.Results[p.index].Stats
	}
	for i, r := range b.rows {
		if !r.streams() {
			held = append(held, r.responseRowsOf(g.Results[i])...)
		}
	}
	if len(held) == 0 { // a stream that was stopped
		return send(nil, true)
	}
	for i, p := range held {
		if err := send(b.encode(p), i == len(held)-1); err != nil {
			return err
		}
	}
	return nil
}

// streams is false for a beam search, which has no tokens to show until it ends.
func (r *row) streams() bool { return r.stream && r.Width <= 1 }

// stream sends the deltas of the rows that stream. It holds back those that must wait for the generation to end: the
// last one, which may be the final response, and any that must carry performance metrics.
func (b *Batch) stream(g *serve.Generation, send Send) (held []*responseRow, err error) {
	open := 0
	for _, r := range b.rows {
		if r.streams() {
			open += r.sequences()
		}
	}
	soFar, started := map[[2]int]string{}, make([]bool, b.Len())
	err = g.Each(func(o *serve.Output) error {
		r := b.rows[o.Request]
		if !r.streams() {
			return nil
		}
		p := r.newResponseRow(o.Output)
		if b.model.Accumulate {
			sequence := [2]int{o.Request, o.Index}
			soFar[sequence] += p.outputs[0].Text
			p.outputs[0].Text = soFar[sequence]
		}
		if r.PromptLogits && !started[o.Request] {
			p.promptLogits, started[o.Request] = g.Streams[o.Request].PromptScores().Logits, true
		}
		if o.Finish != executor.NotFinished {
			if open--; open == 0 || r.measure {
				held = append(held, p)
				return nil
			}
		}
		return send(b.encode(p), false)
	})
	return held, err
}

func (r *row) responseRowsOf(result engine.Result) (responseRows []*responseRow) {
	if len(result.Outputs) == 0 { // a search that was stopped
		result.Outputs = make([]engine.Output, 1)
	}
	for outputs := range slices.Chunk(result.Outputs, max(len(result.Outputs)/r.sequences(), 1)) {
		p := r.newResponseRow(outputs...)
		if p.stats = result.Stats; r.PromptLogits {
			p.promptLogits = result.Prompt.Logits
		}
		responseRows = append(responseRows, p)
	}
	return responseRows
}

// encode returns the wanted outputs that any of the response rows produces.
func (b *Batch) encode(responseRows ...*responseRow) (response []tensor.Tensor) {
	for _, out := range outputs {
		name := out.names.in(b.model.Kind)
		if name == "" || len(b.wanted) > 0 && !slices.Contains(b.wanted, name) || out.when != nil && !slices.ContainsFunc(responseRows, out.when) {
			continue
		}
		rows := make([]tensor.Tensor, len(responseRows))
		for i, p := range responseRows {
			rows[i] = out.of(p)
		}
		t := join(out.typ, rows)
		t.Name, t.Type = name, out.typ
		response = append(response, t)
	}
	return response
}

// join stacks rows into one tensor. Text gets no batch dimension, as in NVIDIA's postprocessing model.
func join(typ tensor.Type, rows []tensor.Tensor) tensor.Tensor {
	if typ != tensor.Bytes {
		return tensor.Stack(rows...)
	}
	var texts []string
	for _, row := range rows {
		texts = append(texts, row.Values.([]string)...)
	}
	return tensor.Vector(texts...)
}
