package cuda

import (
	"slices"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
)

// upload gathers the many small writes that the host makes to device memory before a step, so that
// one host-to-device copy carries them all. No two may overlap.
type upload struct {
	segments []segment
	data     []byte
}

type segment struct {
	to               cu.Ptr
	firstWord, words uint32
}

type scatterParams struct{ segments, words cu.Ptr }

// scatterThreads is also the most words in a segment: a thread's second read across the bus would
// cost as much as its first.
const scatterThreads = 256

func (m *upload) reset() { m.segments, m.data = m.segments[:0], m.data[:0] }

// write adds items, whose size is a multiple of four bytes, and returns where it ends.
func write[T any](m *upload, to cu.Ptr, items ...T) cu.Ptr {
	data := cu.Bytes(items)
	for len(data) > 0 {
		last := len(m.segments) - 1
		if last < 0 || m.segments[last].words == scatterThreads || m.segments[last].to.Add(4*int(m.segments[last].words)) != to {
			m.segments = append(m.segments, segment{to: to, firstWord: uint32(len(m.data) / 4)})
			last++
		}
		bytes := min(len(data), 4*(scatterThreads-int(m.segments[last].words)))
		m.segments[last].words += uint32(bytes / 4)
		m.data = append(m.data, data[:bytes]...)
		data, to = data[bytes:], to.Add(bytes)
	}
	return to
}

func (m *upload) bytes() int { return len(cu.Bytes(m.segments)) + len(m.data) }

// launch queues the writes, in one launch unless they are very many.
func (m *upload) launch(stream *cu.Stream, scatter kernel[scatterParams], s *staging) {
	const segmentsAtOnce = 2048 // of up to 1 KiB each, which leaves half of the smallest staging buffer
	for segments := range slices.Chunk(m.segments, segmentsAtOnce) {
		first, last := segments[0], segments[len(segments)-1]
		data := m.data[4*first.firstWord : 4*(last.firstWord+last.words)]
		memory := s.take(stream, len(cu.Bytes(segments))+len(data))
		header := copy(memory, cu.Bytes(segments))
		copy(memory[header:], data)
		stream.Fence()
		scatter.launch(stream, cu.Grid{X: len(segments), Threads: scatterThreads},
			scatterParams{memory.Ptr(), memory.Ptr().Add(header - 4*int(first.firstWord))})
	}
}
