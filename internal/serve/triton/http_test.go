package triton

import (
	"bytes"
	"compress/gzip"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve"
)

const generateRoute = "/v2/models/ensemble/generate"

func TestGenerateStreamJoinsToGenerate(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	const body = `{"id": "x", "text_input": "we sail", "bad_words": "", "label": 1,
		"parameters": {"max_tokens": 300, "end_id": -1, "top_k": 300, "random_seed": 7, "exclude_input_in_output": true, "stream": %v}}`
	whole := f.Post(generateRoute, body, false).JSON()
	events, _ := f.Post(generateRoute+"_stream", body, true).Events()
	var joined strings.Builder
	for _, event := range events {
		joined.WriteString(event.At("text_output").String())
	}
	if text := whole.At("text_output").String(); len(text) < 300 || joined.String() != text || whole.At("id").String() != "x" {
		t.Errorf("got %v and %q", whole, joined.String())
	}
	for _, name := range []string{
		`nv_inference_request_success{model="ensemble",version="1"}`, `nv_inference_count{model="tensorrt_llm",version="1"}`,
		`nv_llm_output_token_len_bucket{model="tensorrt_llm",response_metric_type="total_output_tokens",version="1",le="500"}`,
	} {
		if got := f.Metric(name); got != 2 {
			t.Errorf("%s is %v", name, got)
		}
	}
	took := func(model string) float64 {
		return f.Metric(`nv_inference_request_duration_us{model="` + model + `",version="1"}`)
	}
	if whole, steps := took("ensemble"), took("preprocessing")+took("tensorrt_llm")+took("postprocessing"); steps < whole || steps > 1.9*whole {
		t.Errorf("the ensemble took %v µs, and its steps %v", whole, steps)
	}
}

func TestErrors(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	const text, ids = `{"text_input": "a", "max_tokens": 1, `, `{"input_ids": [5], "input_lengths": 1, "request_output_len": 1, `
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{"/v2/models/absent/generate", `{}`, 404, `no model "absent"`},
		{"/v2/models/ensemble/versions/2/generate", `{}`, 404, "only version 1"},
		{"/v2/models/ensemble/config", ``, 405, "takes GET"},
		{generateRoute, `[`, 400, "not JSON"},
		{generateRoute, `{"text_input": "a"}`, 400, "max_tokens is required"},
		{generateRoute, text + `"temperature": -1}`, 400, "temperature is -1"},
		{generateRoute, text + `"top_k": 4294967297}`, 400, "not a valid int32"},
		{generateRoute, text + `"stream": true}`, 400, "needs generate_stream"},
		{generateRoute, text + `"top_k": [1, 2]}`, 400, "rows"},
		{generateRoute + "_stream", text + `"guided_decoding_guide": "a"}`, 400, "needs a guided_decoding_guide_type"},
		{generateRoute, text + `"guided_decoding_guide_type": "regex"}`, 400, "missing or empty"},
		{generateRoute, text + `"guided_decoding_guide_type": "xml"}`, 400, "must be json, json_schema"},
		{generateRoute, text + `"guided_decoding_guide_type": "regex", "guided_decoding_guide": "("}`, 400, "missing closing )"},
		{generateRoute + "_stream", text + `"lookahead_window_size": 4}`, 400, "is for lookahead decoding"},
		{"/v2/models/tensorrt_llm/generate", ids + `"bad_words_list": [5, 6, 2, 1]}`, 400, "offsets must rise"},
		{"/v2/models/tensorrt_llm/generate", ids + `"bad_words_list": [5, 6, 2]}`, 400, "calls for 2"},
		{"/v2/models/postprocessing/generate", `{"TOKENS_BATCH": [5], "SEQUENCE_LENGTH": 2}`, 400, "beam of 1 ids"},
		{"/v2/models/ensemble/infer", `{"inputs": [{"name": "seed", "parameters": {"binary_data_size": 8}}]}`, 400, "0 bytes are left"},
		{"/v2/repository/models/..%2Fx/load", ``, 400, "not that of a folder"},
		{"/v2/repository/models/absent/load", ``, 404, "no model"},
	} {
		if r := f.Post(c.path, c.body); r.Status != c.status || !strings.Contains(r.JSON().At("error").String(), c.want) {
			t.Errorf("%s %s: got %d %s", c.path, c.body, r.Status, r.Text())
		}
	}
	var bomb bytes.Buffer
	w := gzip.NewWriter(&bomb)
	must(w.Write(make([]byte, serve.MaxBodyBytes+1)))
	w.Close()
	f.Header.Set("Content-Encoding", "gzip")
	if r := f.Post(generateRoute, bomb.String()); r.Status != 413 {
		t.Errorf("a body that expands past the limit got %d %s", r.Status, r.Text())
	}
}
