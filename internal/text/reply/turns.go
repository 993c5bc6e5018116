package reply

import (
	"encoding/json"
	"slices"
	"strings"
)

// oneCallPerTurn splits each turn with several calls into turns with one, each followed by its result. It is for
// templates that would drop the later calls or fail on them.
func oneCallPerTurn(messages []message) (split []message) {
	for len(messages) > 0 {
		turn, end := messages[0], 1
		if len(turn.calls) < 2 {
			split, messages = append(split, turn), messages[1:]
			continue
		}
		results := map[string][]message{}
		for ; end < len(messages) && messages[end].role == "tool"; end++ {
			results[messages[end].answers] = append(results[messages[end].answers], messages[end])
		}
		for _, call := range turn.calls {
			part := turn
			part.calls, turn = []Call{call}, newMessage("assistant", "")
			split = append(split, part)
			if own := results[call.ID]; len(own) > 0 {
				split, results[call.ID] = append(split, own[0]), own[1:]
			}
		}
		for _, m := range messages[1:end] { // those that answer none of the calls
			if left := results[m.answers]; len(left) > 0 {
				split, results[m.answers] = append(split, left[0]), left[1:]
			}
		}
		messages = messages[end:]
	}
	return split
}

// resultsAsText puts each run of results into one user message, with the user's own if that follows, since a template
// may insist that the roles alternate.
func resultsAsText(messages []message) (joined []message) {
	for len(messages) > 0 {
		var results []string
		for ; len(messages) > 0 && messages[0].role == "tool"; messages = messages[1:] {
			results = append(results, "<tool_response>\n"+messages[0].text()+"\n</tool_response>")
		}
		text := strings.Join(results, "\n")
		switch {
		case results == nil:
			joined, messages = append(joined, messages[0]), messages[1:]
		case len(messages) > 0 && messages[0].role == "user":
			messages[0].prepend(text + "\n\n")
		default:
			joined = append(joined, newMessage("user", text))
		}
	}
	return joined
}

// usersInResults appends a user's message that follows a result to that result. Coding agents send reminders and
// interruptions there.
func usersInResults(messages []message) (joined []message) {
	for len(messages) > 0 {
		m, texts := messages[0], []string{messages[0].text()}
		for messages = messages[1:]; m.role == "tool" && len(messages) > 0 && messages[0].role == "user"; messages = messages[1:] {
			texts = append(texts, messages[0].text())
		}
		if len(texts) > 1 {
			m.object["content"] = quote(strings.Join(texts, "\n\n"))
		}
		joined = append(joined, m)
	}
	return joined
}

func newMessage(role, content string) message {
	return message{object: object{"role": quote(role), "content": quote(content)}, keys: []string{"role", "content", "tool_calls"}, role: role}
}

// text returns the content as a string: itself, its text parts on lines of their own, or else its JSON.
func (m *message) text() (text string) {
	var parts []struct{ Text *string }
	if m.read("content", &text) {
		return text
	}
	if json.Unmarshal(m.object["content"], &parts) != nil || slices.ContainsFunc(parts, func(part struct{ Text *string }) bool { return part.Text == nil }) {
		return string(m.object["content"])
	}
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = *part.Text
	}
	return strings.Join(texts, "\n")
}
