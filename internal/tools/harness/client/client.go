// Package client speaks Triton's HTTP protocol, to aloft or to Triton itself.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

const maxAnswerBytes = 256 << 20

// Triton is a client of a server that speaks Triton's protocol.
type Triton struct {
	URL string
	// MetricsURL defaults to /metrics under URL.
	MetricsURL string
}

// RefusalError is an error that the server answered with.
type RefusalError string

func (r RefusalError) Error() string { return string(r) }

// CheckURL refuses what is not the address of an HTTP server.
func CheckURL(address string) error {
	if u, err := url.Parse(address); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return fmt.Errorf("%q must be like http://localhost:8000", address)
	}
	return nil
}

// Tensor is an input or an output of infer.
type Tensor struct {
	Name  string  `json:"name"`
	Type  string  `json:"datatype"`
	Shape []int   `json:"shape"`
	Data  []int32 `json:"data"`
}

// Ready fails unless the server would take requests.
func (t Triton) Ready(ctx context.Context) error {
	_, err := call(ctx, t.route("health", "ready"), nil)
	return err
}

// InputTypes returns the datatype of each of a model's inputs.
func (t Triton) InputTypes(ctx context.Context, model string) (map[string]string, error) {
	var metadata struct{ Inputs []Tensor }
	answer, err := call(ctx, t.route("models", model), nil)
	if err == nil {
		err = json.Unmarshal(answer, &metadata)
	}
	types := map[string]string{}
	for _, input := range metadata.Inputs {
		types[input.Name] = input.Type
	}
	return types, err
}

// Infer calls a model and returns one integer output.
func (t Triton) Infer(ctx context.Context, model string, inputs []Tensor, output string) ([]int32, error) {
	answer, err := call(ctx, t.route("models", model, "infer"), map[string]any{"inputs": inputs, "outputs": []map[string]string{{"name": output}}})
	if err != nil {
		return nil, err
	}
	var response struct{ Outputs [1]Tensor }
	err = json.Unmarshal(answer, &response)
	return response.Outputs[0].Data, err
}

// Generate returns a model's response or, for a stream, all of them. Their numbers are json.Number.
func (t Triton) Generate(ctx context.Context, model string, fields map[string]any, stream bool) (responses []map[string]any, err error) {
	route := "generate"
	if stream {
		route = "generate_stream"
	}
	answer, err := call(ctx, t.route("models", model, route), fields)
	if err != nil {
		return nil, err
	}
	events := [][]byte{answer}
	if stream {
		events = nil
		for line := range bytes.Lines(answer) {
			if event, isData := bytes.CutPrefix(line, []byte("data:")); isData {
				events = append(events, event)
			}
		}
	}
	for _, event := range events {
		var response map[string]any
		decoder := json.NewDecoder(bytes.NewReader(event))
		decoder.UseNumber()
		if err := decoder.Decode(&response); err != nil {
			return nil, fmt.Errorf("%s answered %.100q, which is no JSON object", route, event)
		}
		if cause, failed := response["error"]; failed {
			return nil, RefusalError(fmt.Sprint(cause))
		}
		responses = append(responses, response)
	}
	return responses, nil
}

// Metrics are a server's counters and gauges at one moment.
type Metrics map[string]*dto.MetricFamily

// Metrics reads the server's metrics.
func (t Triton) Metrics(ctx context.Context) (Metrics, error) {
	answer, err := call(ctx, cmp.Or(t.MetricsURL, strings.TrimRight(t.URL, "/")+"/metrics"), nil)
	if err != nil { // not a RefusalError, since it says nothing about the test
		return nil, fmt.Errorf("reading the metrics, which Triton has at --metrics-url http://HOST:8002/metrics: %s", err.Error())
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	return parser.TextToMetricFamilies(bytes.NewReader(answer))
}

// Sum adds up the series of a name that have the labels, and reports whether there are any.
func (m Metrics) Sum(name string, labels map[string]string) (sum float64, found bool) {
	for _, series := range m[name].GetMetric() {
		matching := 0
		for _, label := range series.GetLabel() {
			if value, wanted := labels[label.GetName()]; wanted && value == label.GetValue() {
				matching++
			}
		}
		if matching == len(labels) {
			sum, found = sum+series.GetCounter().GetValue()+series.GetGauge().GetValue()+series.GetUntyped().GetValue(), true
		}
	}
	return sum, found
}

func (t Triton) route(parts ...string) string {
	for i := range parts {
		parts[i] = url.PathEscape(parts[i])
	}
	return strings.TrimRight(t.URL, "/") + "/v2/" + strings.Join(parts, "/")
}

// call POSTs body as JSON, or sends a GET if there is no body.
func call(ctx context.Context, address string, body map[string]any) ([]byte, error) {
	method, text := http.MethodGet, []byte(nil)
	if body != nil {
		var err error
		if text, err = json.Marshal(body); err != nil {
			return nil, err
		}
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key := strings.TrimSpace(os.Getenv("ALOFT_API_KEY")); key != "" { // servers that the harness starts inherit this key
		request.Header.Set("Authorization", "Bearer "+key)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerBytes))
	if err == nil && response.StatusCode != http.StatusOK {
		err = RefusalError(fmt.Sprintf("%s answered %s: %.500s", request.URL.Path, response.Status, bytes.TrimSpace(answer)))
	}
	return answer, err
}
