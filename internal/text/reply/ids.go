package reply

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
)

// This file turns the ids that clients have for calls into those that a template or a model needs.

var shortID = regexp.MustCompile(`^[[:alnum:]]{9}$`)

func (f *Format) id(given string) string {
	if !f.shortIDs || shortID.MatchString(given) {
		return given
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(given)))[:9]
}

const numberedPrefix = "functions."

// namesCallsByNumber reports whether a call starts with functions.NAME:INDEX, as Kimi K2's does. That text is the id
// by which the model knows which call a result answers.
func (s *syntax) namesCallsByNumber() bool {
	return strings.HasSuffix(s.first[0].text, numberedPrefix) && strings.HasPrefix(s.beforeArguments[0].text, ":"+indexSlot)
}

// numberedIDs gives the calls of a conversation such ids, and gives each result the id of its call.
type numberedIDs struct {
	calls int
	// byGivenID is for the latest turn with calls, since some clients use the same ids in every turn.
	byGivenID map[string]string
}

func (n *numberedIDs) rename(m *message, template printing) {
	m.answers = cmp.Or(n.byGivenID[m.answers], m.answers)
	if len(m.calls) > 0 {
		n.byGivenID = map[string]string{}
	}
	for i := range m.calls {
		call := &m.calls[i]
		if template.callsAsText { // the model counts through the conversation, and a template that prints calls counts within a turn
			call.Index = n.calls
		}
		id := fmt.Sprintf("%s%s:%d", numberedPrefix, call.Name, call.Index)
		n.byGivenID[call.ID], call.ID = id, id
		n.calls++
	}
}
