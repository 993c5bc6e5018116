package openai

import "strings"

// itemKind holds the wire names of one kind of output item.
type itemKind struct{ itemType, idPrefix, textType, textKey string }

var (
	reasoningItem = &itemKind{"reasoning", "rs_", "reasoning_text", "text"}
	messageItem   = &itemKind{"message", "msg_", "output_text", "text"}
	callItem      = &itemKind{"function_call", "fc_", "function_call_arguments", "arguments"}
	customItem    = &itemKind{"custom_tool_call", "ctc_", "custom_tool_call_input", "input"}
)

// outputItem is reasoning, a message or a call, as far as it has been written.
type outputItem struct {
	*itemKind
	id string
	// callID and tool are set for a call.
	callID string
	tool   responseTool
	text   strings.Builder
}

func (i *outputItem) isCall() bool { return i.itemKind == callItem || i.itemKind == customItem }

func (i *outputItem) content() string {
	if i.itemKind == customItem {
		return unwrapInput(i.text.String())
	}
	return i.text.String()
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
	default:
		item["call_id"], item["name"], item[i.textKey] = i.callID, i.tool.name, i.content()
		if i.tool.namespace != "" {
			item["namespace"] = i.tool.namespace
		}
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
