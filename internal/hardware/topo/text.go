package topo

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/aloft/aloft/gpu"
)

const notApplicable = "N/A"

// text writes the report for a person, with the verdicts last, where a terminal leaves them in view.
func (r *Report) text() string {
	var out strings.Builder
	fmt.Fprintf(&out, "CPU: %s\n\nLibraries:\n", r.CPU)
	for _, library := range r.Libraries {
		fmt.Fprintf(&out, "  %s\n", cmp.Or(library.Missing, library.Name+" found"))
	}
	if len(r.Devices) == 0 {
		fmt.Fprintf(&out, "\nNo GPU: %s.\n", r.whyNoGPU())
	} else {
		fmt.Fprintf(&out, "\nDriver %s, through %s\n%s\n\n%s", show(r.DriverVersion, plain), r.Library, deviceTable(r.Devices), matrix(&r.Machine))
		if len(r.Devices) > 1 {
			short, full := linkNames(&r.Machine)
			fmt.Fprintf(&out, "\n%s#: that many %ss. Over PCIe, PIX: at most one bridge; PXB: several; PHB: a host bridge;\n"+
				"NODE: between host bridges; SYS: between NUMA nodes.\n", short, full)
		}
		fmt.Fprintf(&out, "\n%s\n", r.meshVerdict())
		if len(r.Problems) == 0 {
			out.WriteString("Problems: none\n")
		}
	}
	if len(r.Problems) > 0 {
		fmt.Fprintf(&out, "Problems:\n  %s\n", strings.Join(r.Problems, "\n  "))
	}
	return out.String()
}

func (c CPU) String() string {
	return fmt.Sprintf("%s (%s), %d usable threads, %s",
		cmp.Or(c.Name, "unnamed"), c.Architecture, c.Threads, cmp.Or(strings.Join(c.Features, " "), "no known vector extension"))
}

func (r *Report) whyNoGPU() string {
	if r.NoDriver != "" {
		return "neither an NVIDIA nor a Moore Threads driver is running"
	}
	return fmt.Sprintf("the driver runs, but %s lists no GPU", r.Library)
}

func (r *Report) meshVerdict() string {
	_, links := linkNames(&r.Machine)
	if a, b, gap := r.firstGapInMesh(); gap {
		return fmt.Sprintf("Full mesh: no, GPU %d does not reach GPU %d over %s in one hop", a, b, links)
	}
	if len(r.Devices) == 1 {
		return "Full mesh: yes, there is only one GPU"
	}
	return fmt.Sprintf("Full mesh: yes, every GPU reaches every other over %s in one hop", links)
}

func deviceTable(devices []gpu.Device) string {
	t := table.NewWriter()
	t.SetStyle(table.Style{Box: table.BoxStyle{PaddingRight: "  "}})
	t.SuppressTrailingSpaces()
	t.AppendHeader(table.Row{"GPU", "Name", "Bus id", "Memory used", "Busy", "Temp", "Power", "PCIe", "Links up", "ECC", "Throttled"})
	for _, d := range devices {
		if _, err := d.UUID.Get(); err != nil {
			t.AppendRow(table.Row{d.Index, err})
			continue
		}
		t.AppendRow(table.Row{
			d.Index,
			show(d.Name, plain),
			show(d.BusID, plain),
			show(d.Memory, func(m gpu.Memory) string {
				return fmt.Sprintf("%.1f/%.1f GiB", float64(m.UsedBytes)/(1<<30), float64(m.TotalBytes)/(1<<30))
			}),
			show(d.Utilization, func(u gpu.Utilization) string { return fmt.Sprintf("%d%%", u.CorePercent) }),
			show(d.Celsius, func(c int) string { return fmt.Sprintf("%d C", c) }),
			show(d.PowerMilliwatts, func(mw int) string { return fmt.Sprintf("%.0f W", float64(mw)/1000) }),
			show(d.PCIe, func(p gpu.PCIe) string { return fmt.Sprintf("gen%d x%d", p.Generation, p.Lanes) }),
			show(d.Links, func(all []gpu.Link) string { return fmt.Sprintf("%d/%d", len(ports(&d, isUp)), len(all)) }),
			show(d.ECCEnabled, func(on bool) string { return map[bool]string{true: "on", false: "off"}[on] }),
			show(d.Throttling, func(reasons []string) string { return cmp.Or(strings.Join(reasons, ", "), "no") }),
		})
	}
	return t.Render()
}

// show formats a reading for a cell: N/A where it is not supported, and ? where it failed.
func show[T any](r gpu.Reading[T], format func(T) string) string {
	value, err := r.Get()
	switch {
	case errors.Is(err, gpu.ErrNotSupported):
		return notApplicable
	case err != nil:
		return "?"
	}
	return format(value)
}

func plain(text string) string { return text }
