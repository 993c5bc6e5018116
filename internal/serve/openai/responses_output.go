package openai

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"slices"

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
	request    *responseRequest
	stored     *responseStore
	response   responseObject
	blocks     serve.Blocks
	open       *outputItem // or nil

	streams bool
	events  int
	err     error // the first from writing an event
}

func newResponseWriter(c *serve.Call, generation *serve.Generation, model string, r *responseRequest, stored *responseStore) *responseWriter {
	// The id opens a stored response, so it is not the call's, which is logged and which a client may choose.
	w := &responseWriter{call: c, generation: generation, request: r, stored: stored, response: responseObject{
		ID: "resp_" + rand.Text(), Object: "response", CreatedAt: c.Arrived.Unix(), Model: model, Status: "in_progress", Output: []object{}, responseEcho: r.echo,
	}}
	w.blocks = serve.Blocks{Begin: w.begin, Extend: w.extend}
	return w
}

func (w *responseWriter) sendWhole() error {
	if err := w.generation.Each(func(*serve.Output) error { return nil }); err != nil {
		return err
	}
	output := &w.generation.Results[0].Outputs[0]
	w.blocks.Add(output.Reply)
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
			w.blocks.Add(output.Reply)
			return w.flush()
		})
	}
	if err == nil {
		w.finish(&w.generation.Results[0].Outputs[0])
	} else {
		w.response.Store = false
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

func (w *responseWriter) finish(output *engine.Output) {
	if w.response.Status = "completed"; output.FinishReason() == "length" {
		w.response.Status, w.response.Incomplete = "incomplete", object{"reason": "max_output_tokens"}
	}
	if w.open == nil {
		w.begin(serve.TextBlock, reply.Call{})
	}
	w.end(w.response.Status)
	counts := w.generation.Usage()
	w.response.Usage = object{
		"input_tokens": counts.Prompt, "output_tokens": counts.Output, "total_tokens": counts.Prompt + counts.Output,
		"input_tokens_details":  object{"cached_tokens": counts.Cached, "cache_write_tokens": 0},
		"output_tokens_details": object{"reasoning_tokens": counts.Reasoning},
	}
	w.response.Store = w.response.Store && w.keep()
}

// keep stores the finished response. It runs before the client learns of the end, since its next request may follow at once.
func (w *responseWriter) keep() bool {
	var body bytes.Buffer
	err := serve.WriteJSON(&body, &w.response)
	items := w.request.items
	for _, item := range w.response.Output {
		var text bytes.Buffer
		err = cmp.Or(err, serve.WriteJSON(&text, item))
		items = append(items, &storedItem{id: item["id"].(string), text: bytes.Clone(text.Bytes())})
	}
	return err == nil && w.stored.add(w.call.Key, &storedResponse{id: w.response.ID, body: bytes.Clone(body.Bytes()), items: slices.Clone(items)})
}

func (w *responseWriter) begin(kind serve.BlockKind, call reply.Call) {
	w.end("completed")
	item := &outputItem{itemKind: messageItem}
	switch kind {
	case serve.ReasoningBlock:
		item.itemKind = reasoningItem
	case serve.CallBlock:
		if item.itemKind, item.callID, item.tool = callItem, call.ID, w.request.offered.called(call.Name); item.tool.custom {
			item.itemKind = customItem
		}
	}
	w.open, item.id = item, item.idPrefix+rand.Text()
	w.emitOfItem("output_item.added", object{"item": item.describe("in_progress")})
	if !item.isCall() {
		w.emitOfContent("content_part.added", object{"part": item.part()})
	}
}

func (w *responseWriter) extend(text string) {
	if w.open.text.WriteString(text); w.open.itemKind != customItem { // whose input is known once its arguments are whole
		w.emitOfText("delta", "delta", text)
	}
}

func (w *responseWriter) end(status string) {
	if w.open == nil {
		return
	}
	content := w.open.content()
	if w.open.itemKind == customItem {
		w.emitOfText("delta", "delta", content)
	}
	w.emitOfText("done", w.open.textKey, content)
	if !w.open.isCall() {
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
	if event["item_id"] = w.open.id; !w.open.isCall() {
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
		event["name"] = w.open.tool.name
	}
	w.emitOfContent(w.open.textType+"."+stage, event)
}
