package reply

import "encoding/json"

// WireCall is a call in the JSON of OpenAI's chats, which histories, answers and streams share.
type WireCall struct {
	Index    *int   `json:"index,omitempty"` // only in a stream
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      string `json:"name,omitempty"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// Wire converts calls, or parts of them.
func Wire(calls ...Call) []WireCall {
	list := make([]WireCall, len(calls))
	for i, call := range calls {
		list[i].ID, list[i].Function.Name, list[i].Function.Arguments = call.ID, call.Name, call.Arguments
		if call.Name != "" {
			list[i].Type = "function"
		}
	}
	return list
}

// WireTool is a tool in the JSON of OpenAI's chats. The order of its fields affects the prompt.
type WireTool struct {
	Type     string   `json:"type"`
	Function Function `json:"function"`
}

// Function describes a tool to the model.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
	Strict      bool            `json:"strict,omitempty"`
}

// Wire returns the tool that f describes.
func (f Function) Wire() WireTool { return WireTool{"function", f} }
