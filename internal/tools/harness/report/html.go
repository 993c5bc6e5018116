package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"math"

	"github.com/aloft/aloft/internal/tools/harness/gate"
)

//go:embed page.html
var pageText string

var page = template.Must(template.New("report").Funcs(template.FuncMap{
	"amount":   func(x float64) string { return fmt.Sprintf("%.5g", x) },
	"percent":  func(fraction float64) string { return fmt.Sprintf("%+.1f%%", 100*fraction) },
	"chart":    chartOf,
	"outcomes": func() []Outcome { return Outcomes },
}).Parse(pageText))

// chart holds the positions of a row's change, interval and limit, from 0 to 100. A change of zero is at 50.
type chart struct{ Change, Low, High, Limit float64 }

// chartOf uses one scale for all the rows of a run, wide enough for all their changes.
func chartOf(r *gate.Row, rows []*gate.Row) chart {
	reach := 0.05
	for _, other := range rows {
		if other.Run.String() == r.Run.String() {
			reach = max(reach, 1.2*math.Abs(other.Change), 2*other.Threshold)
		}
	}
	position := func(fraction float64) float64 { return math.Round(500+490*min(max(fraction/reach, -1), 1)) / 10 }
	return chart{position(r.Change), position(r.Low), position(r.High), position(r.Limit)}
}

func (w *Writer) html() ([]byte, error) {
	var text bytes.Buffer
	err := page.Execute(&text, w)
	return text.Bytes(), err
}
