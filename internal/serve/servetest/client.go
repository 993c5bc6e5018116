package servetest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// Client calls a server, and fails the test if the call itself does.
type Client struct {
	URL    string
	Header http.Header
	HTTP   *http.Client
	tb     testing.TB
}

// NewClient returns a client with connections of its own.
func NewClient(tb testing.TB, url string) Client {
	return Client{url, http.Header{}, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1 << 12}}, tb}
}

// Response is an HTTP response whose body is read on first use.
type Response struct {
	Status int
	Header http.Header
	body   io.ReadCloser
	text   *string
	tb     testing.TB
}

// Get calls a path.
func (c *Client) Get(path string) *Response {
	c.tb.Helper()
	return c.Do(http.MethodGet, path, "")
}

// Post sends a body, which is formatted if there are arguments.
func (c *Client) Post(path, body string, args ...any) *Response {
	c.tb.Helper()
	if len(args) > 0 {
		body = fmt.Sprintf(body, args...)
	}
	return c.Do(http.MethodPost, path, body)
}

// Do calls a path with any method.
func (c *Client) Do(method, path, body string) *Response {
	c.tb.Helper()
	request, err := http.NewRequestWithContext(c.tb.Context(), method, c.URL+path, strings.NewReader(body))
	if err != nil {
		c.tb.Fatal(err)
	}
	request.Header = c.Header.Clone()
	response, err := c.HTTP.Do(request) //nolint:bodyclose // Text, Leave or the end of the test does
	if err != nil {
		c.tb.Fatal(err)
	}
	return &Response{Status: response.StatusCode, Header: response.Header, body: response.Body, tb: c.tb}
}

// Metric returns the value of a sample, whose name includes any labels but the model's.
func (c *Client) Metric(name string) float64 {
	c.tb.Helper()
	text := strings.NewReplacer(`{model="tiny"}`, "", `model="tiny",`, "").Replace(c.Get("/metrics").Text())
	match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(name) + ` (.*)$`).FindStringSubmatch(text)
	if match == nil {
		return 0
	}
	value, err := strconv.ParseFloat(match[1], 64)
	if err != nil {
		c.tb.Fatal(err)
	}
	return value
}

// Leave hangs up.
func (r *Response) Leave() { r.body.Close() }

// Text returns the whole body.
func (r *Response) Text() string {
	r.tb.Helper()
	if r.text == nil {
		defer r.body.Close()
		body, err := io.ReadAll(r.body)
		if err != nil {
			r.tb.Fatal(err)
		}
		r.text = new(string(body))
	}
	return *r.text
}

// JSON returns the whole body.
func (r *Response) JSON() Value {
	r.tb.Helper()
	return Parse(r.tb, r.Text())
}

// Events returns a stream's events, whose framing must be exact, and whether the last was [DONE].
func (r *Response) Events() (events []Value, done bool) {
	r.tb.Helper()
	text, done := strings.CutSuffix(r.Text(), "data: [DONE]\n\n")
	if r.Status != http.StatusOK || !strings.HasPrefix(r.Header.Get("Content-Type"), "text/event-stream") ||
		!regexp.MustCompile(`^(data: \{[^\r\n]*\}\n\n)*$`).MatchString(text) {
		r.tb.Fatalf("not a stream of events: %d %v %.500q", r.Status, r.Header, r.Text())
	}
	for line := range strings.Lines(strings.ReplaceAll(text, "\n\n", "\n")) {
		events = append(events, Parse(r.tb, strings.TrimPrefix(line, "data: ")))
	}
	return events, done
}

// NamedEvents returns a stream's events, whose framing must be exact. Each must have its name for its member "type".
func (r *Response) NamedEvents() (events []Value) {
	r.tb.Helper()
	const event = `event: (.*)\ndata: (\{.*\})\n\n`
	if r.Status != http.StatusOK || !regexp.MustCompile(`^(`+event+`)+(data: \{"error".*\n\n)?$`).MatchString(r.Text()) {
		r.tb.Fatalf("not a stream of named events: %d %.500q", r.Status, r.Text())
	}
	for _, match := range regexp.MustCompile(event).FindAllStringSubmatch(r.Text(), -1) {
		events = append(events, Parse(r.tb, match[2]))
		Expect(r.tb, events[len(events)-1], "type", match[1])
	}
	return events
}

// Expect takes pairs of a path and what is to be there.
func Expect(tb testing.TB, v Value, pairs ...string) {
	tb.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := v.At(pairs[i]).String(); got != pairs[i+1] {
			tb.Errorf("%s is %q, want %q, in %.600s", pairs[i], got, pairs[i+1], v)
		}
	}
}

// Value is JSON read without the types that wrote it, so that a renamed field shows.
type Value struct{ Any any }

// Parse fails the test on text that is not JSON.
func Parse(tb testing.TB, text string) (v Value) {
	tb.Helper()
	if err := json.Unmarshal([]byte(text), &v.Any); err != nil {
		tb.Fatalf("%.500q: %v", text, err)
	}
	return v
}

// At follows a path such as choices.0.text, and is null where that leads nowhere.
func (v Value) At(path string) Value {
	for step := range strings.SplitSeq(path, ".") {
		object, _ := v.Any.(map[string]any)
		if i, err := strconv.Atoi(step); err == nil && object == nil && i < len(v.List()) {
			v = v.List()[i]
		} else {
			v = Value{object[step]}
		}
	}
	return v
}

// List returns an array's items, and is empty for any other value.
func (v Value) List() (list []Value) {
	items, _ := v.Any.([]any)
	for _, item := range items {
		list = append(list, Value{item})
	}
	return list
}

// Number returns a number's value, and is 0 for any other value.
func (v Value) Number() float64 {
	number, _ := v.Any.(float64)
	return number
}

// String is a string's text, or the JSON of anything else with its keys in order.
func (v Value) String() string {
	if text, ok := v.Any.(string); ok {
		return text
	}
	text, _ := json.Marshal(v.Any) // it came from JSON
	return string(text)
}
