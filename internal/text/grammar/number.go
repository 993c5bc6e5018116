package grammar

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// maxDivisor bounds multipleOf, which takes a state for each remainder.
const maxDivisor = 10_000

const integerSyntax = `-?(0|[1-9]\d*)`

type numberRule struct {
	bounds   []bound
	divisors []*big.Rat
}

type bound struct {
	limit            *big.Rat
	upper, exclusive bool
}

func (b *builder) allowsNumber(r numberRule, n *big.Rat) bool {
	paid := func(d *big.Rat) *big.Rat {
		b.spend(1 + (n.Num().BitLen()+n.Denom().BitLen()+d.Num().BitLen()+d.Denom().BitLen())/32)
		return d
	}
	breaks := func(bound bound) bool {
		order := n.Cmp(paid(bound.limit))
		return order == 0 && bound.exclusive || order != 0 && order > 0 == bound.upper
	}
	return !slices.ContainsFunc(r.bounds, breaks) &&
		!slices.ContainsFunc(r.divisors, func(d *big.Rat) bool { return !new(big.Rat).Quo(n, paid(d)).IsInt() })
}

// number allows an exponent only if there is no bound or multipleOf, which an automaton cannot check with one.
func (b *builder) number(rule numberRule, integer bool) *expr {
	syntax := integerSyntax
	if !integer {
		syntax += `(\.\d+)?`
		if len(rule.bounds)+len(rule.divisors) == 0 {
			syntax += `([eE][+-]?\d{1,3})?`
		}
	}
	name := fmt.Append(nil, "number ", syntax, rule.divisors)
	for _, bound := range rule.bounds {
		name = fmt.Append(name, bound.limit, bound.upper, bound.exclusive)
	}
	b.spend(len(name) / 16)
	return b.once(string(name), func() *expr { return b.machine(b.numerals(syntax, rule, integer), b.utf8, 0, unbounded) })
}

// numerals accepts the numbers of a syntax that keep a rule.
func (b *builder) numerals(syntax string, rule numberRule, integer bool) automaton {
	a := b.determinize(b.pattern(syntax, wholeText), false)
	for _, bound := range rule.bounds {
		a = b.intersect(a, b.within(bound.inclusive(integer), bound.upper))
	}
	for _, divisor := range rule.divisors {
		a = b.intersect(a, b.multiples(divisor))
	}
	return a
}

// inclusive returns the last number that the bound allows, in decimal.
func (b bound) inclusive(integer bool) string {
	inward := 1
	if b.upper {
		inward = -1
	}
	switch {
	case !b.exclusive:
		return decimal(b.limit)
	case integer:
		// Half a step inward is past the limit, and short of the next integer.
		if b.limit.IsInt() {
			return decimal(new(big.Rat).Add(b.limit, big.NewRat(int64(inward), 2)))
		}
		return decimal(b.limit)
	}
	// A JSON parser rounds 0.99999999999999999 to 1, so "below 1" has to stop at the float before it.
	limit, _ := b.limit.Float64()
	return strconv.FormatFloat(math.Nextafter(limit, math.MaxFloat64*float64(inward)), 'f', -1, 64)
}

func decimal(n *big.Rat) string {
	places, _ := n.FloatPrec()
	return n.FloatString(places)
}

// within accepts, among well-formed decimals, those on the allowed side of limit or equal to it.
func (b *builder) within(limit string, upper bool) automaton {
	magnitude, limitNegative := strings.CutPrefix(limit, "-")
	whole, fraction, _ := strings.Cut(magnitude, ".")
	// large is true for a lower bound above 0 or an upper bound below 0, where a number needs the limit's sign and
	// at least its magnitude. Otherwise the bound allows all numbers of one sign, and small ones of the other.
	large := limitNegative == upper && strings.Trim(magnitude, "0.") != ""

	type state struct {
		negative, afterPoint bool
		digits               int // read in this part
		order                int // of the number's magnitude to the limit's, so far
	}
	atPoint := func(s state) state {
		if !s.afterPoint {
			return state{s.negative, true, 0, cmp.Or(cmp.Compare(s.digits, len(whole)), s.order)}
		}
		return s
	}
	return explore(b, state{}, func(s state) (accepts bool, arcs []arc[state]) {
		if s == (state{}) {
			arcs = append(arcs, arc[state]{oneRune('-'), state{negative: true}})
		}
		if !s.afterPoint {
			arcs = append(arcs, arc[state]{oneRune('.'), atPoint(s)})
		}
		for digit := byte('0'); digit <= '9'; digit++ {
			next := s
			switch {
			case !s.afterPoint && s.digits < len(whole):
				next.digits, next.order = s.digits+1, cmp.Or(s.order, cmp.Compare(digit, whole[s.digits]))
			case !s.afterPoint:
				next.order = 1
			case s.order != 0:
			case s.digits < len(fraction):
				next.digits, next.order = s.digits+1, cmp.Compare(digit, fraction[s.digits])
			default:
				next.order = cmp.Compare(digit, '0')
			}
			if next.afterPoint && next.order != 0 {
				next.digits = 0
			}
			arcs = append(arcs, arc[state]{oneRune(rune(digit)), next})
		}
		end := atPoint(s)
		if end.order == 0 && end.digits < len(fraction) {
			end.order = -1
		}
		if large {
			return s.negative == upper && end.order >= 0, arcs
		}
		return s.negative == upper || end.order <= 0, arcs
	})
}

// multiples accepts, among well-formed decimals, the multiples of divisor.
func (b *builder) multiples(divisor *big.Rat) automaton {
	// Moving the point by the divisor's places makes it whole, and its multiples too.
	places, _ := divisor.FloatPrec()
	modulus, err := strconv.Atoi(strings.Replace(decimal(divisor), ".", "", 1))
	if err != nil || modulus > maxDivisor {
		fail(`"multipleOf" can be enforced only for a number whose digits make at most %d`, maxDivisor)
	}
	type state struct {
		afterPoint      bool
		left, remainder int // places not read yet; of the digits so far
	}
	return explore(b, state{left: places}, func(s state) (accepts bool, arcs []arc[state]) {
		arcs = []arc[state]{{oneRune('-'), s}, {oneRune('.'), state{true, s.left, s.remainder}}}
		for digit := range 10 {
			next := state{s.afterPoint, s.left, (s.remainder*10 + digit) % modulus}
			if s.afterPoint && s.left == 0 {
				arcs = append(arcs, arc[state]{oneRune('0'), s})
				break
			} else if s.afterPoint {
				next.left--
			}
			arcs = append(arcs, arc[state]{oneRune('0' + rune(digit)), next})
		}
		b.spend(s.left / 8)
		for range s.left {
			s.remainder = s.remainder * 10 % modulus
		}
		return s.remainder == 0, arcs
	})
}
