package report

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/google/renameio/v2"

	"github.com/aloft/aloft/gpu"
	"github.com/aloft/aloft/internal/tools/harness/gate"
	"github.com/aloft/aloft/internal/tools/harness/monitor"
	"github.com/aloft/aloft/internal/tools/harness/sheet"
)

// The upstream harness's README gives the results file the first name, and its code the second.
const resultsName, resultsAlias = "perf_scripts_test_results", "perf_script_test_results"

// The columns of TensorRT-LLM's harness come first, then those of its Triton backend's harness, then aloft's own.
var (
	descriptionColumns = strings.Fields("network_name network_hash sm_clk mem_clk gpu_idx device_subtype hostname")
	resultColumns      = strings.Fields(`perf_case_name test_name original_test_name perf_metric total_time__sec start_timestamp end_timestamp
		state command threshold absolute_threshold metric_type turtle_case_name raw_result unit weights base_metric verdict shape`)
	sampleColumns = strings.Fields(`gpu_id timestamp gpu_clock__MHz memory_clock__MHz graphics_clock__MHz gpu_utilization__pct
		memory_utilization__pct encoder_utilization__pct decoder_utilization__pct gpu_temperature__C memory_temperature__C fan_speed__pct
		perf_state power_draw__W process_num memory_used__MiB`)
)

func (w *Writer) resultCells(c Case, r *gate.Row) map[string]string {
	cells := r.Cells(w.Machine)
	cells["hostname"], _ = os.Hostname()
	cells["original_test_name"], cells["state"], cells["weights"] = c.ID, string(c.State), c.Weights
	cells["start_timestamp"], cells["end_timestamp"], cells["total_time__sec"] = Timestamp(c.Start), Timestamp(c.End), sheet.Number(c.Seconds())
	cells["command"], cells["unit"], cells["verdict"] = r.Command, r.Unit, string(r.Verdict)
	if r.Base > 0 {
		cells["base_metric"] = sheet.Number(r.Base)
	}
	for _, sample := range r.Samples {
		cells["raw_result"] = strings.TrimSpace(cells["raw_result"] + " " + sheet.Number(sample))
	}
	for _, s := range c.Samples { // find the last sample of the first GPU
		if s.Index == c.Samples[0].Index {
			last := sampleCells(s)
			cells["gpu_idx"], cells["sm_clk"], cells["mem_clk"] = last["gpu_id"], last["gpu_clock__MHz"], last["memory_clock__MHz"]
		}
	}
	return cells
}

func sampleCells(s monitor.Sample) map[string]string {
	clock := func(c gpu.Clock) float64 { return float64(c.MHz) }
	return map[string]string{
		"gpu_id": strconv.Itoa(s.Index), "timestamp": Timestamp(s.Time),
		"gpu_clock__MHz": cell(s.CoreClock, clock), "graphics_clock__MHz": cell(s.CoreClock, clock), "memory_clock__MHz": cell(s.MemoryClock, clock),
		"gpu_utilization__pct":    cell(s.Utilization, func(u gpu.Utilization) float64 { return float64(u.CorePercent) }),
		"memory_utilization__pct": cell(s.Utilization, func(u gpu.Utilization) float64 { return float64(u.MemoryPercent) }),
		"gpu_temperature__C":      cell(s.Celsius, func(celsius int) float64 { return float64(celsius) }),
		"power_draw__W":           cell(s.PowerMilliwatts, func(milliwatts int) float64 { return float64(milliwatts) / 1e3 }),
		"memory_used__MiB":        cell(s.Memory, func(m gpu.Memory) float64 { return float64(m.UsedBytes >> 20) }),
	}
}

// cell is empty for a reading that failed.
func cell[T any](r gpu.Reading[T], number func(T) float64) string {
	value, err := r.Get()
	if err != nil {
		return ""
	}
	return sheet.Number(number(value))
}

func (w *Writer) appendResultsCSV(c Case) error {
	var rows []map[string]string
	for _, r := range c.Rows {
		rows = append(rows, w.resultCells(c, r))
	}
	return errors.Join(w.appendCSV(resultsName+".csv", slices.Concat(descriptionColumns, resultColumns), rows), w.linkAlias(".csv"))
}

func (w *Writer) appendSamples(c Case) error {
	if c.State == "" {
		return nil
	}
	var rows []map[string]string
	for _, s := range c.Samples {
		rows = append(rows, sampleCells(s))
	}
	return w.appendCSV("gpu_monitoring.csv", sampleColumns, rows)
}

func (w *Writer) appendCSV(name string, columns []string, rows []map[string]string) error {
	table := [][]string{columns}
	if info, err := os.Stat(filepath.Join(w.Dir, name)); err == nil && info.Size() > 0 {
		if err := widenHeader(filepath.Join(w.Dir, name), columns); err != nil {
			return err
		}
		table = nil
	}
	for _, row := range rows {
		cells := make([]string, len(columns))
		for i, column := range columns {
			cells[i] = row[column]
		}
		table = append(table, cells)
	}
	var text bytes.Buffer
	return errors.Join(sheet.Write(&text, table...), w.append(name, text.Bytes()))
}

// widenHeader adds the last columns to a file that was started before they existed.
func widenHeader(path string, columns []string) error {
	text, err := os.ReadFile(filepath.Clean(path))
	if err != nil {
		return err
	}
	header, rows, _ := strings.Cut(string(text), "\r\n")
	if whole := strings.Join(columns, ","); strings.HasPrefix(whole, header+",") {
		return renameio.WriteFile(path, []byte(whole+"\r\n"+rows), 0o666)
	}
	return nil
}

// append uses a single write, so that a killed run leaves no partly written case.
func (w *Writer) append(name string, text []byte) error {
	file, err := os.OpenFile(filepath.Join(w.Dir, name), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	return errors.Join(err, file.Close())
}

func (w *Writer) linkAlias(extension string) error {
	alias := filepath.Join(w.Dir, resultsAlias+extension)
	err := os.Symlink(resultsName+extension, alias)
	if target, _ := os.Readlink(alias); target == resultsName+extension {
		return nil
	}
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s is another program's file, and the results are only in %s", alias, resultsName+extension)
	}
	return err
}

func (w *Writer) appendResultsYAML(c Case) error {
	samples := []yaml.MapSlice{}
	for _, s := range c.Samples {
		samples = append(samples, mapping(sampleColumns, sampleCells(s)))
	}
	var results yaml.MapSlice
	for _, r := range c.Rows {
		cells := w.resultCells(c, r)
		results = append(results, yaml.MapItem{Key: r.Name(), Value: map[string]any{
			"monitor_data":     map[string][]yaml.MapSlice{"cpu": {}, "os": {}, "gpu": samples},
			"test_description": mapping(descriptionColumns, cells),
			"test_result":      mapping(resultColumns, cells),
		}})
	}
	text, err := yaml.Marshal(results)
	return errors.Join(err, w.append(resultsName+".yaml", text), w.linkAlias(".yaml"))
}

// literal is YAML that is written as it is.
type literal string

func (l literal) MarshalYAML() ([]byte, error) { return []byte(l), nil }

var textColumns = []string{"original_test_name", "hostname", "device_subtype", "weights", "raw_result"}

// mapping writes numbers without exponents and quotes all text, so that every YAML parser reads the same values.
func mapping(columns []string, cells map[string]string) (m yaml.MapSlice) {
	for _, column := range columns {
		value := cells[column]
		if _, err := strconv.ParseFloat(value, 64); value == "" {
			value = "null"
		} else if err != nil || slices.Contains(textColumns, column) {
			value = strconv.Quote(value)
		}
		m = append(m, yaml.MapItem{Key: column, Value: literal(value)})
	}
	return m
}

func (w *Writer) properties() (names, values []string) {
	for _, f := range w.Properties {
		names, values = append(names, f.Name), append(values, f.Value)
	}
	return append(names, "end_timestamp"), append(values, Timestamp(time.Now()))
}

func (w *Writer) propertiesCSV() ([]byte, error) {
	var text bytes.Buffer
	names, values := w.properties()
	err := sheet.Write(&text, names, values)
	return text.Bytes(), err
}

func (w *Writer) propertiesYAML() (text []byte, _ error) {
	names, values := w.properties()
	for i, name := range names {
		text = fmt.Appendf(text, "%s: %q\n", name, values[i])
	}
	return text, nil
}
