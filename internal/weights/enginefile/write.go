package enginefile

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/op"
)

const (
	// A chunk is read, checked and written while it is in the CPU cache.
	chunkBytes = 512 << 10
	maxWriters = 16
)

// Writer writes one rank's file, a few rows at a time.
type Writer struct {
	header  Header
	copies  []tensorCopy
	formats map[string]matrixFormat
	end     int64 // of the last tensor
	file    io.WriterAt
	buffers sync.Pool
}

// tensorCopy is one of a program's tensors and what it becomes: itself in some precision, or its codes,
// scales and zero points.
type tensorCopy struct {
	from         *op.Tensor
	quantization op.Quantization
	to           []*output
}

type output struct {
	*op.Tensor
	offset    int64
	checksums []byte
}

// NewWriter lays out a program's tensors. Unless dtype is 0, the matrices are converted to it.
func NewWriter(header Header, p *op.Model, dtype op.DType) *Writer {
	w, layers := &Writer{header: header, end: headBytes, formats: map[string]matrixFormat{}}, layerWeights(p)
	w.buffers.New = func() any { return new(buffers) }
	for _, t := range p.Vectors() {
		w.add(t, op.Quantization{}, t)
	}
	for _, weight := range p.Weights() {
		if weight.Parts[0].Stored != nil {
			w.addStored(weight)
			continue
		}
		for _, part := range weight.Parts {
			if layers[weight] && weight.Quantization.Format != op.Unquantized {
				w.add(part.Matrix, weight.Quantization, weight.Quantization.Describe(part.Matrix).Tensors()...)
				continue
			}
			converted := *part.Matrix
			if dtype != 0 {
				converted.DType = dtype
			}
			w.add(part.Matrix, op.Quantization{}, &converted)
		}
	}
	return w
}

func (w *Writer) add(from *op.Tensor, q op.Quantization, to ...*op.Tensor) {
	c := tensorCopy{from: from, quantization: q}
	for _, t := range to {
		c.to = append(c.to, &output{t, w.end, make([]byte, t.Rows*checksumBytes)})
		w.end += storedBytes(t)
	}
	w.copies = append(w.copies, c)
}

// Bytes is the size of the tensors in the file.
func (w *Writer) Bytes() int64 { return w.end - headBytes }

// Write writes the file and returns the checksum of its index. After each tensor it calls progress with how
// many of Bytes are done.
func (w *Writer) Write(ctx context.Context, file io.WriterAt, progress func(done int64)) (uint32, error) {
	w.file = file
	contents := index{w.header, map[string]entry{}, w.formats}
	for _, c := range w.copies {
		if err := w.copyTensor(ctx, c); err != nil {
			return 0, err
		}
		for _, t := range c.to {
			contents.Tensors[t.Name] = entry{t.DType.String(), t.Rows, t.Cols, t.offset, checksum(t.checksums)}
			if _, err := file.WriteAt(t.checksums, t.offset+int64(t.Rows)*int64(t.RowBytes())); err != nil {
				return 0, err
			}
			progress(t.offset + storedBytes(t.Tensor) - headBytes)
		}
	}
	text, err := json.Marshal(contents)
	if err != nil {
		return 0, err
	}
	sum := checksum(text)
	if _, err := file.WriteAt(binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(text, uint64(len(text))), sum), w.end); err != nil {
		return 0, err
	}
	_, err = file.WriteAt(binary.LittleEndian.AppendUint32([]byte(magic), Version), 0)
	return sum, err
}

func (w *Writer) copyTensor(ctx context.Context, c tensorCopy) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(min(runtime.GOMAXPROCS(0), maxWriters))
	source, rows := c.from.Numbers(), max(chunkBytes/c.from.RowBytes(), 1)
	for first := 0; first < c.from.Rows; first += rows {
		group.Go(func() error {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			return w.copyRows(c, source, first, min(rows, c.from.Rows-first))
		})
	}
	return group.Wait()
}

func (w *Writer) copyRows(c tensorCopy, source op.Source, first, rows int) error {
	b := w.buffers.Get().(*buffers)
	defer w.buffers.Put(b)
	b.raw = resized(b.raw, rows*c.from.RowBytes())
	if err := source.ReadRows(b.raw, first); err != nil {
		return fmt.Errorf("reading %s: %w", c.from.Name, err)
	}
	converted := b.convert(c, rows)
	for i, t := range c.to {
		for row := range rows {
			binary.LittleEndian.PutUint32(t.checksums[(first+row)*checksumBytes:], checksum(converted[i][row*t.RowBytes():][:t.RowBytes()]))
		}
		if _, err := w.file.WriteAt(converted[i], t.offset+int64(first)*int64(t.RowBytes())); err != nil {
			return err
		}
	}
	return nil
}

type buffers struct {
	raw     []byte
	numbers []float32
	stored  op.StoredRows
}

// convert returns the rows in raw as each of the copy's outputs has them.
func (b *buffers) convert(c tensorCopy, rows int) [][]byte {
	quantizes := c.quantization.Format != op.Unquantized
	if !quantizes && c.to[0].DType == c.from.DType {
		return [][]byte{b.raw}
	}
	b.numbers = resized(b.numbers, rows*c.from.Cols)
	c.from.DType.Decode(b.numbers, b.raw)
	if !quantizes {
		b.raw = resized(b.raw, rows*c.to[0].RowBytes())
		c.to[0].DType.Encode(b.raw, b.numbers)
		return [][]byte{b.raw}
	}
	b.stored = op.StoredRows{Codes: b.stored.Codes[:0], Scales: b.stored.Scales[:0], Zeros: b.stored.Zeros[:0]}
	for row := range slices.Chunk(b.numbers, c.from.Cols) {
		b.stored.Append(c.quantization, row)
	}
	return [][]byte{b.stored.Codes, b.stored.Scales, b.stored.Zeros}
}

func resized[T any](scratch []T, n int) []T { return slices.Grow(scratch[:0], n)[:n] }
