package openai

import (
	"slices"
	"sort"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
)

// maxOutputRoom is the most tokens that truncation keeps free for an output that has no limit of its own.
const maxOutputRoom = 4096

// promptRoom is the length to which truncation shortens a prompt.
func promptRoom(contextLength int, maxTokens *int) int {
	if limit := valueOr(maxTokens, 0); limit > 0 {
		return contextLength - limit
	}
	return contextLength - min(contextLength/4, maxOutputRoom)
}

type renderer func([]engine.Message) (engine.Request, error)

// truncating returns a renderer that drops as few of the oldest turns as leave a prompt of at most room tokens. If no
// number of turns does, it drops all that it may.
func truncating(render renderer, room int) renderer {
	tooLong := func(request engine.Request, err error) bool {
		if err != nil {
			return serve.AsError(err).Code == serve.ContextLengthExceeded
		}
		return len(request.Prompt) > room
	}
	return func(messages []engine.Message) (engine.Request, error) {
		if request, err := render(messages); !tooLong(request, err) {
			return request, err
		}
		cuts, question := cutsOf(messages)
		without := func(cut int) (kept []engine.Message) {
			for i, message := range messages {
				if i >= cut || i == question || isSystem(message) {
					kept = append(kept, message)
				}
			}
			return kept
		}
		i := sort.Search(len(cuts)-1, func(i int) bool { return !tooLong(render(without(cuts[i]))) })
		return render(without(cuts[i]))
	}
}

// cutsOf returns the indexes, from 0 up, at which a conversation can start without separating a tool's result from its
// call. It also returns the index of the last user message, which must stay, or -1. Up to that message a cut is at a
// user's turn, and after it at an assistant's.
func cutsOf(messages []engine.Message) (cuts []int, question int) {
	question = -1
	for i, message := range slices.Backward(messages) {
		if message.Role == "user" {
			question = i
			break
		}
	}
	cuts = []int{0}
	for i := 1; i < len(messages); i++ {
		role, before := messages[i].Role, messages[i-1].Role
		if role == "user" || i > question && role == "assistant" && before == "tool" {
			cuts = append(cuts, i)
		}
	}
	return cuts, question
}
