package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image/color"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// Outcome is a case and what it measured, here or on a server.
type Outcome struct {
	Case
	Measures
}

var (
	medianColor = color.RGBA{R: 0x1f, G: 0x6f, B: 0xd0, A: 0xff}
	tailColor   = color.RGBA{R: 0xd0, G: 0x6a, B: 0x10, A: 0xff}
)

// Chart draws latency against throughput as SVG, with a point for each case of a sweep.
func Chart(title string, sweep []Outcome) ([]byte, error) {
	first, err1 := latencyPlot(sweep, "First token (ms)", func(m *Measures) Spread { return m.TTFT })
	later, err2 := latencyPlot(sweep, "Each later token (ms)", func(m *Measures) Spread { return m.TPOT })
	if err := cmp.Or(err1, err2); err != nil {
		return nil, err
	}
	first.Title.Text, first.Title.Padding = title, 8

	svg := vgsvg.New(7*vg.Inch, 7*vg.Inch)
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	const pad = vg.Inch / 5
	panels := plot.Align([][]*plot.Plot{{first}, {later}}, draw.Tiles{Rows: 2, Cols: 1, PadTop: pad, PadBottom: pad, PadLeft: pad, PadRight: pad, PadY: pad}, page)
	first.Draw(panels[0][0])
	later.Draw(panels[1][0])
	var text bytes.Buffer
	_, err := svg.WriteTo(&text)
	return text.Bytes(), err
}

func latencyPlot(sweep []Outcome, name string, latency func(*Measures) Spread) (*plot.Plot, error) {
	var medians plotter.XYLabels
	var tails plotter.XYs
	for _, o := range sweep {
		if spread := latency(&o.Measures); o.Completed > 0 {
			medians.XYs = append(medians.XYs, plotter.XY{X: o.OutputTokensPerS, Y: spread.P50})
			tails = append(tails, plotter.XY{X: o.OutputTokensPerS, Y: spread.P99})
			medians.Labels = append(medians.Labels, o.label())
		}
	}
	if len(tails) == 0 {
		return nil, errors.New("no request completed, so there is nothing to chart")
	}

	p := plot.New()
	p.X.Label.Text, p.Y.Label.Text = "Output tokens/s", name
	p.X.Min, p.Y.Min, p.Legend.Top, p.Legend.Left = 0, 0, true, true
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{Y: 0xe4}, color.Gray{Y: 0xe4}
	p.Add(grid)
	for _, series := range []struct {
		name   string
		points plotter.XYs
		color  color.Color
		shape  draw.GlyphDrawer
	}{{"99th percentile", tails, tailColor, draw.PyramidGlyph{}}, {"median, marked with the concurrency", medians.XYs, medianColor, draw.CircleGlyph{}}} {
		line, points, err := plotter.NewLinePoints(series.points)
		if err != nil {
			return nil, err
		}
		line.Color, points.Color, points.Shape = series.color, series.color, series.shape
		p.Add(line, points)
		p.Legend.Add(series.name, line, points)
	}
	labels, err := plotter.NewLabels(medians)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 5, Y: -8}
	p.Add(labels)
	p.X.Max, p.Y.Max = 1.05*p.X.Max, 1.3*p.Y.Max // room for the labels and the legend
	return p, nil
}

func (o *Outcome) label() string {
	if o.Failed > 0 {
		return fmt.Sprintf("%d (%d failed)", o.open(), o.Failed)
	}
	return fmt.Sprint(o.open())
}
