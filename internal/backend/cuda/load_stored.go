package cuda

import "github.com/aloft/aloft/internal/op"

// loadPart notes how to load a part's matrix. Stored codes travel as a tensor of bytes, each row of
// which is a StoredRow of kernels/pack.cu.
func (p *plan) loadPart(part op.Part, m *matrix, at placement) {
	if part.Stored == nil {
		p.loadMatrix(part.Matrix, m, at)
		return
	}
	stored, rowBytes := part.Stored, 0
	for _, t := range stored.Tensors() {
		rowBytes += t.RowBytes()
	}
	records := &op.Tensor{Name: part.Matrix.Name, DType: op.Byte, Rows: part.Matrix.Rows, Cols: roundUp(rowBytes, 4)}
	records.Source = op.SourceFunc(func(dst []byte, first int) error {
		var rows op.StoredRows
		count := len(dst) / records.Cols
		if err := stored.Read(&rows, first, count); err != nil {
			return err
		}
		for row := range count {
			record := dst[row*records.Cols:]
			for _, field := range [][]byte{rows.Scales, rows.Zeros, rows.Codes} {
				size := len(field) / count
				record = record[copy(record, field[row*size:][:size]):]
			}
		}
		return nil
	})
	p.loadMatrix(records, m, at)
	p.loads[len(p.loads)-1].params.cols = int32(part.Matrix.Cols)
}
