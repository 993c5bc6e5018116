package checkpoint

import (
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"weak"

	"github.com/aloft/aloft/internal/op"
)

// maxOffset bounds sizes so that they are exact as float64, in which multiplying them cannot wrap around.
const maxOffset = 1 << 52

// elementFormats holds the element types that can be read, and what each is read as. A file may have
// others, such as GPT-2's boolean masks, as long as nobody asks for them.
var elementFormats = map[string]op.DType{
	"F64": op.F32, "F32": op.F32, "F16": op.F16, "BF16": op.BF16, "F8_E4M3": op.FP8, "I8": op.Byte, "I32": op.Int32,
	unsignedByte: op.Byte,
}

// unsignedByte is read as op.Byte just as "I8" is, so only its name tells the two apart.
const unsignedByte = "U8"

// numberFormats are the unquantized floating-point formats.
var numberFormats = []op.DType{op.F32, op.F16, op.BF16}

// entry says where a tensor lies, in the terms of a safetensors header.
type entry struct {
	DType string `json:"dtype"`
	Shape []int  `json:"shape"`
	// Span is where the bytes start and end. The file's reader rebases it to count from the start of the
	// file.
	Span [2]int64 `json:"data_offsets"`
	// strides count elements, and are nil for a contiguous tensor.
	strides []int
}

// elementBytes is the stored size of an element that can be read.
func (e entry) elementBytes() int {
	if e.DType == "F64" {
		return 8
	}
	return elementFormats[e.DType].Size()
}

// stridedEntry describes a view of a storage, unless its sizes are impossible.
func stridedEntry(element torchType, offset int, shape, strides []int) (e entry, ok bool) {
	e = entry{DType: element.dtype, Shape: shape}
	count, end := 1.0, float64(offset+1)
	for i, size := range slices.Backward(shape) {
		if size > 1 && float64(strides[i]) != count {
			e.strides = strides
		}
		count, end = count*float64(size), end+float64(size-1)*float64(strides[i])
	}
	if count > 0 {
		e.Span = [2]int64{int64(offset * element.bytes), int64(end) * int64(element.bytes)}
	}
	return e, count == 0 || max(count, end) <= maxOffset
}

type storedTensor struct {
	entry
	file *os.File
}

// rows reads with pread. An mmap would count against resident memory, and would fault instead of returning an
// error if the file shrank.
func (t storedTensor) rows(rowBytes int) op.Source {
	data := t.elements(t.file)
	return op.SourceFunc(func(dst []byte, first int) error {
		if n, err := data.ReadAt(dst, int64(first)*int64(rowBytes)); n < len(dst) {
			return fmt.Errorf("reading %s: %w", t.file.Name(), err)
		}
		return nil
	})
}

// elements presents the tensor in row-major order and in its format of elementFormats. Reads are of whole elements.
func (e entry) elements(file io.ReaderAt) io.ReaderAt {
	span := io.NewSectionReader(file, e.Span[0], e.Span[1]-e.Span[0])
	var data io.ReaderAt = span
	if e.strides != nil {
		data = &gathered{entry: e, span: span}
	}
	if e.DType == "F64" {
		data = narrowed{data}
	}
	return data
}

// gathered reads a tensor that is not contiguous. Any row of a transpose needs some of each stored row,
// so it holds the whole span. The pointer is weak, so the span is freed once the back end has moved on.
type gathered struct {
	entry
	span   *io.SectionReader
	mu     sync.Mutex
	cached weak.Pointer[[]byte]
}

func (g *gathered) ReadAt(dst []byte, offset int64) (int, error) {
	stored, err := g.load()
	if err != nil {
		return 0, err
	}
	size, last := g.elementBytes(), len(g.Shape)-1
	for done, index := 0, int(offset)/size; done+size <= len(dst); {
		from, rest := 0, index
		for i, n := range slices.Backward(g.Shape) {
			from, rest = from+rest%n*g.strides[i], rest/n
		}
		for range min(g.Shape[last]-index%g.Shape[last], (len(dst)-done)/size) {
			done += copy(dst[done:done+size], (*stored)[from*size:])
			from, index = from+g.strides[last], index+1
		}
	}
	return len(dst), nil
}

func (g *gathered) load() (*[]byte, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if data := g.cached.Value(); data != nil {
		return data, nil
	}
	data := make([]byte, g.span.Size())
	if n, err := g.span.ReadAt(data, 0); n < len(data) {
		return nil, err
	}
	g.cached = weak.Make(&data)
	return &data, nil
}

// narrowed reads float64 as float32.
type narrowed struct{ doubles io.ReaderAt }

func (n narrowed) ReadAt(dst []byte, offset int64) (int, error) {
	doubles := make([]byte, 2*len(dst))
	read, err := n.doubles.ReadAt(doubles, 2*offset)
	for i := 0; i < len(dst); i += 4 {
		x := math.Float64frombits(binary.LittleEndian.Uint64(doubles[2*i:]))
		binary.LittleEndian.PutUint32(dst[i:], math.Float32bits(float32(x)))
	}
	return read / 2, err
}
