package anthropic

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"strings"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/text/reply"
)

// signature stands where Anthropic signs a block of thinking. Clients drop a block that has none, and nothing checks it.
const signature = "unsigned"

// blockKinds has the wire names for each kind of block, and for its deltas.
var blockKinds = map[serve.BlockKind]struct{ blockType, deltaType, deltaKey string }{
	serve.ReasoningBlock: {"thinking", "thinking_delta", "thinking"},
	serve.TextBlock:      {"text", "text_delta", "text"},
	serve.CallBlock:      {"tool_use", "input_json_delta", "partial_json"},
}

// outputBlock is a content block as far as it has been written.
type outputBlock struct {
	kind serve.BlockKind
	call reply.Call
	text strings.Builder
}

func (b *outputBlock) describe() object {
	names, text := blockKinds[b.kind], b.text.String()
	switch b.kind {
	case serve.CallBlock:
		if !json.Valid([]byte(text)) { // the call has just begun, or was cut short
			text = "{}"
		}
		return object{"type": names.blockType, "id": b.call.ID, "name": b.call.Name, "input": json.RawMessage(text)}
	case serve.ReasoningBlock:
		return object{"type": names.blockType, names.deltaKey: text, "signature": signature}
	}
	return object{"type": names.blockType, names.deltaKey: text}
}

// writer sends a reply as one message, or as the events that build one.
type writer struct {
	call       *serve.Call
	generation *serve.Generation
	message    object
	// fillsContext means that the context, and not max_tokens, limits the output.
	fillsContext bool
	err          error // the first from writing an event
}

func newWriter(c *serve.Call, generation *serve.Generation, model string, fillsContext bool) *writer {
	w := &writer{call: c, generation: generation, fillsContext: fillsContext}
	// Clients merge messages that share an id, and one client's calls may share the X-Request-Id.
	w.message = object{"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": model,
		"content": []object{}, "stop_reason": nil, "stop_sequence": nil, "usage": w.usage()}
	return w
}

func (w *writer) sendWhole() error {
	if err := w.generation.Each(func(*serve.Output) error { return nil }); err != nil {
		return err
	}
	var blocks []*outputBlock
	(&serve.Blocks{
		Begin: func(kind serve.BlockKind, call reply.Call) {
			blocks = append(blocks, &outputBlock{kind: kind, call: call})
		},
		Extend: func(text string) { blocks[len(blocks)-1].text.WriteString(text) },
	}).Add(w.generation.Results[0].Outputs[0].Reply)
	content := make([]object, len(blocks))
	for i, b := range blocks {
		content[i] = b.describe()
	}
	w.message["content"], w.message["usage"] = content, w.usage()
	w.message["stop_reason"], w.message["stop_sequence"] = w.stop()
	return w.call.JSON(w.message)
}

func (w *writer) sendEvents() error {
	if err := w.call.StartEvents(); err != nil {
		return err
	}
	var open serve.BlockKind
	index := -1
	end := func() {
		if open == serve.ReasoningBlock {
			w.emit("content_block_delta", object{"index": index, "delta": object{"type": "signature_delta", "signature": signature}})
		}
		if index >= 0 {
			w.emit("content_block_stop", object{"index": index})
		}
	}
	blocks := serve.Blocks{
		Begin: func(kind serve.BlockKind, call reply.Call) {
			end()
			open, index = kind, index+1
			block := (&outputBlock{kind: kind, call: call}).describe()
			if kind == serve.ReasoningBlock {
				block["signature"] = "" // some clients append the delta to it
			}
			w.emit("content_block_start", object{"index": index, "content_block": block})
		},
		Extend: func(text string) {
			names := blockKinds[open]
			w.emit("content_block_delta", object{"index": index, "delta": object{"type": names.deltaType, names.deltaKey: text}})
		},
	}
	w.emit("message_start", object{"message": w.message})
	err := w.flush()
	if err == nil {
		err = w.generation.Each(func(output *serve.Output) error {
			blocks.Add(output.Reply)
			return w.flush()
		})
	}
	if err != nil {
		return err
	}
	end()
	reason, sequence := w.stop()
	w.emit("message_delta", object{"delta": object{"stop_reason": reason, "stop_sequence": sequence}, "usage": w.usage()})
	w.emit("message_stop", object{})
	return w.flush()
}

func (w *writer) emit(name string, event object) {
	event["type"] = name
	w.err = cmp.Or(w.err, w.call.NamedEvent(name, event))
}

func (w *writer) flush() error { return cmp.Or(w.err, w.call.Flush()) }

// stop says why the finished reply ended, and gives the stop sequence if that was the reason.
func (w *writer) stop() (reason string, sequence *string) {
	switch output := &w.generation.Results[0].Outputs[0]; {
	case output.FinishReason() == "tool_calls":
		return "tool_use", nil
	case output.Stop != "":
		return "stop_sequence", &output.Stop
	case output.FinishReason() != "length":
		return "end_turn", nil
	case w.fillsContext:
		return "model_context_window_exceeded", nil
	}
	return "max_tokens", nil
}

// usage leaves the cached tokens out of input_tokens, as Anthropic does. They are known only at the end.
func (w *writer) usage() object {
	counts := w.generation.Usage()
	return object{
		"input_tokens": counts.Prompt - counts.Cached, "cache_read_input_tokens": counts.Cached, "cache_creation_input_tokens": 0,
		"output_tokens": counts.Output, "output_tokens_details": object{"thinking_tokens": counts.Reasoning},
	}
}
