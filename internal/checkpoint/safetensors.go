package checkpoint

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// A safetensors file is the length of a JSON header, the header, and the tensors' bytes.
const (
	lengthBytes    = 8
	maxHeaderBytes = 100_000_000 // the format's own limit
)

// elementFormats holds the element types that can be read. A file may have others, such as GPT-2's
// boolean masks, as long as nobody asks for them.
var elementFormats = map[string]op.DType{
	"F32": op.F32, "F16": op.F16, "BF16": op.BF16, "F8_E4M3": op.FP8, "I8": op.Byte, "I32": op.Int32,
}

// numberFormats are those that are not codes.
var numberFormats = []op.DType{op.F32, op.F16, op.BF16}

// entry is a tensor's description in the header.
type entry struct {
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
	// Span is where the bytes start and end. readHeader makes it count from the start of the file.
	Span [2]int64 `json:"data_offsets"`
}

// readHeader lists a file's tensors, and checks that each lies inside the file.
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
	dataEnd := dataStart
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		e, err := parseEntry(fields[name])
		if err != nil {
			return nil, fmt.Errorf("damaged safetensors header: tensor %q: %w", name, err)
		}
		e.Span = [2]int64{dataStart + e.Span[0], dataStart + e.Span[1]}
		entries[name] = e
		dataEnd = max(dataEnd, e.Span[1])
	}
	if fileBytes < dataEnd {
		return nil, cutShort(fileBytes, dataEnd)
	}
	return entries, nil
}

func parseEntry(text []byte) (entry, error) {
	const maxOffset = 1 << 52 // sizes below it are exact as float64, whose products cannot wrap
	var e entry
	if err := json.Unmarshal(text, &e); err != nil {
		return e, err
	}
	if e.Span[0] < 0 || e.Span[1] < e.Span[0] || e.Span[1] > maxOffset {
		return e, fmt.Errorf("impossible data_offsets %v", e.Span)
	}
	dtype, ok := elementFormats[e.DType]
	if !ok {
		return e, nil
	}
	size := float64(dtype.Size())
	for _, n := range e.Shape {
		size *= float64(max(n, 0))
	}
	if stored := e.Span[1] - e.Span[0]; size != float64(stored) {
		return e, fmt.Errorf("%s of shape %v does not take %d bytes", e.DType, e.Shape, stored)
	}
	return e, nil
}

func cutShort(have, need int64) error {
	return fmt.Errorf("the file is cut short: it has %d bytes and needs at least %d", have, need)
}

type storedTensor struct {
	entry
	file *os.File
}

func (t storedTensor) rows(rowBytes int) op.Source {
	return fileRows{io.NewSectionReader(t.file, t.Span[0], t.Span[1]-t.Span[0]), t.file.Name(), int64(rowBytes)}
}

// fileRows reads with pread. A mapping would count against resident memory, and would fault instead
// of failing if the file shrank.
type fileRows struct {
	data     *io.SectionReader
	path     string
	rowBytes int64
}

func (r fileRows) ReadRows(dst []byte, first int) error {
	if n, err := r.data.ReadAt(dst, int64(first)*r.rowBytes); n < len(dst) {
		return fmt.Errorf("reading %s: %w", r.path, err)
	}
	return nil
}
