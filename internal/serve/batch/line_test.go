package batch

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/aloft/aloft/internal/runtime/generation"
)

func someDefaults() Defaults {
	var d Defaults
	d.MaxTokens, d.Temperature = 8, new(0.5)
	d.Stop, d.LogitBias = []string{"a", "b"}, map[int32]float64{1: 1}
	return d
}

func TestLineOverridesOnlyItsOwnKeys(t *testing.T) {
	defaults := someDefaults()
	got, err := parseLine([]byte(`{"prompt": "hi", "Max-Tokens": 3.0, "temperature": null, "stop": "x", "logit_bias": {"2": -1},
		"early_stopping": true, "timeout": "1.5s", "retention": [{"end": 9, "duration": "1m"}], "raw": true}`), defaults)
	want := line{Prompt: new("hi"), maxTokens: new(3), Defaults: someDefaults()}
	want.MaxTokens, want.Stop, want.LogitBias, want.Raw = 3, []string{"x"}, map[int32]float64{2: -1}, true
	want.EarlyStopping, want.Timeout = 1, generation.Duration(1500*time.Millisecond)
	want.Retention = []generation.Retention{{End: 9, Duration: generation.Duration(time.Minute)}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
	if !reflect.DeepEqual(defaults, someDefaults()) {
		t.Errorf("the defaults became %+v", defaults)
	}
}

func TestBadLinesNameTheirFault(t *testing.T) {
	for text, want := range map[string]string{
		`{"prompt": "hi"`:                    "not JSON",
		`{"prompt": "a"} {"prompt": "b"}`:    "not JSON",
		`["hi"]`:                             "found a JSON array",
		"{\"prompt\": \"caf\xe9\"}":          "UTF-8",
		`{"temprature": 1}`:                  `unknown key "temprature"`,
		`{"prompt": "a", "Prompt": "b"}`:     "prompt is given twice",
		`{"max_tokens": 1.5}`:                "max_tokens: expected a whole number, and found a JSON number 1.5",
		`{"prompt": ["a"]}`:                  "prompt: expected a string",
		`{"prompt_ids": [4294967296]}`:       "prompt_ids: expected a token id",
		`{"prompt_ids": [5, null]}`:          "prompt_ids: expected token ids, and found a JSON null",
		`{"bad_word_ids": [[null]]}`:         "bad_word_ids: expected token ids, and found a JSON null",
		`{"seed": -1}`:                       "seed: expected a whole number from 0",
		`{"timeout": 30}`:                    "timeout: expected a time",
		`{"timeout": "soon"}`:                "timeout: ",
		`{"early_stopping": 7}`:              "early_stopping: must be true, false or never",
		`{"retention": [{"priorty": 1}]}`:    "priorty",
		`{"x":` + strings.Repeat("[", 1<<20): "not JSON",
	} {
		if _, err := parseLine([]byte(text), Defaults{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v, want %q", text, err, want)
		}
	}
}

func TestReadTakesFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "{\"prompt\": \"é\"}\n\n{}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	want := []Line{{1, []byte(`{"prompt": "é"}`)}, {3, []byte("{}")}}
	for _, text := range []string{clean, "\uFEFF" + clean, utf16, strings.ReplaceAll(clean, "\n", " \r\n"), strings.TrimSpace(clean)} {
		if got, err := Read(strings.NewReader(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	if _, err := ReadText(strings.NewReader("12345"), 4); err == nil || !strings.Contains(err.Error(), "limit of 4 B") {
		t.Errorf("past the limit: got %v", err)
	}
}

func TestFilePastTheLimitIsRefusedUnread(t *testing.T) {
	file, err := fstest.MapFS{"input": {Data: []byte("12345")}}.Open("input")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := ReadText(file, 4); err == nil || !strings.Contains(err.Error(), "limit of 4 B") {
		t.Errorf("past the limit: got %v", err)
	}
	if text, err := ReadText(file, 5); string(text) != "12345" {
		t.Errorf("the refusal left %q, %v", text, err)
	}
}

func FuzzParseLine(f *testing.F) {
	f.Add(`{"prompt": "hi", "stop": "x", "max_tokens": 1, "temperature": 2, "logit_bias": {"2": -1}, "early_stopping": "never"}`)
	f.Add(`{"messages": [{"role": "user"}], "stop": ["c"], "retention": [{"duration": "1s"}], "": null}`)
	f.Add(`{"custom_id": {"a": 1}, "id": "\ud800", "method": "POST", "url": "/v1/responses", "body": {"input": "a"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		var stored bytes.Buffer
		for _, openAI := range []bool{false, true} {
			result := Result{openAI: openAI, Err: errors.New(text)}
			result.labels, _ = readLabels([]byte(text))
			stored.Reset()
			if err := result.WriteJSON(&stored); err != nil || !json.Valid(stored.Bytes()) || bytes.Count(stored.Bytes(), []byte("\n")) != 1 {
				t.Errorf("the line's error is written as %q: %v", &stored, err)
			}
		}
		if c, err := parseCall([]byte(text)); err == nil {
			c.addDefaults(map[string]json.RawMessage{"max_tokens": []byte("1")})
		}
		defaults := someDefaults()
		_, err := parseLine([]byte(text), defaults)
		if !reflect.DeepEqual(defaults, someDefaults()) {
			t.Errorf("the defaults became %+v, with error %v", defaults, err)
		}
	})
}
