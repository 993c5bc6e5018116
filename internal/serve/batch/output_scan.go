package batch

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// storedResult is what a resumed run reads of a result in either format.
type storedResult struct {
	Key      string `json:"key"`
	ID       any    `json:"id"`
	Error    any    `json:"error"`
	Response *struct {
		Status int `json:"status_code"`
	} `json:"response"`
}

func (r *storedResult) key() (k key, ok bool) {
	text := r.Key
	if id, _ := r.ID.(string); text == "" && strings.HasPrefix(id, openAIIDPrefix) {
		text = id[len(openAIIDPrefix):]
	}
	decoded, err := hex.DecodeString(text)
	return k, copy(k[:], decoded) == len(k) && len(decoded) == len(k) && err == nil
}

func (r *storedResult) failed() bool {
	return r.Error != nil || r.Response != nil && r.Response.Status != http.StatusOK
}

// scan fills the spans from the file, drops a torn last line, and reports whether the rest holds nothing but their
// results. Its errors continue a sentence that starts with the file's name.
func (o *Output) scan(indexes map[key]int) (clean bool, err error) {
	reader := bufio.NewReaderSize(o.file, 64<<10)
	clean = true
	for number := 1; ; number++ {
		start := o.size
		head, length, ended, err := nextLine(reader)
		if err != nil || length == 0 {
			return clean, err
		}
		o.size += length

		// A result with logits may be larger than the memory, so a long line is decoded as a stream.
		var text io.Reader = io.NewSectionReader(o.file, start, length)
		if int64(len(head)) == length {
			text = bytes.NewReader(head)
		}
		var result storedResult
		err = json.UnmarshalRead(text, &result, jsonv1.DefaultOptionsV1())
		k, keyed := result.key()
		i, known := indexes[k]
		switch {
		case err != nil && !ended && isTorn(head): // cut off in place, since a full disk has no room for a copy
			o.size = start
			return clean, o.file.Truncate(start)
		case int64(len(head)) == length && len(bytes.TrimSpace(head)) == 0:
			clean = false
		case err != nil || !keyed:
			return false, fmt.Errorf("is left as it is, since its line %d is not a result that a run has stored: choose another file", number)
		case result.failed():
			clean = false
		case !known:
			return false, fmt.Errorf("is left as it is, since its line %d is the result of another input, model or setting: "+
				"choose another file, or delete this one to start again", number)
		case o.spans[i] != span{}:
			return false, fmt.Errorf("is left as it is, since its line %d is a second result of the input's line %d: delete one", number, o.lines[i].Number)
		case ended:
			o.spans[i] = span{start, o.size}
		default:
			o.spans[i], clean = span{start, o.size + 1}, false
		}
	}
}

// nextLine returns the start of a line, its whole length, and whether it has a line end.
func nextLine(reader *bufio.Reader) (head []byte, length int64, ended bool, err error) {
	for {
		part, err := reader.ReadSlice('\n')
		if length += int64(len(part)); head == nil {
			head = bytes.Clone(part)
		}
		switch {
		case err == nil || errors.Is(err, io.EOF):
			return head, length, err == nil, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, 0, false, fmt.Errorf("cannot be read: %w", err)
		}
	}
}

// isTorn reports whether a last line is the start of a result. After a loss of power, zeros may follow it.
func isTorn(head []byte) bool {
	text := string(bytes.TrimRight(head, "\x00"))
	begins := func(opening string) bool { return strings.HasPrefix(text, opening) || strings.HasPrefix(opening, text) }
	return begins(ownOpening) || begins(openAIOpening)
}
