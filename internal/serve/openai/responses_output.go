package openai

import (
	"cmp"
	"crypto/rand"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/reply"
)

type object = map[string]any

type responseObject struct {
	ID         string   `json:"id"`
	Object     string   `json:"object"`
	CreatedAt  int64    `json:"created_at"`
	Model      string   `json:"model"`
	Status     string   `json:"status"`
	Error      object   `json:"error"`
	Incomplete object   `json:"incomplete_details"`
	Output     []object `json:"output"`
	Usage      object   `json:"usage"`
	responseEcho
}

// responseWriter builds a response item by item, and tells a streaming client of each step.
type responseWriter struct {
	call       *serve.Call
	generation *serve.Generation
	response   responseObject
	open       *outputItem // or nil

	streams bool
	events  int
	err     error // the first from writing an event
}

func newResponseWriter(c *serve.Call, generation *serve.Generation, model string, echo responseEcho) *responseWriter {
	return &responseWriter{call: c, generation: generation, response: responseObject{
		ID: "resp_" + c.ID, Object: "response", CreatedAt: c.Arrived.Unix(), Model: model, Status: "in_progress", Output: []object{}, responseEcho: echo,
	}}
}

func (w *responseWriter) sendWhole() error {
	if err := w.generation.Each(func(*serve.Output) error { return nil }); err != nil {
		return err
	}
	output := &w.generation.Results[0].Outputs[0]
	w.add(output.Reply)
	w.finish(output)
	return w.call.JSON(&w.response)
}

func (w *responseWriter) sendEvents() error {
	if err := w.call.StartEvents(); err != nil {
		return err
	}
	w.streams = true
	w.emit("created", object{"response": &w.response})
	w.emit("in_progress", object{"response": &w.response})
	err := w.flush()
	if err == nil {
		err = w.generation.Each(func(output *serve.Output) error {
			w.add(output.Reply)
			return w.flush()
		})
	}
	if err == nil {
		w.finish(&w.generation.Results[0].Outputs[0])
	} else {
		w.response.Status, w.response.Error = "failed", object{"code": "server_error", "message": serve.AsError(err).Message}
	}
	w.emit(w.response.Status, object{"response": &w.response})
	return cmp.Or(err, w.flush())
}

func (w *responseWriter) emit(name string, event object) {
	if w.streams {
		event["type"], event["sequence_number"] = "response."+name, w.events
		w.events++
		w.err = cmp.Or(w.err, w.call.NamedEvent("response."+name, event))
	}
}

func (w *responseWriter) flush() error { return cmp.Or(w.err, w.call.Flush()) }

// add keeps one item open at a time, so the rest of an open call goes before any text.
func (w *responseWriter) add(r reply.Reply) {
	if len(r.Calls) > 0 && r.Calls[0].Name == "" {
		w.extend(callItem, r.Calls[0].Arguments)
		r.Calls = r.Calls[1:]
	}
	w.extend(reasoningItem, r.Reasoning)
	w.extend(messageItem, r.Text)
	for _, call := range r.Calls {
		w.begin(callItem, call)
		w.extend(callItem, call.Arguments)
	}
}

func (w *responseWriter) finish(output *engine.Output) {
	if w.response.Status = "completed"; output.FinishReason() == "length" {
		w.response.Status, w.response.Incomplete = "incomplete", object{"reason": "max_output_tokens"}
	}
	if w.open == nil {
		w.begin(messageItem, reply.Call{})
	}
	w.end(w.response.Status)
	counts := w.generation.Usage()
	w.response.Usage = object{
		"input_tokens": counts.Prompt, "output_tokens": counts.Output, "total_tokens": counts.Prompt + counts.Output,
		"input_tokens_details":  object{"cached_tokens": counts.Cached, "cache_write_tokens": 0},
		"output_tokens_details": object{"reasoning_tokens": counts.Reasoning},
	}
}

func (w *responseWriter) begin(kind *itemKind, call reply.Call) {
	w.end("completed")
	w.open = &outputItem{itemKind: kind, id: kind.idPrefix + rand.Text(), call: call}
	w.emitOfItem("output_item.added", object{"item": w.open.describe("in_progress")})
	if kind != callItem {
		w.emitOfContent("content_part.added", object{"part": w.open.part()})
	}
}

func (w *responseWriter) extend(kind *itemKind, text string) {
	if text == "" {
		return
	}
	if w.open == nil || w.open.itemKind != kind {
		w.begin(kind, reply.Call{})
	}
	w.open.text.WriteString(text)
	w.emitOfText("delta", "delta", text)
}

func (w *responseWriter) end(status string) {
	if w.open == nil {
		return
	}
	w.emitOfText("done", w.open.textKey, w.open.text.String())
	if w.open.itemKind != callItem {
		w.emitOfContent("content_part.done", object{"part": w.open.part()})
	}
	item := w.open.describe(status)
	w.emitOfItem("output_item.done", object{"item": item})
	w.response.Output, w.open = append(w.response.Output, item), nil
}

func (w *responseWriter) emitOfItem(name string, event object) {
	event["output_index"] = len(w.response.Output)
	w.emit(name, event)
}

func (w *responseWriter) emitOfContent(name string, event object) {
	if event["item_id"] = w.open.id; w.open.itemKind != callItem {
		event["content_index"] = 0
	}
	w.emitOfItem(name, event)
}

func (w *responseWriter) emitOfText(stage, key, text string) {
	event := object{key: text}
	switch {
	case w.open.itemKind == messageItem:
		event["logprobs"] = []any{}
	case w.open.itemKind == callItem && stage == "done":
		event["name"] = w.open.call.Name
	}
	w.emitOfContent(w.open.textType+"."+stage, event)
}
