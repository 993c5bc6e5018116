package openai

import (
	"strings"

	"github.com/aloft/aloft/internal/text/reply"
)

// itemKind holds the wire names of one kind of output item.
type itemKind struct{ itemType, idPrefix, textType, textKey string }

var (
	reasoningItem = &itemKind{"reasoning", "rs_", "reasoning_text", "text"}
	messageItem   = &itemKind{"message", "msg_", "output_text", "text"}
	callItem      = &itemKind{"function_call", "fc_", "function_call_arguments", "arguments"}
)

// outputItem is reasoning, a message or a call, as far as it has been written.
type outputItem struct {
	*itemKind
	id   string
	call reply.Call
	text strings.Builder
}

func (i *outputItem) describe(status string) object {
	item := object{"type": i.itemType, "id": i.id, "status": status}
	content := []object{}
	if status != "in_progress" {
		content = append(content, i.part())
	}
	switch i.itemKind {
	case reasoningItem:
		item["content"], item["summary"] = content, []any{}
	case messageItem:
		item["content"], item["role"] = content, "assistant"
	case callItem:
		item["call_id"], item["name"], item["arguments"] = i.call.ID, i.call.Name, i.text.String()
	}
	return item
}

func (i *outputItem) part() object {
	part := object{"type": i.textType, "text": i.text.String()}
	if i.itemKind == messageItem {
		part["annotations"], part["logprobs"] = []any{}, []any{}
	}
	return part
}
