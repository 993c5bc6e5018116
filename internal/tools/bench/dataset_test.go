package bench

import (
	"reflect"
	"strings"
	"testing"
)

const someLines = `{"task_id": 0, "prompt": "lost", "input_ids": [5, 6], "output_tokens": 3}
{"task_id": 1, "logits": [7], "output_tokens": 4.0}
{"task_id": 2, "prompt": "café", "input_ids": null, "output_tokens": 5}
`

func TestDatasetsAsPeopleSaveThem(t *testing.T) {
	want := []Task{{[]int32{5, 6}, "lost", 3}, {[]int32{7}, "", 4}, {nil, "café", 5}}
	for _, text := range []string{
		someLines, "\uFEFF" + someLines, strings.ReplaceAll(someLines, "\n", "\r\n\r\n"), strings.TrimSpace(someLines),
		strings.ReplaceAll(someLines, "input_ids", "Input_IDs"),
	} {
		if d, err := ReadDataset("d", strings.NewReader(text)); err != nil || !reflect.DeepEqual(d.Tasks, want) {
			t.Errorf("%q: got %+v, %v", text, d, err)
		}
	}
}

func TestBadDatasetsNameTheLine(t *testing.T) {
	for line, want := range map[string]string{
		`{"prompt": "a"}`:                              "output_tokens must be",
		`{"prompt": "a", "output_tokens": 1.5}`:        "output_tokens must be",
		`{"prompt": "a", "output_tokens": 1e30}`:       "output_tokens must be",
		`{"prompt": "a", "output_tokens": "7"}`:        "output_tokens cannot hold a JSON string",
		`{"input_ids": [], "output_tokens": 1}`:        "expected input_ids or a prompt",
		`{"input_ids": [5, null], "output_tokens": 1}`: "input_ids must hold",
		"{\"prompt\": \"\xe9\", \"output_tokens\": 1}": "the text is not valid UTF-8",
		`[1]`:         "a line cannot hold a JSON array",
		`{"prompt": `: "not JSON",
	} {
		if _, err := ReadDataset("d", strings.NewReader(someLines+"\n"+line)); err == nil || !strings.Contains(err.Error(), "d: line 5: "+want) {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}

func FuzzDataset(f *testing.F) {
	f.Add(someLines)
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ReadDataset("d", strings.NewReader(text))
		for i := 0; err == nil && i < len(d.Tasks); i++ {
			if task := d.Tasks[i]; task.OutputLen < 1 || len(task.IDs)+len(task.Text) == 0 {
				t.Errorf("accepted %+v", task)
			}
		}
	})
}
