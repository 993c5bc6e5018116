package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// CommonVocab is a vocabulary size that every model reaches. It is needed because servers do not report their own.
const CommonVocab = 256

// RemoteOptions says how to reach an OpenAI-compatible server and what to ask of it.
type RemoteOptions struct {
	// URL is the server's root, with or without /v1.
	URL, Key string
	// Model defaults to the first model that the server lists.
	Model string
	// Fields are added to every request, and override the greedy defaults.
	Fields map[string]any
	// Sequences is how many each request returns. 0 means one.
	Sequences int
	// Timeout fails a request that takes longer.
	Timeout time.Duration
}

// Remote runs cases against a server's streamed completions.
type Remote struct {
	RemoteOptions
	base   *url.URL
	client *http.Client
}

// RemoteReport is the outcome of one case on a server. Its JSON is a contract.
type RemoteReport struct {
	Model string `json:"model"`
	URL   string `json:"url"`
	Case
	Measures
}

// String lays the report out for a person.
func (r RemoteReport) String() string {
	return fmt.Sprintf("%s at %s: %s\n%.1f output tokens/s, %.1f input tokens/s over %.2f s; %d failed; %d of %d input tokens cached\n%s",
		r.Model, r.URL, r.Case, r.OutputTokensPerS, r.InputTokensPerS, r.DurationS, r.Failed, r.CachedTokens, r.InputTokens, r.latencies())
}

// Dial finds the server's model, unless the options name one.
func Dial(ctx context.Context, o RemoteOptions) (*Remote, error) {
	base, err := url.Parse(strings.TrimSuffix(strings.TrimRight(o.URL, "/"), "/v1"))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" || base.Host == "" {
		return nil, fmt.Errorf("--url is %q, and must be like http://localhost:8000", o.URL)
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost, transport.DisableCompression = 0, maxCaseTokens, true
	r := &Remote{o, base, &http.Client{Transport: transport, Timeout: o.Timeout}}
	if r.Model != "" {
		return r, nil
	}
	body, err := r.call(ctx, http.MethodGet, "v1/models", nil)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var list struct{ Data []struct{ ID string } }
	if json.NewDecoder(body).Decode(&list) != nil || len(list.Data) == 0 {
		return nil, errors.New("the server lists no model: give MODEL")
	}
	r.Model = list.Data[0].ID
	return r, nil
}

// Close drops the connections.
func (r *Remote) Close() { r.client.CloseIdleConnections() }

// Run warms up and measures one case. If requests fail, the report counts them and the error is the
// first one's.
func (r *Remote) Run(ctx context.Context, c Case) (RemoteReport, error) {
	// The warm-up opens the connections. Its errors are ignored: they recur in the measured run, which counts them.
	warmUp := Case{InputLen: warmUpTokens, OutputLen: warmUpTokens, Requests: c.open()}
	if c.Rate > 0 { // send no more at once than one second of the case would
		warmUp.Requests = int(min(float64(c.open()), c.Rate+1))
	}
	_, _ = r.drive(ctx, warmUp)
	measures, err := r.drive(ctx, c)
	return RemoteReport{r.Model, r.base.Redacted(), c, measures}, err
}

func (r *Remote) drive(ctx context.Context, c Case) (Measures, error) {
	// The token ids differ from run to run, or the server would find them in its prefix cache.
	var bodies [][]byte
	for _, task := range c.tasks(CommonVocab, rand.Uint64()) {
		body, err := r.request(task)
		if err != nil {
			return Measures{}, err
		}
		bodies = append(bodies, body)
	}
	return drive(c, func(i int, start time.Time) func() (Sample, error) {
		sample := Sample{Sent: time.Since(start), Sequences: r.Sequences}
		return func() (Sample, error) {
			events, err := r.call(ctx, http.MethodPost, "v1/completions", bodies[i])
			if err != nil {
				return sample, err
			}
			defer events.Close()
			err = sample.read(events, start)
			return sample, err
		}
	})
}

func (r *Remote) request(task Task) ([]byte, error) {
	request := map[string]any{
		"model": r.Model, "prompt": task.IDs, "max_tokens": task.OutputLen, "ignore_eos": true,
		"stream": true, "stream_options": map[string]bool{"include_usage": true},
	}
	if task.IDs == nil {
		request["prompt"] = task.Text
	}
	request["temperature"] = 0
	if r.Fields["top_k"] != nil || r.Fields["top_p"] != nil || r.Fields["min_p"] != nil {
		request["temperature"] = 1 // as the local engine does, since top-k, top-p and min-p have no effect on greedy decoding
	}
	maps.Copy(request, r.Fields)
	return json.Marshal(request)
}

// call returns the body of a successful response.
func (r *Remote) call(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, r.base.JoinPath(path).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if r.Key != "" {
		request.Header.Set("Authorization", "Bearer "+r.Key)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxQuotedBytes)) // the status says enough without it
		return nil, fmt.Errorf("%s answered %s: %#q", request.URL.Redacted(), response.Status, bytes.TrimSpace(text))
	}
	return response.Body, nil
}
