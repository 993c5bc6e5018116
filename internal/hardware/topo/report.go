package topo

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloft/aloft/gpu"
)

const (
	format         = 1
	maxReportBytes = 4 << 20 // 8 GPUs with 18 links each take 46 kB
	maxGPUs        = 128
)

// A Report is what `aloft topo --json` writes.
type Report struct {
	Format    int       `json:"format"`
	CPU       CPU       `json:"cpu"`
	Libraries []Library `json:"libraries"`
	NoDriver  string    `json:"no_driver,omitempty"` // why no management library answered
	gpu.Machine

	// These verdicts are for readers of the JSON. Run recomputes them from the other fields.
	Meshed   bool     `json:"full_mesh"`
	Problems []string `json:"problems"`
}

// Survey describes this machine, but leaves Libraries empty: looking for a library loads it, and MPI
// libraries install signal handlers when loaded. Having no GPU or no driver is not an error.
func Survey() (*Report, error) {
	report := &Report{Format: format, CPU: thisCPU()}
	session, err := gpu.Open()
	if errors.Is(err, gpu.ErrNoDriver) {
		report.NoDriver, report.Devices = err.Error(), []gpu.Device{}
		return report, nil
	}
	if err != nil {
		return nil, err
	}
	defer session.Close()
	machine, err := session.Read()
	if err != nil {
		return nil, err
	}
	report.Machine = *machine
	return report, nil
}

// Load reads a report that was saved as JSON.
func Load(path string) (*Report, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	report, err := decode(file)
	if err != nil {
		return nil, fmt.Errorf("reading %s as the output of `aloft topo --json`: %w", path, err)
	}
	return report, nil
}

func decode(r io.Reader) (*Report, error) {
	text := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(text, maxReportBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxReportBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxReportBytes>>20)
	}
	if err := checkHeader(data); err != nil {
		return nil, err
	}
	var report Report
	if err := json.Unmarshal(data, &report); err != nil {
		return nil, err
	}
	for i, d := range report.Devices {
		if d.Index != i {
			return nil, fmt.Errorf("device %d has the index %d", i, d.Index)
		}
		if len(d.Peers) != len(report.Devices) {
			return nil, fmt.Errorf("GPU %d has %d peers, not one for each of the %d GPUs", i, len(d.Peers), len(report.Devices))
		}
	}
	return &report, nil
}

// checkHeader rejects another format, or too many GPUs, before the whole report is decoded into memory.
func checkHeader(data []byte) error {
	var header struct {
		Format  int
		Devices []struct{}
	}
	switch err := json.Unmarshal(data, &header); {
	case err != nil:
		return err
	case header.Format == 0 || header.Devices == nil:
		return errors.New(`it lacks "format" or "devices"`)
	case header.Format != format:
		return fmt.Errorf("it has format %d, and this release reads format %d", header.Format, format)
	case len(header.Devices) > maxGPUs:
		return fmt.Errorf("it has %d GPUs, and the limit is %d", len(header.Devices), maxGPUs)
	}
	return nil
}

// judge fills in the verdicts. expected may be nil.
func (r *Report) judge(expected *Report) {
	_, _, gap := r.firstGapInMesh()
	r.Meshed = len(r.Devices) > 0 && !gap
	if expected == nil {
		expected = &Report{}
	}
	r.Problems = problems(&r.Machine, &expected.Machine)
}

func (r *Report) firstGapInMesh() (a, b int, found bool) {
	for a := range r.Devices {
		for b := a + 1; b < len(r.Devices); b++ {
			if meshed, _ := r.FullMesh(a, b); !meshed { // a GPU that does not answer is a gap too
				return a, b, true
			}
		}
	}
	return 0, 0, false
}
