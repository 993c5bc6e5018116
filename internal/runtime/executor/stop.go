package executor

import "slices"

// stopCriteria is the rules by which a request's sequences end.
type stopCriteria struct {
	minTokens, outputLimit int
	endTokens              []int32
	stopWords              [][]int32
}

// after returns the reason, if any, for which a sequence ends when next is added to its output.
func (e *stopCriteria) after(output []int32, next int32) FinishReason {
	if slices.Contains(e.endTokens, next) {
		return EndToken
	}
	if len(output)+1 >= e.minTokens {
		for _, word := range e.stopWords {
			last := len(word) - 1
			if word[last] == next && last <= len(output) && slices.Equal(output[len(output)-last:], word[:last]) {
				return StopWord
			}
		}
	}
	if len(output)+1 >= e.outputLimit {
		return Length
	}
	return NotFinished
}
