package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

const (
	maxEventBytes = 64 << 20
	// maxQuotedBytes is how much of a server's response an error quotes.
	maxQuotedBytes = 400
)

// chunk is what a measurement needs of a streamed completion's event.
type chunk struct {
	Choices []struct {
		Index        int    `json:"index"`
		Text         string `json:"text"`
		FinishReason string `json:"finish_reason"`
	} `json:"choices"`
	Usage *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`
	Error any `json:"error"`
}

// read times a streamed completion. It takes token counts from the server's usage, since a chunk may hold
// any number of tokens. A stream that ends without usage or without a finish reason has failed.
func (s *Sample) read(events io.Reader, start time.Time) error {
	lines := bufio.NewScanner(events)
	lines.Buffer(nil, maxEventBytes)
	running, counted, timer := max(s.Sequences, 1), false, newGapTimer()
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData || len(data) == 0 || string(data) == "[DONE]" {
			continue
		}
		var c chunk
		if json.Unmarshal(data, &c) != nil || c.Error != nil {
			return fmt.Errorf("the server sent %#.*q", maxQuotedBytes, data)
		}
		for _, choice := range c.Choices {
			// Some servers repeat an empty choice in the usage chunk. A real token can also have empty text.
			if choice.Text != "" || running > 0 {
				if s.Last = time.Since(start); s.First == 0 {
					s.First = s.Last
				}
				timer.output(choice.Index, s.Last)
			}
			if choice.FinishReason != "" {
				running--
			}
		}
		if c.Usage != nil {
			s.InputTokens, s.CachedTokens, s.OutputTokens, counted = c.Usage.Prompt, c.Usage.Details.Cached, c.Usage.Completion, true
		}
	}
	s.Gaps = timer.gaps
	switch {
	case lines.Err() != nil:
		return lines.Err()
	case running > 0:
		return errors.New("the stream ended without a finish reason")
	case !counted:
		return errors.New("the stream ended without usage, so its tokens cannot be counted")
	}
	return nil
}
