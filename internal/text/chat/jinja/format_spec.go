package jinja

import (
	"cmp"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A spec says how to write one value, for both the operator % and str.format.
type spec struct {
	fill, align    string
	sign           string // for a number that is not negative: "", "+" or " "
	noNegativeZero bool
	alternate      bool
	width          int
	grouping       string
	precision      int // -1 if there is none
	verb           byte
}

var specPattern = regexp.MustCompile(`^(?s)(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d*)([,_])?(?:\.(\d+))?([a-zA-Z%])?$`)

// formatValue is Python's format.
func (r *run) formatValue(v Value, text string) string {
	if text == "" {
		return r.toString(v)
	}
	m := specPattern.FindStringSubmatch(text)
	if m == nil || !isText(v) && !isNumber(v) {
		fail("the format %.40q does not apply to %s", text, typeName(v))
	}
	s := spec{
		fill: cmp.Or(m[1], m[6], " "), align: m[2], sign: strings.TrimPrefix(m[3], "-"), noNegativeZero: m[4] != "",
		alternate: m[5] != "", width: parseCount(m[7]), grouping: m[8], precision: parseCount(m[9]), verb: (m[10] + "\x00")[0],
	}
	if m[6] != "" && isNumber(v) {
		s.align = cmp.Or(s.align, "=")
	}
	isVerb := func(verbs string) bool { return strings.IndexByte(verbs, s.verb) >= 0 }
	plain := m[3]+m[4]+m[5]+m[8] == ""
	switch {
	case s.grouping != "" && s.verb == 'n', s.grouping == "," && isVerb("boxX"):
	case isText(v) && isVerb("s\x00") && plain && s.align != "=":
		s.align = cmp.Or(s.align, "<")
		return s.text(toString(v))
	case isInteger(v) && s.verb == 'c' && plain && s.precision < 0:
		return s.padNumber("", string(asCharacter(v)), 0, 0)
	case isInteger(v) && isVerb("bdoxXn\x00"):
		if s.precision < 0 && !s.noNegativeZero {
			return s.integer(asBig(v))
		}
	case isNumber(v) && isVerb("eEfFgGn%\x00"):
		return s.float(asFloat(v))
	}
	fail("the format %.40q does not apply to %s", text, typeName(v))
	return ""
}

// parseCount gives -1 for no digits.
func parseCount(digits string) int {
	if digits == "" {
		return -1
	}
	n, _ := strconv.Atoi(digits) // too many digits give the largest int
	checkText(n)
	return n
}

func (s spec) text(text string) string {
	if s.precision >= 0 {
		text = text[:byteOffset(text, s.precision)]
	}
	return pad(text, s.width, s.fill, s.align[0])
}

func (s spec) integer(n *big.Int) string {
	base, prefix, groupSize := 10, s.sign, 3
	if n.Sign() < 0 {
		prefix = "-"
	}
	if other, ok := map[byte]int{'b': 2, 'o': 8, 'x': 16, 'X': 16}[s.verb]; ok {
		if base, groupSize = other, 4; s.alternate {
			prefix += "0" + string(s.verb)
		}
	}
	digits := pad(new(big.Int).Abs(n).Text(base), s.precision, "0", '>')
	if s.verb == 'X' {
		digits = strings.ToUpper(digits)
	}
	return s.padNumber(prefix, digits, len(digits), groupSize)
}

func (s spec) float(f float64) string {
	size, suffix, prefix := math.Abs(f), "", s.sign
	if s.verb == '%' {
		size, suffix = size*100, "%"
	}
	text := reprFloat(size)
	if isFinite(size) {
		text = s.digits(size)
	}
	if isZero := strings.Trim(text, "0.e+") == ""; math.Signbit(f) && !math.IsNaN(f) && (!s.noNegativeZero || !isZero) {
		prefix = "-"
	}
	if strings.IndexByte("EFG", s.verb) >= 0 {
		text = strings.ToUpper(text)
	}
	return s.padNumber(prefix, text+suffix, len(text)-len(strings.TrimLeft(text, "0123456789")), 3)
}

// digits writes a finite number that is not negative.
func (s spec) digits(f float64) string {
	precision := s.precision
	if precision < 0 {
		precision = 6
	}
	var text string
	general := false
	switch s.verb {
	case 'e', 'E':
		text = strconv.FormatFloat(f, 'e', precision, 64)
	case 'f', 'F', '%':
		text = strconv.FormatFloat(f, 'f', precision, 64)
	default:
		if general = s.verb != 0 || s.precision >= 0; !general {
			text = reprFloat(f)
			break
		}
		precision = max(precision, 1)
		text = strconv.FormatFloat(f, 'e', precision-1, 64)
		exponent, _ := strconv.Atoi(text[strings.IndexByte(text, 'e')+1:])
		// Without a verb, a digit must be left for after the point.
		if exponent >= -4 && exponent < precision && (s.verb != 0 || exponent < precision-1) {
			text = strconv.FormatFloat(f, 'f', precision-1-exponent, 64)
		}
	}
	mantissa, exponent, hasExponent := strings.Cut(text, "e")
	switch hasPoint := strings.Contains(mantissa, "."); {
	case s.alternate && !hasPoint:
		mantissa += "."
	case general && !s.alternate && hasPoint:
		mantissa = strings.TrimSuffix(strings.TrimRight(mantissa, "0"), ".")
	}
	if hasExponent {
		return mantissa + "e" + exponent
	}
	if s.verb == 0 && !strings.Contains(mantissa, ".") {
		mantissa += ".0"
	}
	return mantissa
}

// padNumber groups the first whole bytes of text, and brings it to the width with its sign and prefix.
func (s spec) padNumber(prefix, text string, whole, groupSize int) string {
	if s.grouping != "" && whole > 0 {
		digits, rest := text[:whole], text[whole:]
		if room := s.width - len(prefix) - len(rest); s.fill == "0" && s.align == "=" { // the zeros are grouped too
			digits = pad(digits, room-(room-1)/(groupSize+1), "0", '>')
		}
		var b builder
		for i := range digits {
			if i > 0 && (len(digits)-i)%groupSize == 0 {
				b.add(s.grouping)
			}
			b.add(digits[i : i+1])
		}
		text = b.String() + rest
	}
	if s.align == "=" {
		return prefix + pad(text, s.width-utf8.RuneCountInString(prefix), s.fill, '>')
	}
	return pad(prefix+text, s.width, s.fill, cmp.Or(s.align, ">")[0])
}
