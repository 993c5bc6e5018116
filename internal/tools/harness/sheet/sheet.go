// Package sheet reads and writes CSV whose text stays text in a spreadsheet.
package sheet

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

// formulaStarts are the first characters that make a spreadsheet treat a cell as a formula.
const formulaStarts = "=+-@\t\r"

// Write writes rows that end in CRLF, with an apostrophe before any text that looks like a formula.
func Write(w io.Writer, rows ...[]string) error {
	writer := csv.NewWriter(w)
	writer.UseCRLF = true
	safe := make([][]string, len(rows))
	for i, row := range rows {
		for _, cell := range row {
			if _, err := strconv.ParseFloat(cell, 64); err != nil && strings.IndexAny(cell, formulaStarts) == 0 {
				cell = "'" + cell
			}
			safe[i] = append(safe[i], cell)
		}
	}
	return writer.WriteAll(safe)
}

// Row is a row of a file.
type Row struct {
	Cells []string
	Line  int
}

// Read undoes Write, and drops empty rows and the spaces around cells.
func Read(file input.File) (rows []Row, _ error) {
	reader := csv.NewReader(strings.NewReader(file.Text))
	reader.FieldsPerRecord, reader.TrimLeadingSpace = -1, true
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s is not CSV with commas: %w", file.Name, err)
		}
		for i, cell := range cells {
			if cells[i] = strings.TrimSpace(cell); strings.HasPrefix(cell, "'") && strings.IndexAny(cell, formulaStarts) == 1 {
				cells[i] = cells[i][1:]
			}
		}
		if line, _ := reader.FieldPos(0); strings.Join(cells, "") != "" {
			rows = append(rows, Row{cells, line})
		}
	}
}

// Number formats a measure with more digits than its precision needs.
func Number(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', 7, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
