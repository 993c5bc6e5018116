package gate

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/perf"
	"github.com/aloft/aloft/internal/tools/harness/sheet"
)

// baselineColumns are the columns of TensorRT-LLM's base_perf.csv, followed by aloft's own.
var baselineColumns = []string{"network_name", "perf_case_name", "test_name", "threshold", "absolute_threshold", "metric_type", "perf_metric", "device_subtype", "shape"}

// otherNames maps the measure names of later TensorRT-LLM versions to aloft's.
var otherNames = map[string]string{"total_output_throughput": "token_throughput", "inter_token_time": "output_token_time"}

var resultID = regexp.MustCompile(`(?i)^(?:(?:(.*)/)?perf/test_perf\.py::(?:\w+::)?)?test_perf_metric_(\w+)\[(.*)\]$`)

// Baseline is a file of stored results: base_perf.csv, or the results of an earlier run.
type Baseline struct {
	Machine
	path    string
	columns []string
	rows    [][]string
	// stored has the rows of each canonical result name, in the file's order.
	stored map[string][]storedRow
}

// Machine identifies this machine, whose rows are preferred in a baseline that several machines share.
type Machine struct{ Prefix, Hardware string }

type storedRow struct {
	Machine
	index                        int
	shape                        string // empty in TensorRT-LLM's files, and in those of earlier releases
	amount, threshold, allowance float64
}

// ParseBaseline reads a baseline file, which may be empty.
func ParseBaseline(file input.File, m Machine) (*Baseline, error) {
	b := &Baseline{Machine: m, path: file.Name, stored: map[string][]storedRow{}}
	rows, err := sheet.Read(file)
	if err != nil || len(rows) == 0 {
		return b, err
	}
	for _, name := range rows[0].Cells {
		b.columns = append(b.columns, strings.ToLower(name))
	}
	for _, column := range []string{"perf_metric", "threshold", "absolute_threshold"} {
		if !slices.Contains(b.columns, column) {
			return nil, fmt.Errorf("%s:%d: the header lacks %s among its columns, which commas must part", file.Name, rows[0].Line, column)
		}
	}
	for _, row := range rows[1:] {
		if err := b.read(row.Cells); err != nil {
			return nil, fmt.Errorf("%s:%d: %w", file.Name, row.Line, err)
		}
	}
	return b, nil
}

func (b *Baseline) read(cells []string) error {
	if strings.Join(cells[min(len(b.columns), len(cells)):], "") != "" {
		return fmt.Errorf("the row has %d cells, and the header %d", len(cells), len(b.columns))
	}
	b.rows = append(b.rows, cells[:min(len(b.columns), len(cells))])
	cell := func(column string) string {
		if i := slices.Index(b.columns, column); i >= 0 && i < len(cells) {
			return cells[i]
		}
		return ""
	}
	if state := cell("state"); state != "" && !strings.EqualFold(state, "valid") {
		return nil
	}
	id := cmp.Or(cell("perf_case_name"), cell("turtle_case_name"), cell("test_name"))
	match := resultID.FindStringSubmatch(id)
	if match == nil {
		return fmt.Errorf("perf_case_name or test_name must be like test_perf_metric_inference_time[...], and is %.80q", id)
	}
	row := storedRow{Machine: Machine{match[1], cell("device_subtype")}, index: len(b.rows) - 1, shape: cell("shape")}
	for _, number := range []struct {
		column string
		field  *float64
	}{{"perf_metric", &row.amount}, {"threshold", &row.threshold}, {"absolute_threshold", &row.allowance}} {
		x, err := strconv.ParseFloat(cell(number.column), 64)
		if err != nil || math.IsNaN(x) || math.IsInf(x, 0) || x < 0 && number.column == "perf_metric" {
			return fmt.Errorf("%s is %.40q, and must be a number like 12.5", number.column, cell(number.column))
		}
		*number.field = math.Abs(x)
	}
	if run, err := perf.Parse(match[3]); err == nil { // aloft never looks up a name that it cannot parse
		measure := strings.ToLower(match[2])
		name := perf.ResultName(cmp.Or(otherNames[measure], measure), run)
		b.stored[name] = append(b.stored[name], row)
	}
	return nil
}

// hardware is the row's device or, as in TensorRT-LLM's files, the start of its stage's name.
func (m Machine) hardware() string {
	machine, _, _ := strings.Cut(m.Prefix, "-")
	return cmp.Or(m.Hardware, machine)
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// SameHardware compares names however they are spelled, as H100_PCIe and NVIDIA H100 PCIe.
func SameHardware(a, b string) bool {
	plain := func(name string) string {
		return strings.TrimPrefix(notInName.ReplaceAllString(strings.ToLower(name), ""), "nvidia")
	}
	return plain(a) == plain(b)
}

// kinship ranks a stored row. Rows from this hardware rank highest, followed by rows with this test prefix.
func (b *Baseline) kinship(row storedRow) (rank int) {
	if SameHardware(row.hardware(), b.Hardware) {
		rank += 2
	}
	if row.Prefix == b.Prefix {
		rank++
	}
	return rank
}

// find returns the last stored row of the highest kinship. It skips rows that record a different model shape.
func (b *Baseline) find(r *Row) (best storedRow, found bool) {
	for _, row := range b.stored[r.Name()] {
		if row.shape != "" && r.Shape != "" && row.shape != r.Shape {
			r.OtherShape = row.shape
		} else if !found || b.kinship(row) >= b.kinship(best) {
			best, found = row, true
		}
	}
	return best, found
}

func (b *Baseline) apply(r *Row) {
	if row, found := b.find(r); found {
		r.Base, r.Threshold, r.Allowance, r.Hardware = row.amount, row.threshold, row.allowance, row.hardware()
	}
}

// Cells returns the row's values for the columns that baselines and results have in common.
func (r *Row) Cells(m Machine) map[string]string {
	threshold, id := r.Threshold, r.Run.File()+r.Name()
	if r.HigherIsBetter {
		threshold = -threshold
	}
	if m.Prefix != "" {
		id = m.Prefix + "/" + id
	}
	return map[string]string{
		"network_name": r.Run.String(), "perf_case_name": id, "turtle_case_name": id, "test_name": r.Name(), "network_hash": r.Name(),
		"threshold": sheet.Number(threshold), "absolute_threshold": sheet.Number(r.Allowance),
		"metric_type": strings.ToUpper(r.Measure.Name), "perf_metric": sheet.Number(r.Amount()), "device_subtype": m.Hardware, "shape": r.Shape,
	}
}

// Store writes rows to the file, replacing their earlier versions. Rows of other machines and tests are kept.
func (b *Baseline) Store(rows []*Row) error {
	for _, column := range baselineColumns {
		if !slices.Contains(b.columns, column) {
			b.columns = append(b.columns, column)
		}
	}
	for _, r := range rows {
		byColumn, cells := r.Cells(b.Machine), make([]string, len(b.columns))
		for i, column := range b.columns {
			cells[i] = byColumn[column]
		}
		if old, found := b.find(r); found && old.Prefix == b.Prefix && (old.Hardware == "" || SameHardware(old.Hardware, b.Hardware)) {
			b.rows[old.index] = cells
		} else if err := b.read(cells); err != nil {
			return err
		}
	}
	for i, row := range b.rows {
		b.rows[i] = append(row, make([]string, len(b.columns)-len(row))...)
	}
	var text bytes.Buffer
	if err := sheet.Write(&text, append([][]string{b.columns}, b.rows...)...); err != nil {
		return err
	}
	return renameio.WriteFile(b.path, text.Bytes(), 0o666)
}
