package jinja

import (
	"regexp"
	"strings"

	"github.com/ncruces/go-strftime"
)

var (
	directive    = regexp.MustCompile(`(?s)%[-_0^]?.?`)
	paddedNumber = regexp.MustCompile(`^[ 0]*(\d+)$`)
)

// formatNow is strftime_now, with the directives and flags of Python on Linux. The library also has Ruby's
// directives, and lacks most flags.
func formatNow(r *run, _ Value, a arguments) Value {
	layout := asText(a.values[0])
	r.allocate(16 * len(layout))
	return directive.ReplaceAllStringFunc(layout, func(match string) string {
		r.step(32)
		flag, letter := match[1:max(len(match)-1, 1)], match[len(match)-1:]
		switch {
		case letter == "z" || letter == "Z": // Python's datetime.now has no time zone
			return ""
		case match == "%f":
		case match == "%" || !strings.ContainsAny(letter, "aAbBcCdDeFgGhHIjklmMnpPrRsStTuUVwWxXyY%"):
			fail("strftime_now does not support %q", match)
		}
		text := strftime.Format("%"+letter, r.now)
		number := paddedNumber.FindStringSubmatch(text)
		switch {
		case flag == "^" && letter != "P":
			return strings.ToUpper(text)
		case number == nil || flag == "" || flag == "^":
			return text
		}
		return pad(number[1], len(text), map[string]string{"_": " ", "0": "0"}[flag], '>')
	})
}
