package cli

import (
	"bufio"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// chat answers each input line in turn. A failed turn is dropped from the history, so the conversation can
// go on. Without a chat template, each line is a separate prompt.
func (r *runCommand) chat() error {
	stderr := r.cmd.ErrOrStderr()
	fmt.Fprintln(stderr, "Type /clear to start afresh, and Ctrl-D to leave.")
	lines := bufio.NewScanner(r.cmd.InOrStdin())
	var history []engine.Message
	for fmt.Fprint(stderr, "> "); lines.Scan(); fmt.Fprint(stderr, "> ") {
		var err error
		switch line := lines.Text(); {
		case strings.TrimSpace(line) == "":
		case strings.TrimSpace(line) == "/clear":
			history = nil
		case r.Raw || !r.engine.HasChatTemplate():
			err = r.runPrompt(line)
		default:
			history, err = r.turn(history, line)
		}
		if r.engine.Err() != nil {
			return r.engine.Err()
		}
		if err != nil {
			printError(stderr, err)
		}
	}
	fmt.Fprintln(stderr)
	return lines.Err()
}

func (r *runCommand) turn(history []engine.Message, question string) ([]engine.Message, error) {
	asked := append(slices.Clip(history), engine.Message{Role: "user", Content: question})
	request, err := r.engine.MessagesRequest(r.cmd.Context(), asked)
	if err != nil {
		return history, err
	}
	answer, err := r.answer(request)
	if err != nil {
		return history, err
	}
	return append(asked, engine.Message{Role: "assistant", Content: answer}), nil
}
