package executor

// maxMatch is the length beyond which one match is no better than another.
const maxMatch = 16

// longestMatch is n-gram (prompt lookup) drafting: it finds the longest suffix of tokens that also occurs
// earlier, and the latest occurrence on a tie. It returns the length and the position after that occurrence.
//
// There is no index to keep: a scan costs far less than attention over the same tokens.
func longestMatch(tokens []int32) (length, next int) {
	last := len(tokens) - 1
	for end := last - 1; end >= 0 && length < maxMatch; end-- {
		n := 0
		for n <= end && n < maxMatch && tokens[end-n] == tokens[last-n] {
			n++
		}
		if n > length {
			length, next = n, end+1
		}
	}
	return length, next
}

// appendFrom appends count tokens from a position on. Past the end, the run repeats itself.
func appendFrom(drafts, tokens []int32, from, count int) []int32 {
	run := tokens[from:]
	for i := range count {
		drafts = append(drafts, run[i%len(run)])
	}
	return drafts
}
