package chat

import (
	"slices"
	"strings"
	"unicode"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/text/chat/jinja"
)

// endMark is added to the text of a final message that is to be continued, and shows where that text ends in the
// prompt. Its last space shows whether the template trims the text.
const endMark = "ALOFT_FINAL_MESSAGE_ENDS "

// markEnd adds endMark to the last text of the last message.
func markEnd(messages *jinja.List) error {
	final := messages.Items()[len(messages.Items())-1].(*jinja.Dict)
	if text, ok := member[string](final, "content"); ok {
		final.Set("content", text+endMark)
		return nil
	}
	if parts, ok := member[*jinja.List](final, "content"); ok {
		for _, item := range slices.Backward(parts.Items()) {
			if part, ok := item.(*jinja.Dict); ok {
				if text, ok := member[string](part, "text"); ok {
					part.Set("text", text+endMark)
					return nil
				}
			}
		}
	}
	return invalid.Field("continue_final_message", "needs a final message with text")
}

// cutAtEnd returns the prompt up to endMark. Where the template trims a message, the spaces before the mark go too,
// since the model has never seen them there.
func cutAtEnd(prompt string) (string, error) {
	at := strings.LastIndex(prompt, strings.TrimSpace(endMark))
	switch {
	case at < 0:
		return "", invalid.Field("continue_final_message", "cannot be used, since the chat template leaves out the end of the final message")
	case strings.HasPrefix(prompt[at:], endMark):
		return prompt[:at], nil
	}
	return strings.TrimRightFunc(prompt[:at], unicode.IsSpace), nil
}
