package batch

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/serve"
)

// MaxLabelBytes is the size of the longest custom_id or id, as JSON.
const MaxLabelBytes = 1024

// labels are the caller's names for a request, which its result repeats.
type labels struct {
	CustomID json.RawMessage `json:"custom_id,omitempty"`
	ID       json.RawMessage `json:"id,omitempty"`
}

// readLabels comes before any other reading of a line, so that the error of a bad line has its labels too.
func readLabels(text []byte) (l labels, err error) {
	_ = json.Unmarshal(text, &l) // the line's parser reports bad JSON
	for _, label := range []*json.RawMessage{&l.CustomID, &l.ID} {
		if len(*label) > MaxLabelBytes || !utf8.Valid(*label) {
			*label, err = nil, fmt.Errorf("custom_id and id must have at most %d bytes of UTF-8", MaxLabelBytes)
		}
	}
	return l, err
}

// Result is the outcome of a line.
type Result struct {
	Line
	// Record is set for a line in aloft's own format that has succeeded.
	Record *Record
	// Err names the line's number.
	Err error

	labels labels
	openAI bool
	// response is set for a line in OpenAI's format that a route has answered.
	response *serve.LocalResponse
	finished chan struct{}
	// refund releases what the line was charged to the memory budget.
	refund func()
}

func (r *Result) release() {
	if r.response != nil {
		r.response.Body.Close()
	}
	r.refund()
}

// A result's first member holds the key by which an Output knows its line.
const (
	ownOpening     = `{"key":"`
	openAIOpening  = `{"id":"` + openAIIDPrefix
	openAIIDPrefix = "batch_req_"
)

// WriteJSON writes the result once, as a line of JSON in the input's format.
func (r *Result) WriteJSON(w io.Writer) error { return r.write(w, "") }

func (r *Result) write(w io.Writer, key string) (err error) {
	if r.openAI {
		err = r.writeOpenAI(w, openAIIDPrefix+cmp.Or(key, rand.Text()))
	} else {
		err = serve.WriteJSON(w, struct {
			Key string `json:"key,omitempty"`
			labels
			*Record
			Error string `json:"error,omitempty"`
		}{key, r.labels, r.Record, r.message()})
	}
	if err == nil {
		_, err = io.WriteString(w, "\n")
	}
	return err
}

func (r *Result) message() string {
	if r.Err == nil {
		return ""
	}
	return invalid.AsFlags(r.Err.Error())
}

// writeOpenAI puts a route's refusal in the response, and keeps the error for a line that reached no route, as OpenAI
// does. It copies the body as the route encodes it, since one with log-probabilities can be very large.
func (r *Result) writeOpenAI(w io.Writer, id string) error {
	customID := r.labels.CustomID
	if customID == nil {
		customID = r.labels.ID
	}
	customID, _ = json.Marshal(customID) // it is valid, and becomes compact or null
	head := fmt.Sprintf(`{"id":%q,"custom_id":%s,"response":`, id, customID)
	if r.response == nil {
		code := "invalid_request"
		if errors.Is(r.Err, ErrInterrupted) {
			code = "batch_cancelled"
		}
		message, _ := json.Marshal(r.message()) // any string can be written
		_, err := fmt.Fprintf(w, `%snull,"error":{"code":%q,"message":%s}}`, head, code, message)
		return err
	}
	_, err := fmt.Fprintf(w, `%s{"status_code":%d,"request_id":%q,"body":`, head, r.response.Status, r.response.RequestID)
	if err == nil {
		_, err = io.Copy(oneLine{w}, r.response.Body)
	}
	if err == nil {
		_, err = io.WriteString(w, `},"error":null}`)
	}
	return err
}

// oneLine drops the line end with which a route ends its JSON.
type oneLine struct{ io.Writer }

func (w oneLine) Write(text []byte) (int, error) {
	_, err := w.Writer.Write(bytes.TrimSuffix(text, []byte("\n")))
	return len(text), err
}
