package enginefile

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/aloft/aloft/internal/op"
)

// Rank is a rank's file, open for reading.
type Rank struct {
	index
	name string
	data *io.SectionReader
}

// OpenRank reads the index of one of the engine's ranks. Errors refer to the data as name.
func (c *Config) OpenRank(rank int, name string, data *io.SectionReader) (*Rank, error) {
	r := &Rank{name: name, data: data}
	sum, err := r.readIndex()
	switch layout := c.Model.Mapping.Layout; {
	case err != nil:
	case r.Layout != layout:
		err = fmt.Errorf("it was built for %v, and %s says %v", r.Layout, ConfigFile, layout)
	case r.Rank != rank:
		err = fmt.Errorf("it holds rank %d, not rank %d", r.Rank, rank)
	case sum != c.Format.Checksums[rank]:
		err = fmt.Errorf("it comes from another build than %s", ConfigFile)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return r, nil
}

var errDamagedIndex = errors.New("the index fails its checksum: the file is damaged or cut short")

func (r *Rank) readIndex() (sum uint32, err error) {
	var head [headBytes]byte
	var tail [tailBytes]byte
	room := r.data.Size() - headBytes - tailBytes
	if room < 0 {
		return 0, errDamagedIndex
	}
	if err := errors.Join(r.readAt(head[:], 0), r.readAt(tail[:], headBytes+room)); err != nil {
		return 0, err
	}
	if string(head[:len(magic)]) != magic {
		return 0, fmt.Errorf("not an aloft engine: it starts with %q", head[:len(magic)])
	}
	if err := checkVersion(int(binary.LittleEndian.Uint32(head[len(magic):]))); err != nil {
		return 0, err
	}
	length, sum := binary.LittleEndian.Uint64(tail[:]), binary.LittleEndian.Uint32(tail[8:])
	if length == 0 || length > uint64(min(room, maxIndexBytes)) {
		return 0, errDamagedIndex
	}
	text := make([]byte, length)
	if err := r.readAt(text, headBytes+room-int64(length)); err != nil {
		return 0, err
	}
	if checksum(text) != sum {
		return 0, errDamagedIndex
	}
	return sum, json.Unmarshal(text, &r.index)
}

func (r *Rank) readAt(dst []byte, offset int64) error {
	if n, err := r.data.ReadAt(dst, offset); n < len(dst) {
		return err
	}
	return nil
}

// Bind attaches the file's tensors to this rank's program, which comes from model.RecordShape. Their rows are
// read, and their checksums verified, when a back end asks for them.
func (r *Rank) Bind(p *op.Model) (err error) {
	layers, tensors := layerWeights(p), p.Vectors()
	for _, w := range p.Weights() {
		hasCodes := layers[w] && w.Quantization.Format != op.Unquantized
		// The program has the formats that a quantized checkpoint's config implies, but its files may have
		// differed.
		if len(r.Formats) > 0 || w.Parts[0].Stored != nil {
			if w.Quantization, err = r.quantizationOf(w); err != nil {
				return err
			}
			hasCodes = w.Quantization.Format != op.Unquantized
		}
		if hasCodes {
			if err := r.bindCodes(w); err != nil {
				return err
			}
			continue
		}
		for i := range w.Parts {
			w.Parts[i].Stored, tensors = nil, append(tensors, w.Parts[i].Matrix)
		}
	}
	for _, t := range tensors {
		if err := r.bind(t, floatTypes...); err != nil {
			return err
		}
	}
	return nil
}

var floatTypes = []op.DType{op.F32, op.F16, op.BF16}

func (r *Rank) bind(t *op.Tensor, allowed ...op.DType) error {
	e := r.Tensors[t.Name]
	dtype := slices.IndexFunc(allowed, func(d op.DType) bool { return d.String() == e.DType })
	if dtype < 0 || e.Rows != t.Rows || e.Cols != t.Cols {
		return fmt.Errorf("%s: there is no tensor %s of %d x %d in %v", r.name, t.Name, t.Rows, t.Cols, allowed)
	}
	t.DType = allowed[dtype]
	if e.Offset < headBytes || e.Offset > r.data.Size()-storedBytes(t) {
		return fmt.Errorf("%s: tensor %s lies outside the file", r.name, t.Name)
	}
	rows := &checkedRows{file: r, name: t.Name, entry: e, rowBytes: t.RowBytes()}
	rows.checksums = sync.OnceValues(rows.readChecksums)
	t.Source = rows
	return nil
}

// storedBytes is what a tensor takes with its checksums.
func storedBytes(t *op.Tensor) int64 { return int64(t.Rows) * int64(t.RowBytes()+checksumBytes) }

// checkedRows is a tensor as an op.Source.
type checkedRows struct {
	entry
	file      *Rank
	name      string
	rowBytes  int
	checksums func() ([]byte, error)
}

func (c *checkedRows) rowOffset(row int) int64 { return c.Offset + int64(row)*int64(c.rowBytes) }

func (c *checkedRows) readChecksums() ([]byte, error) {
	sums := make([]byte, c.Rows*checksumBytes)
	if err := c.file.readAt(sums, c.rowOffset(c.Rows)); err != nil {
		return nil, fmt.Errorf("%s: %w", c.file.name, err)
	}
	if checksum(sums) != c.Checksum {
		return nil, c.damaged()
	}
	return sums, nil
}

func (c *checkedRows) ReadRows(dst []byte, first int) error {
	sums, err := c.checksums()
	if err != nil {
		return err
	}
	if err := c.file.readAt(dst, c.rowOffset(first)); err != nil {
		return fmt.Errorf("%s: %w", c.file.name, err)
	}
	for i := range len(dst) / c.rowBytes {
		if checksum(dst[i*c.rowBytes:][:c.rowBytes]) != binary.LittleEndian.Uint32(sums[(first+i)*checksumBytes:]) {
			return c.damaged()
		}
	}
	return nil
}

func (c *checkedRows) damaged() error {
	return fmt.Errorf("%s: tensor %s fails its checksum: the file is damaged", c.file.name, c.name)
}
