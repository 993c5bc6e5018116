package enginefile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

func FuzzConfig(f *testing.F) {
	f.Add(`{"aloft": {"format_version": 1, "rank_checksums": [1, 2]}, "pretrained_config": {"mapping": {"tp_size": 2}}}`)
	f.Add(`{"builder_config": {"tensor_parallel": 2, "quant_mode": 1}, "plugin_config": {"tokens_per_block": 64}}`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := ParseConfig([]byte(text))
		if c != nil && (err != nil || c.Model.Mapping.Size() < 1 || len(c.Format.Checksums) != c.Model.Mapping.Size()) {
			t.Errorf("accepted %+v with %v", c, err)
		}
	})
}

// FuzzIndex signs the index properly, so that its contents are reached.
func FuzzIndex(f *testing.F) {
	row := []byte{1, 2, 3, 4}
	sums := binary.LittleEndian.AppendUint32(nil, checksum(row))
	f.Add(int64(headBytes), `"rows": 1, "cols": 1, "dtype": "float32"`)
	f.Add(int64(-1), `"rows": 1, "cols": 1, "dtype": "float16"`)
	f.Fuzz(func(t *testing.T, offset int64, fields string) {
		text := fmt.Appendf(nil, `{"mapping": {"tp_size": 1, "pp_size": 1, "cp_size": 1}, "tensors": {"g": {"offset": %d, "checksum": %d, %s}}}`,
			offset, checksum(sums), fields)
		tail := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), checksum(text))
		file := slices.Concat(binary.LittleEndian.AppendUint32([]byte(magic), Version), row, sums, text, tail)
		config := Config{Format: &Format{Checksums: []uint32{checksum(text)}}, Model: Pretrained{Mapping: Mapping{Layout: world.Single}}}
		rank, err := config.OpenRank(0, "file", io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))))
		gain := &op.Tensor{Name: "g", Rows: 1, Cols: 1}
		if err != nil || rank.Bind(&op.Model{Main: op.Program{&op.Norm{Gain: gain}}}) != nil {
			return
		}
		if got := make([]byte, gain.RowBytes()); gain.Source.ReadRows(got, 0) == nil && !bytes.Equal(got, row) {
			t.Errorf("read %v at %d", got, offset)
		}
	})
}
