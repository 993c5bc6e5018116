package bench

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/batch"
)

// Dataset is a list of requests in trtllm-bench's JSON Lines.
type Dataset struct {
	Name  string `json:"name"`
	Tasks []Task `json:"-"`
	// lines has the line that each task came from.
	lines []int
}

// ReadDataset reads lines that hold output_tokens, and either input_ids or a prompt.
func ReadDataset(name string, r io.Reader) (*Dataset, error) {
	lines, err := batch.Read(r)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	d := &Dataset{Name: name}
	for _, line := range lines {
		task, err := parseTask(line.Text)
		if err != nil {
			return nil, fmt.Errorf("%s: line %d: %w", name, line.Number, err)
		}
		d.Tasks, d.lines = append(d.Tasks, task), append(d.lines, line.Number)
	}
	return d, nil
}

func parseTask(text []byte) (Task, error) {
	var line struct {
		InputIDs []*int32 `json:"input_ids"`
		// Logits is the older name of InputIDs.
		Logits []*int32 `json:"logits"`
		Prompt string   `json:"prompt"`
		// A data frame may have written the count as 4.0.
		OutputTokens float64 `json:"output_tokens"`
	}
	err := json.Unmarshal(text, &line)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return Task{}, fmt.Errorf("%s cannot hold a JSON %.64s", cmp.Or(wrong.Field, "a line"), wrong.Value)
	}
	if err != nil {
		return Task{}, fmt.Errorf("not JSON: %w", err)
	}
	if len(line.InputIDs) == 0 {
		line.InputIDs = line.Logits
	}
	task := Task{Text: line.Prompt, OutputLen: int(min(line.OutputTokens, maxCaseTokens))}
	for _, id := range line.InputIDs {
		if id == nil || *id < 0 {
			return Task{}, errors.New("input_ids must hold whole numbers from 0")
		}
		task.IDs = append(task.IDs, *id)
	}
	switch {
	case !utf8.Valid(text):
		return Task{}, errors.New("the text is not valid UTF-8")
	case task.IDs == nil && task.Text == "":
		return Task{}, errors.New("expected input_ids or a prompt")
	case task.OutputLen < 1 || float64(task.OutputLen) != line.OutputTokens:
		return Task{}, fmt.Errorf("output_tokens must be a whole number from 1 to %d", maxCaseTokens)
	}
	return task, nil
}

// encode tokenizes the first count tasks, and rejects any that exceeds the context length.
func (d *Dataset) encode(e *engine.Engine, count int) (err error) {
	for i := range count {
		task := &d.Tasks[i]
		if task.IDs == nil {
			task.IDs, err = e.Encode(task.Text, true)
		}
		if limit := e.Info.MaxSeqLen; len(task.IDs)+task.OutputLen > limit {
			err = fmt.Errorf("a prompt of %d tokens and an output of %d pass the context of %d", len(task.IDs), task.OutputLen, limit)
		}
		if err != nil {
			return fmt.Errorf("%s: line %d: %w", d.Name, d.lines[i], err)
		}
	}
	return nil
}

// Use makes the cases send the dataset's first requests instead of random ones.
func (d *Dataset) Use(cases []Case) error {
	for i := range cases {
		c := &cases[i]
		if c.Requests > len(d.Tasks) {
			return fmt.Errorf("--requests is %d, and %s holds %d", c.Requests, d.Name, len(d.Tasks))
		}
		c.Dataset, c.InputLen, c.OutputLen = d, 0, 0
	}
	return nil
}
