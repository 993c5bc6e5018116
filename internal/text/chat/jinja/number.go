package jinja

import (
	"cmp"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

func isInteger(v Value) bool { return is[int](v) || is[bool](v) || is[*big.Int](v) }

func isNumber(v Value) bool { return isInteger(v) || is[float64](v) }

// asNumber returns an int, a *big.Int or a float64.
func asNumber(v Value) Value {
	switch {
	case v == true:
		return 1
	case v == false:
		return 0
	case !isNumber(v):
		mismatch(v, "a number")
	}
	return v
}

// asInt is for counts and widths.
func asInt(v Value) int {
	if !isInteger(v) {
		mismatch(v, "an integer")
	}
	n, ok := asNumber(v).(int)
	if !ok {
		fail("the integer is too large")
	}
	return n
}

// asIndex is for positions, where any integer past the end means the end. Sums of its results cannot overflow.
func asIndex(v Value) int {
	const far = 1 << 40
	if n, ok := v.(*big.Int); ok {
		return n.Sign() * far
	}
	return min(max(asInt(v), -far), far)
}

func asBig(v Value) *big.Int {
	if n, ok := v.(*big.Int); ok {
		return n
	}
	return big.NewInt(int64(asInt(v)))
}

func asFloat(v Value) float64 {
	switch v := asNumber(v).(type) {
	case int:
		return float64(v)
	case *big.Int:
		return ratToFloat(new(big.Rat).SetInt(v))
	default:
		return v.(float64)
	}
}

func ratToFloat(x *big.Rat) float64 {
	f, _ := x.Float64()
	if math.IsInf(f, 0) {
		fail("the number is too large for a float")
	}
	return f
}

func checkBits(bits int) {
	if bits > maxIntBits {
		fail("the integer is longer than the limit of 4,300 digits")
	}
}

// normalized returns n as an int if it fits one.
func normalized(n *big.Int) Value {
	if n.IsInt64() {
		return int(n.Int64())
	}
	checkBits(n.BitLen())
	return n
}

func isFinite(f float64) bool { return !math.IsInf(f, 0) && !math.IsNaN(f) }

// truncate is Python's int of a number.
func truncate(v Value) Value {
	f, ok := v.(float64)
	if !ok {
		return asNumber(v)
	}
	if !isFinite(f) {
		fail("%s cannot be made an integer", reprFloat(f))
	}
	n, _ := big.NewFloat(f).Int(nil)
	return normalized(n)
}

func negate(v Value) Value {
	if f, ok := v.(float64); ok {
		return -f
	}
	return normalized(new(big.Int).Neg(asBig(v)))
}

func absolute(v Value) Value {
	if f, ok := v.(float64); ok {
		return math.Abs(f)
	}
	return normalized(new(big.Int).Abs(asBig(v)))
}

// compareNumbers is exact between an integer and a float.
func compareNumbers(a, b Value) (order int, ordered bool) {
	if x, ok := a.(int); ok && is[int](b) {
		return cmp.Compare(x, b.(int)), true
	}
	var exact [2]big.Float
	for i, v := range []Value{a, b} {
		switch f, isFloat := v.(float64); {
		case !isFloat:
			exact[i].SetInt(asBig(v))
		case math.IsNaN(f):
			return 0, false
		default:
			exact[i].SetFloat64(f)
		}
	}
	return exact[0].Cmp(&exact[1]), true
}

func (r *run) arithmetic(operator string, a, b Value) Value {
	if (operator[0] == '/' || operator == "%") && !isTrue(b) {
		fail("division by zero")
	}
	x, smallA := a.(int)
	y, smallB := b.(int)
	if smallA && smallB && x == int(int32(x)) && y == int(int32(y)) {
		switch operator {
		case "+":
			return x + y
		case "-":
			return x - y
		case "*":
			return x * y
		case "%":
			return (x%y + y) % y
		}
	}
	r.step(8)
	if is[float64](a) || is[float64](b) || operator == "**" && asBig(b).Sign() < 0 {
		return r.floatArithmetic(operator, asFloat(a), asFloat(b))
	}
	return integerArithmetic(operator, asBig(a), asBig(b))
}

func integerArithmetic(operator string, a, b *big.Int) Value {
	result := new(big.Int)
	switch operator {
	case "+":
		result.Add(a, b)
	case "-":
		result.Sub(a, b)
	case "*":
		result.Mul(a, b)
	case "/":
		quotient := ratToFloat(new(big.Rat).SetFrac(a, b))
		if a.Sign() == 0 && b.Sign() < 0 {
			return math.Copysign(0, -1)
		}
		return quotient
	case "**":
		if a.BitLen() > 1 {
			checkBits((a.BitLen() - 1) * asIndex(normalized(b)))
		}
		result.Exp(a, b, nil)
	default: // Python rounds a quotient down, and gives a remainder the divisor's sign
		_, remainder := result.QuoRem(a, b, new(big.Int))
		if remainder.Sign() == -b.Sign() {
			result.Sub(result, big.NewInt(1))
			remainder.Add(remainder, b)
		}
		if operator == "%" {
			result = remainder
		}
	}
	return normalized(result)
}

func (r *run) floatArithmetic(operator string, a, b float64) float64 {
	switch operator {
	case "+":
		return a + b
	case "-":
		return a - b
	case "*":
		return a * b
	case "/":
		return a / b
	case "**":
		return r.power(a, b)
	}
	r.step(64)
	remainder := math.Mod(a, b)
	quotient := (a - remainder) / b
	if remainder == 0 {
		remainder = math.Copysign(0, b)
	} else if (remainder < 0) != (b < 0) {
		remainder, quotient = remainder+b, quotient-1
	}
	switch floor := math.Floor(quotient); {
	case operator == "%":
		return remainder
	case quotient == 0:
		return math.Copysign(0, a/b)
	case quotient-floor > 0.5:
		return floor + 1
	default:
		return floor
	}
}

// power is correctly rounded, as the C library's is in all but rare cases. math.Pow often differs in the
// last digit, which would be printed.
func (r *run) power(base, exponent float64) float64 {
	rough := math.Pow(base, exponent)
	switch {
	case !isFinite(base) || !isFinite(exponent):
		return rough
	case !isFinite(rough):
		fail("%s ** %s is not a finite real number", reprFloat(base), reprFloat(exponent))
	case rough == 0 || math.Abs(base) == 1 || base == 0:
		return rough
	}
	const precision = 192
	number := func(f float64) *big.Float { return big.NewFloat(f).SetPrec(precision) }
	whole, fraction := math.Modf(math.Abs(exponent))
	result := number(1)
	for square := number(math.Abs(base)); whole > 0; whole = math.Floor(whole / 2) {
		if r.step(16); math.Mod(whole, 2) == 1 {
			result.Mul(result, square)
		}
		square.Mul(square, square)
	}
	for root := number(math.Abs(base)); fraction > 0; {
		r.step(128)
		root.Sqrt(root)
		if whole, fraction = math.Modf(2 * fraction); whole == 1 {
			result.Mul(result, root)
		}
	}
	if exponent < 0 {
		result.Quo(number(1), result)
	}
	f, _ := result.Float64()
	return math.Copysign(f, rough)
}

// round is Python's: to the nearest multiple of 10 ** -digits, and on a tie to the even one.
func round(v Value, digits int) Value {
	f, isFloat := v.(float64)
	if isFloat && !isFinite(f) || !isFloat && digits >= 0 || digits > 323 {
		return v
	}
	x := new(big.Rat)
	if isFloat {
		x.SetFloat64(f)
	} else {
		x.SetInt(asBig(v))
	}
	unit, _ := new(big.Rat).SetString("1e" + strconv.Itoa(min(-digits, maxIntBits)))
	x.Quo(x, unit)
	n, remainder := new(big.Int).DivMod(x.Num(), x.Denom(), new(big.Int))
	if half := remainder.Lsh(remainder, 1).Cmp(x.Denom()); half > 0 || half == 0 && n.Bit(0) == 1 {
		n.Add(n, big.NewInt(1))
	}
	if x.Mul(x.SetInt(n), unit); isFloat {
		return math.Copysign(ratToFloat(x), f)
	}
	return normalized(x.Num())
}

var (
	integerText = regexp.MustCompile(`^([-+]?)([0-9a-z]+(?:_[0-9a-z]+)*)$`)
	floatText   = regexp.MustCompile(`^[-+]?(?:inf|infinity|nan|(?:\d(?:_?\d)*\.?|(?:\d(?:_?\d)*)?\.\d(?:_?\d)*)(?:e[-+]?\d(?:_?\d)*)?)$`)
)

// numberText trims s, lowers its ASCII letters, and turns the digits of any script into ASCII.
func numberText(s string) string {
	return strings.Map(func(r rune) rune {
		if r <= unicode.MaxASCII || !unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		zero := r
		for unicode.IsDigit(zero - 1) {
			zero--
		}
		return '0' + (r-zero)%10
	}, strings.TrimFunc(s, unicode.IsSpace))
}

// parseInt is Python's int of a string. With base 0, a prefix such as 0x chooses the base.
func parseInt(s string, base int) (Value, bool) {
	if len(s) > maxIntBits {
		return nil, false
	}
	match := integerText.FindStringSubmatch(numberText(s))
	if match == nil {
		return nil, false
	}
	digits := match[2]
	if prefixed := map[string]int{"0b": 2, "0o": 8, "0x": 16}[digits[:min(2, len(digits))]]; prefixed > 0 && (base == 0 || base == prefixed) {
		base, digits = prefixed, digits[2:]
	} else if base == 0 && (digits[0] != '0' || strings.Trim(digits, "0_") == "") {
		base = 10
	}
	if base < 2 || base > 36 {
		return nil, false
	}
	n, ok := new(big.Int).SetString(match[1]+strings.ReplaceAll(digits, "_", ""), base)
	if !ok || n.BitLen() > maxIntBits {
		return nil, false
	}
	return normalized(n), true
}

// parseFloat is Python's float of a string.
func parseFloat(s string) (float64, bool) {
	if s = numberText(s); !floatText.MatchString(s) {
		return 0, false
	}
	if strings.HasSuffix(s, "nan") {
		return math.NaN(), true
	}
	f, _ := strconv.ParseFloat(strings.ReplaceAll(s, "_", ""), 64) // out of range gives an infinity, as in Python
	return f, true
}
