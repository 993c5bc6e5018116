package topo

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/aloft/aloft/gpu"
)

const (
	ink, paper, linkColor, faultColor = "#1f2328", "#ffffff", "#1a7f37", "#cf222e"

	margin, widthOfLetter = 24.0, 7.5
	gpuRadius, cellSize   = 28.0, 46.0
)

// pathFills shades the matrix: the farther apart, the paler. Links have linkFill.
var pathFills = map[string]string{
	"PIX": "#80b8f5", "PXB": "#a3ccf8", "PHB": "#c2defb", "NODE": "#ddedfd", "SYS": "#f0f3f6", diagonal: paper, "?": "#ffcecb",
}

const linkFill = "#8ddb9c"

type point struct{ x, y float64 }

// A canvas collects shapes, and grows to hold them.
type canvas struct {
	strings.Builder
	size point
}

func (c *canvas) cover(p point) { c.size = point{max(c.size.x, p.x+margin), max(c.size.y, p.y+margin)} }

func (c *canvas) text(at point, anchor, color, text string) {
	fmt.Fprintf(c, `<text x="%.0f" y="%.0f" dy=".35em" text-anchor="%s" fill="%s">`, at.x, at.y, anchor, color)
	_ = xml.EscapeText(c, []byte(text)) // a strings.Builder cannot fail
	c.WriteString("</text>\n")
}

func (c *canvas) caption(color, text string) {
	at := point{margin, max(c.size.y, margin)}
	c.text(at, "start", color, text)
	c.cover(point{at.x + widthOfLetter*float64(len(text)), at.y})
}

func (c *canvas) wire(from, to point, links int) {
	fmt.Fprintf(c, `<line x1="%.0f" y1="%.0f" x2="%.0f" y2="%.0f" stroke="%s" stroke-width="%.1f"/>`+"\n",
		from.x, from.y, to.x, to.y, linkColor, 1.5*math.Sqrt(float64(links)))
}

func (c *canvas) disc(at point, fill, color, text string) {
	fmt.Fprintf(c, `<circle cx="%.0f" cy="%.0f" r="%.0f" fill="%s" stroke="%s" stroke-width="2"/>`+"\n", at.x, at.y, gpuRadius, fill, color)
	c.text(at, "middle", color, text)
	c.cover(point{at.x + gpuRadius, at.y + gpuRadius})
}

// svg draws the GPUs in a ring with their links, and the matrix beside it.
func (r *Report) svg() string {
	var c canvas
	if len(r.Devices) == 0 {
		c.caption(ink, "No GPU: "+r.whyNoGPU())
	} else {
		c.caption(ink, fmt.Sprintf("%s, driver %s", r.inventory(), show(r.DriverVersion, plain)))
		c.caption(ink, r.meshVerdict())
		top := c.size.y
		right := r.drawRing(&c, top)
		r.drawMatrix(&c, point{right + margin, top})
	}
	for _, problem := range r.Problems {
		c.caption(faultColor, problem)
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0[1]f %.0[2]f" font-family="sans-serif" font-size="13">`+
		"\n"+`<rect width="100%%" height="100%%" fill="%s"/>`+"\n%s</svg>\n", c.size.x, c.size.y, paper, c.String())
}

// inventory counts the GPUs by name, as in "8 x MTT S5000".
func (r *Report) inventory() string {
	var names []string
	counts := map[string]int{}
	for _, d := range r.Devices {
		name, err := d.Name.Get()
		if err != nil {
			name = "unknown"
		}
		if counts[name]++; counts[name] == 1 {
			names = append(names, name)
		}
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%d x %s", counts[name], name)
	}
	return strings.Join(names, ", ")
}

// drawRing returns the right edge of what it drew.
func (r *Report) drawRing(c *canvas, top float64) float64 {
	n := float64(len(r.Devices))
	radius := max(3*gpuRadius, cellSize*(n+1)/2-gpuRadius)
	center := point{margin + gpuRadius + radius, top + gpuRadius + radius}
	position := func(i int) point {
		sin, cos := math.Sincos(2 * math.Pi * (float64(i) + 0.5) / n)
		return point{center.x + radius*sin, center.y - radius*cos}
	}

	switched := make([]int, len(r.Devices))
	for a := range r.Devices {
		if switched[a] = linksToSwitches(&r.Devices[a]); switched[a] > 0 {
			c.wire(position(a), center, switched[a])
		}
		for b := range a {
			links, _ := r.LinksBetween(a, b)
			if direct := links - min(switched[a], switched[b]); direct > 0 {
				c.wire(position(a), position(b), direct)
			}
		}
	}
	if slices.Max(switched) > 0 {
		c.disc(center, linkFill, ink, "switch")
	}
	for i := range r.Devices {
		color := ink
		if r.faulty(i) {
			color = faultColor
		}
		c.disc(position(i), paper, color, fmt.Sprintf("GPU%d", i))
	}
	return center.x + radius + gpuRadius
}

func linksToSwitches(d *gpu.Device) (n int) {
	links, _ := d.Links.Get() // none when unknown
	for _, link := range links {
		if toSwitch, _ := link.ToSwitch.Get(); toSwitch {
			n++
		}
	}
	return n
}

func (r *Report) faulty(i int) bool {
	return slices.ContainsFunc(r.Problems, func(p string) bool { return strings.HasPrefix(p, label(&r.Devices[i])+":") })
}

func (r *Report) drawMatrix(c *canvas, corner point) {
	middle := func(row, column int) point {
		return point{corner.x + cellSize*(float64(column)+1.5), corner.y + cellSize*(float64(row)+1.5)}
	}
	for a := range r.Devices {
		c.text(middle(-1, a), "middle", ink, fmt.Sprintf("GPU%d", a))
		c.text(middle(a, -1), "middle", ink, fmt.Sprintf("GPU%d", a))
		for b := range r.Devices {
			at, way := middle(a, b), path(&r.Machine, a, b)
			fmt.Fprintf(c, `<rect x="%.0f" y="%.0f" width="%.0f" height="%.0[3]f" fill="%s" stroke="%s"/>`+"\n",
				at.x-cellSize/2, at.y-cellSize/2, cellSize, cmp.Or(pathFills[way], linkFill), paper)
			c.text(at, "middle", ink, way)
			c.cover(point{at.x + cellSize/2, at.y + cellSize/2})
		}
	}
}
