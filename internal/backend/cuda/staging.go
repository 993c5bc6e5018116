package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// staging is pinned memory that a step's kernels read: its metadata, and its masks. It never grows,
// since pinning in mid-step waits for every GPU of the process, and one of them may be waiting in a
// collective for this one. A step that fills it waits for its own stream instead.
type staging struct {
	memory cu.Pinned
	used   int
}

// stagingBytes holds the metadata of any usual step, and masks for the positions that are sampled at once.
func (p *plan) stagingBytes() int {
	const metadataBytes = 4 << 20
	if p.output == nil {
		return metadataBytes
	}
	return metadataBytes + min(logitRows, p.maxRows())*(scoredBytes+4*p.output.maskWords())
}

// resultBytes holds the scores of the largest step.
func (p *plan) resultBytes() int { return p.maxRows() * scoreBytes(op.MaxTop) }

// take returns memory that no queued kernel has still to read.
func (s *staging) take(stream *cu.Stream, bytes int) cu.Pinned {
	const alignment = 16
	if s.used+bytes > len(s.memory) {
		_ = stream.Wait() // an error sticks to the stream
		s.used = 0
	}
	taken := s.memory[s.used:][:bytes]
	s.used += roundUp(bytes, alignment)
	return taken
}
