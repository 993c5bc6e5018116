package functional

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/client"
	"github.com/aloft/aloft/internal/tools/harness/input"
)

type request struct {
	When   condition               `yaml:"when"`
	Model  input.Text              `yaml:"model"`
	ID     input.Text              `yaml:"id"`
	Inputs map[string]input.Values `yaml:"inputs"`
	// Accumulated says that each response of a stream holds all of the text so far.
	Accumulated input.Text       `yaml:"accumulated"`
	Expect      map[string]check `yaml:"expect"`
	// Refused is a part of the error that the server must answer with.
	Refused input.Text `yaml:"refused"`
}

func (r request) validate() error {
	if (len(r.Expect) == 0) == (r.Refused == "") {
		return errors.New("it needs either expect or refused")
	}
	for output, c := range r.Expect {
		if err := c.validate(); err != nil {
			return fmt.Errorf("%s: %w", output, err)
		}
	}
	return nil
}

// send makes a request and checks its answer.
func (c *Case) send(ctx context.Context, server client.Triton, r request, log io.Writer) error {
	model := cmp.Or(c.expand(r.Model), "ensemble")
	fields, err := c.fields(ctx, server, model, r)
	if err != nil {
		return err
	}
	stream := slices.ContainsFunc([]string{"stream", "streaming"}, func(name string) bool {
		return slices.ContainsFunc(r.Inputs[name].Texts, func(text string) bool { return c.isTrue(input.Text(text)) })
	})
	responses, err := server.Generate(ctx, model, fields, stream)
	fmt.Fprintf(log, "%s was sent %v\n  and answered %v (error: %v)\n", model, fields, responses, err)
	refusal, refused := errors.AsType[client.RefusalError](err)
	switch want := c.expand(r.Refused); {
	case err != nil && !refused:
		return err
	case refused && want != "" && strings.Contains(string(refusal), want):
		return nil
	case refused:
		return CheckError(refusal)
	case want != "":
		return failure("it was answered, and should be refused with %q", want)
	}
	outputs, err := gather(responses, stream && c.isTrue(r.Accumulated))
	for _, name := range slices.Sorted(maps.Keys(r.Expect)) {
		err = errors.Join(err, c.check(name, r.Expect[name], outputs[name]))
	}
	return err
}

// fields converts the inputs to the types that the model declares. It rejects unknown names, which the
// route would ignore.
func (c *Case) fields(ctx context.Context, server client.Triton, model string, r request) (map[string]any, error) {
	types, err := server.InputTypes(ctx, model)
	if err != nil {
		return nil, err
	}
	fields := map[string]any{}
	for name, given := range r.Inputs {
		if types[name] == "" {
			return nil, fmt.Errorf("%s has no input %s; %s", model, name, input.Nearest(name, slices.Collect(maps.Keys(types))))
		}
		values := make([]any, len(given.Texts))
		for i, text := range given.Texts {
			if values[i], err = typed(c.expand(input.Text(text)), types[name]); err != nil {
				return nil, fmt.Errorf("the input %s is of the type %s: %w", name, types[name], err)
			}
		}
		if fields[name] = values; !given.IsList && len(values) == 1 {
			fields[name] = values[0]
		}
	}
	if r.ID != "" {
		fields["id"] = c.expand(r.ID)
	}
	return fields, nil
}

func typed(text, datatype string) (any, error) {
	switch datatype {
	case "BYTES":
		return text, nil
	case "BOOL":
		return strconv.ParseBool(text)
	}
	var number json.Number
	err := json.Unmarshal([]byte(text), &number)
	return number, err
}

// gather returns each output's values, row by row. It joins the chunks of a streamed text.
func gather(responses []map[string]any, accumulated bool) (map[string][]string, error) {
	rows := map[string]map[string][]string{} // by a key that sorts as the rows do
	for _, response := range responses {
		key := fmt.Sprintf("%9v%9v", cmp.Or[any](response["batch_index"], 0), cmp.Or[any](response["sequence_index"], 0))
		if rows[key] == nil {
			rows[key] = map[string][]string{}
		}
		for name, value := range response {
			values, soFar := flatten(value), rows[key][name]
			switch {
			case name == "text_output" && len(values) == 1 && len(soFar) == 1 && !accumulated:
				values[0] = soFar[0] + values[0]
			case name == "text_output" && len(values) == 1 && len(soFar) == 1 && !strings.HasPrefix(values[0], soFar[0]):
				return nil, failure("the text should accumulate, and %q came after %q", values[0], soFar[0])
			case !slices.Contains([]string{"text_output", "id", "model_name", "model_version"}, name):
				values = append(soFar, values...)
			}
			rows[key][name] = values
		}
	}
	outputs := map[string][]string{}
	for _, key := range slices.Sorted(maps.Keys(rows)) {
		for name, values := range rows[key] {
			outputs[name] = append(outputs[name], values...)
		}
	}
	return outputs, nil
}

func flatten(value any) (texts []string) {
	list, isList := value.([]any)
	if !isList {
		return []string{fmt.Sprint(value)}
	}
	for _, item := range list {
		texts = append(texts, flatten(item)...)
	}
	return texts
}
