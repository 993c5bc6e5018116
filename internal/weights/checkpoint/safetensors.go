package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
)

// A safetensors file is the length of a JSON header, the header, and the tensors' bytes.
const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000 // the format's own limit
)

// readHeader lists a file's tensors, and checks that they fill it, as the format demands.
func readHeader(file io.ReaderAt, fileBytes int64) (map[string]entry, error) {
	var length [lengthBytes]byte
	if fileBytes < lengthBytes {
		return nil, cutShort(fileBytes, lengthBytes)
	}
	if _, err := file.ReadAt(length[:], 0); err != nil {
		return nil, err
	}
	headerBytes := binary.LittleEndian.Uint64(length[:])
	if headerBytes > maxHeaderBytes {
		return nil, fmt.Errorf("not a safetensors file: it starts with %q; a Git LFS pointer needs `git lfs pull`", length)
	}
	dataStart := lengthBytes + int64(headerBytes)
	if fileBytes < dataStart {
		return nil, cutShort(fileBytes, dataStart)
	}
	header := make([]byte, headerBytes)
	if _, err := file.ReadAt(header, lengthBytes); err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(header, &fields); err != nil {
		return nil, fmt.Errorf("damaged safetensors header: %w", err)
	}
	delete(fields, "__metadata__")

	entries := make(map[string]entry, len(fields))
	var spans [][2]int64
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		e, err := parseEntry(fields[name])
		if err != nil {
			return nil, fmt.Errorf("damaged safetensors header: tensor %q: %w", name, err)
		}
		e.Span = [2]int64{dataStart + e.Span[0], dataStart + e.Span[1]}
		entries[name], spans = e, append(spans, e.Span)
	}
	slices.SortFunc(spans, func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) })
	dataEnd := dataStart
	for _, span := range spans {
		if span[0] != dataEnd {
			return nil, fmt.Errorf("damaged safetensors header: its tensors overlap or leave a gap at byte %d", dataEnd)
		}
		dataEnd = span[1]
	}
	switch {
	case fileBytes < dataEnd:
		return nil, cutShort(fileBytes, dataEnd)
	case fileBytes > dataEnd:
		return nil, tooLong(fileBytes, dataEnd)
	}
	return entries, nil
}

func parseEntry(text []byte) (entry, error) {
	var e entry
	if err := json.Unmarshal(text, &e); err != nil {
		return e, err
	}
	if e.Span[0] < 0 || e.Span[1] < e.Span[0] || e.Span[1] > maxOffset {
		return e, fmt.Errorf("impossible data_offsets %v", e.Span)
	}
	if slices.ContainsFunc(e.Shape, func(n int) bool { return n < 0 }) {
		return e, fmt.Errorf("impossible shape %v", e.Shape)
	}
	if _, ok := elementFormats[e.DType]; !ok {
		return e, nil
	}
	size := float64(e.elementBytes())
	for _, n := range e.Shape {
		size *= float64(n)
	}
	if stored := e.Span[1] - e.Span[0]; size != float64(stored) {
		return e, fmt.Errorf("%s of shape %v does not take %d bytes", e.DType, e.Shape, stored)
	}
	return e, nil
}

func cutShort(have, need int64) error {
	return fmt.Errorf("the file is cut short: it has %d bytes and needs at least %d", have, need)
}

func tooLong(have, need int64) error {
	return fmt.Errorf("the file is damaged: it has %d bytes, and its tensors end after %d", have, need)
}
