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
	"percent":  func(share float64) string { return fmt.Sprintf("%+.1f%%", 100*share) },
	"chart":    chartOf,
	"outcomes": func() []Outcome { return Outcomes },
}).Parse(pageText))

// chart has where a row's change, its interval and its limit lie, from 0 to 100. No change is at 50.
type chart struct{ Change, Low, High, Limit float64 }

// chartOf draws on one scale for all the rows of a run, which has room for their changes.
func chartOf(r *gate.Row, rows []*gate.Row) chart {
	reach := 0.05
	for _, other := range rows {
		if other.Run.String() == r.Run.String() {
			reach = max(reach, 1.2*math.Abs(other.Change), 2*other.Threshold)
		}
	}
	place := func(share float64) float64 { return math.Round(500+490*min(max(share/reach, -1), 1)) / 10 }
	return chart{place(r.Change), place(r.Low), place(r.High), place(r.Limit)}
}

func (w *Writer) html() ([]byte, error) {
	var text bytes.Buffer
	err := page.Execute(&text, w)
	return text.Bytes(), err
}
