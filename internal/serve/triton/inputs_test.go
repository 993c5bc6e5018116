package triton

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/repository"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

const (
	tokensRoute = "/v2/models/tensorrt_llm/generate"
	fourTokens  = `{"input_ids": [5, 6, %d], "input_lengths": 3, "request_output_len": 4, "exclude_input_in_output": true, %s}`
	// ranked makes the model write 1, 2, 3 and 4.
	ranked = `"embedding_bias": [0, 400, 300, 200, 100], "presence_penalty": 1e6, `
)

// startEdited serves the five models with a change to each.
func startEdited(t *testing.T, edit func(*repository.Model)) *fixture {
	models := repository.Default("tensorrt_llm")
	for i := range models {
		edit(&models[i])
	}
	return startWith(t, serve.Config{}, nil, func() ([]repository.Model, error) { return models, nil })
}

func TestInputsReachTheEngine(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	for _, c := range []struct{ inputs, output, want string }{
		{`"end_id": 3`, "output_ids", "[1,2]"},
		{`"end_id": 1, "min_length": 2`, "output_ids", "[2,3]"},
		{`"end_id": 1, "min_tokens": 2`, "output_ids", "[2,3]"},
		{`"stop_words_list": [1, 3, 2, 3, 2, 4, -1, -1]`, "output_ids", "[1,2,3]"},
		{`"bad_words_list": [1, 2, 2, -1], "end_id": 4`, "output_ids", "[1,3,2]"},
		{`"num_return_sequences": 2, "runtime_top_k": 2`, "sequence_index", "[0,1]"},
		{`"return_num_input_tokens": true`, "num_input_tokens", "3"},
		{`"return_num_output_tokens": true`, "num_output_tokens", "4"},
		{`"return_kv_cache_reuse_stats": true`, "kv_cache_alloc_total_blocks", "1"},
		{`"retention_decode_priority": 101`, "error", "101"},
		{`"retention_token_range_starts": [0]`, "error", "as long as"},
	} {
		answer := f.Post(tokensRoute, fourTokens, 7, ranked+c.inputs).JSON()
		if got := answer.At(c.output).String(); got != c.want && (c.output != "error" || !strings.Contains(got, c.want)) {
			t.Errorf("%s: got %v, want %s", c.inputs, answer, c.want)
		}
	}
	for id, status := range map[int]int{319: 200, 320: 400, -3: 400} {
		if r := f.Post(tokensRoute, fourTokens, id, `"end_id": -1`); r.Status != status || status == 400 && !strings.Contains(r.Text(), fmt.Sprint("token id ", id)) {
			t.Errorf("id %d: got %d %s", id, r.Status, r.Text())
		}
	}
}

func TestRowsCannotMultiplyARequestWithoutBound(t *testing.T) {
	const rows = 1024
	f := startEdited(t, func(m *repository.Model) { m.MaxRows = rows })
	// column gives the first row one value, and the others another.
	column := func(name, datatype, first, rest string) string {
		return fmt.Sprintf(`{"name": %q, "datatype": %q, "shape": [%d, 1], "data": [%s%s]}`, name, datatype, rows, first, strings.Repeat(","+rest, rows-1))
	}
	long := `"` + strings.Repeat("~", 70_000) + `"`
	text, query := column("text_input", "BYTES", `"a"`, `"a"`), column("REQUEST_OUTPUT_LEN", "INT32", "1", "1")
	for _, c := range []struct {
		model, want string
		inputs      []string
	}{
		{"preprocessing", "limit of 256 MiB", []string{query, column("QUERY", "BYTES", long, `"a"`)}},
		{"preprocessing", "limit of 256 MiB", []string{query, column("QUERY", "BYTES", `"a"`, `"a"`), column("BAD_WORDS_DICT", "BYTES", long, `""`)}},
		{"ensemble", "the most is 8192", []string{text, column("max_tokens", "INT32", "1", "1"), column("num_return_sequences", "INT32", "9", "9")}},
		{"ensemble", "limit of 8192 MiB", []string{
			text, column("max_tokens", "INT32", "4000", "1"), column("num_return_sequences", "INT32", "2", "2"), column("return_generation_logits", "BOOL", "true", "false"),
		}},
	} {
		r := f.Post("/v2/models/"+c.model+"/infer", `{"inputs": [%s], "parameters": {"binary_data_output": true}}`, strings.Join(c.inputs, ","))
		if r.Status != 400 || !strings.Contains(r.Text(), c.want) {
			t.Fatalf("%s: got %d %.200q, want %q", c.model, r.Status, r.Text(), c.want)
		}
	}
}

func TestStreamedTextKeepsSentencePieceSpaces(t *testing.T) {
	dir := t.TempDir()
	const pieces = `{
		"model": {"type": "BPE", "merges": [], "ignore_merges": true, "vocab": {"<s>": 0, "</s>": 1, "▁we": 2, "▁sail": 3, "▁at": 4, "▁dawn": 5}},
		"pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
		"decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}}`
	if err := os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(pieces), 0o600); err != nil {
		t.Fatal(err)
	}
	f := startEdited(t, func(m *repository.Model) { m.Options.Tokenizer, m.Accumulate = dir, m.Kind == trtllm.BLS })
	const body = `{"text_input": "we", "max_tokens": %d, "end_id": -1, "stream": true, "presence_penalty": 1e6,
		"embedding_bias_words": ["sail", "at", "dawn"], "embedding_bias_weights": [300, 200, 100]}`
	events, _ := f.Post(generateRoute+"_stream", body, 3).Events()
	var joined strings.Builder
	for _, event := range events {
		joined.WriteString(event.At("text_output").String())
	}
	if joined.String() != " sail at dawn" {
		t.Errorf("got %v", events)
	}
	servetest.Eventually(t, "the tokens come in several events", func() bool {
		events, _ = f.Post("/v2/models/tensorrt_llm_bls/generate_stream", body, 300).Events()
		return len(events) > 1
	})
	first, last := events[0].At("text_output").String(), events[len(events)-1].At("text_output").String()
	if !strings.HasPrefix(last, first) || !strings.HasPrefix(last, " sail at dawn") {
		t.Errorf("accumulate_tokens gives %v", events)
	}
}
