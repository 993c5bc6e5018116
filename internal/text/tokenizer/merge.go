package tokenizer

import (
	"iter"
	"slices"
)

const (
	// mergeWindow is how many symbols of a long word are merged at once.
	mergeWindow = 4096
	// overlap is how many tokens of one window are at first merged again with the next.
	overlap = 4
)

// A merger applies merges in O(n log n), since text without spaces makes words
// of any length. Its buffers are reused from word to word.
type merger struct {
	prev, next []int32 // the tokens still standing, as a linked list
	queue      candidates
}

// merge joins tokens in place, lowest rank first and then leftmost, and returns
// how many remain.
func (w *merger) merge(tokens []int32, merges map[pair]merge) int {
	n := int32(len(tokens))
	w.prev, w.next, w.queue = w.prev[:0], w.next[:0], w.queue[:0]
	for i := range n {
		w.prev, w.next = append(w.prev, i-1), append(w.next, i+1)
	}
	mergeAt := func(left int32) (merge, bool) {
		if left < 0 || w.next[left] == n {
			return merge{}, false
		}
		m, ok := merges[pair{tokens[left], tokens[w.next[left]]}]
		return m, ok
	}
	offer := func(left int32) {
		if m, ok := mergeAt(left); ok {
			w.queue.push(m.rank, left)
		}
	}

	for i := range n {
		offer(i)
	}
	for len(w.queue) > 0 {
		rank, left := w.queue.pop()
		m, ok := mergeAt(left)
		if !ok || m.rank != rank {
			continue // one of the two has been merged since
		}
		right := w.next[left]
		tokens[left], tokens[right] = m.id, noToken
		if w.next[left] = w.next[right]; w.next[left] < n {
			w.prev[w.next[left]] = left
		}
		offer(w.prev[left])
		offer(left)
	}

	kept := 0
	for i := int32(0); i < n; i = w.next[i] {
		tokens[kept] = tokens[i]
		kept++
	}
	return kept
}

// mergeWindows yields the tokens of ever longer prefixes of symbols, and last of the whole. Its working memory is
// about a window's.
//
// A run of tokens is BPE's result exactly if every adjacent pair stays the same when it is merged alone. So if a
// window starts at an earlier token and produces that token again, its tokens can be appended to those before it.
func (w *merger) mergeWindows(symbols []int32, merges map[pair]merge, window int) iter.Seq[[]int32] {
	return func(yield func([]int32) bool) {
		var tokens, input, merged []int32
		starts := []int32{0} // of each token among the symbols, and then the end of the last
		for end := 0; end < len(symbols); {
			end = min(max(int(starts[max(len(tokens)-overlap, 0)])+window, end+window/2+1), len(symbols))
			for back := overlap; ; back *= 2 {
				kept := max(len(tokens)-back, 0)
				from := starts[kept]
				if !slices.Equal(input, symbols[from:end]) { // in a run of one character, each window is like the last
					input = symbols[from:end]
					merged = append(merged[:0], input...)
					merged = merged[:w.merge(merged, merges)]
				}
				if kept > 0 && from+w.next[0] != starts[kept+1] {
					continue
				}
				tokens, starts = append(tokens[:kept], merged...), starts[:kept+1]
				for i := int32(0); int(i) < len(input); i = w.next[i] {
					starts = append(starts, from+w.next[i])
				}
				break
			}
			if !yield(tokens) {
				return
			}
		}
	}
}

// candidates is a min-heap of (rank, position), each packed into one integer.
// container/heap would allocate for every push.
type candidates []int64

func (q *candidates) push(rank, position int32) {
	h := append(*q, int64(rank)<<32|int64(position))
	for i := len(h) - 1; i > 0 && h[i] < h[(i-1)/2]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	*q = h
}

func (q *candidates) pop() (rank, position int32) {
	h, last := *q, len(*q)-1
	top := h[0]
	h[0] = h[last]
	h = h[:last]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	*q = h
	return int32(top >> 32), int32(top)
}
