package reply

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
)

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// thinkingBudget checks the settings of reasoning. An effort of none is a budget of 0, which holds for models whose
// templates cannot switch reasoning off.
func (c *Conversation) thinkingBudget() (*int, error) {
	switch {
	case c.Effort != "" && !slices.Contains(efforts, c.Effort):
		return nil, refuse("reasoning_effort", "is %.64q, and must be one of %s", c.Effort, strings.Join(efforts, ", "))
	case c.ThinkingBudget != nil && *c.ThinkingBudget < 0:
		return nil, refuse("thinking_token_budget", "cannot be negative")
	case c.Effort == "none":
		return new(0), nil
	}
	return c.ThinkingBudget, nil
}

// schemaVariable gives the answer's schema to a template that has a place for it.
const schemaVariable = "answer_schema"

// templateArgs returns c.Args with the variables that the other fields stand for. Those in c.Args take precedence.
func (c *Conversation) templateArgs() json.RawMessage {
	implied := map[string]json.RawMessage{}
	if c.Effort != "" {
		thinks := []byte(strconv.FormatBool(c.Effort != "none"))
		implied["reasoning_effort"], implied["enable_thinking"], implied["thinking"] = quote(c.Effort), thinks, thinks
	}
	if json.Valid([]byte(c.AnswerSchema)) { // the guide reports one that is not
		implied[schemaVariable] = []byte(c.AnswerSchema)
	}
	var given map[string]json.RawMessage
	if len(implied) == 0 || len(c.Args) > 0 && json.Unmarshal(c.Args, &given) != nil {
		return c.Args
	}
	maps.Copy(implied, given)
	args, _ := json.Marshal(implied) // valid JSON always can be
	return args
}
