package grammar

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
)

// An anchoring says where a pattern has to match.
type anchoring struct{ atStart, atEnd bool }

var (
	wholeText = anchoring{true, true}
	anywhere  = anchoring{}
)

// pattern returns the automaton of a regular expression in JavaScript's dialect.
func (b *builder) pattern(source string, where anchoring) automaton {
	if len(source) > maxPatternBytes {
		fail("a pattern has %d bytes, and the limit is %d", len(source), maxPatternBytes)
	}
	source = toGoSyntax(source)
	b.spend(parsingSteps(source))
	re, err := syntax.Parse(source, syntax.Perl)
	if problem, ok := errors.AsType[*syntax.Error](err); ok && problem.Code == syntax.ErrInvalidRepeatSize {
		fail("%s: a count, times those around it, must be at most 1000, and the lower comes first", problem.Expr)
	} else if ok {
		fail("%s: %.60q", problem.Code, problem.Expr)
	}
	b.spend(4 * expandedSize(re))
	return b.prune(b.regexAutomaton(re.Simplify(), where, true))
}

var (
	foldsCase = regexp.MustCompile(`\(\?[msU]*i`)
	wideRange = regexp.MustCompile(`-(\\x\{|[^\x00-\x7f])`)
)

// parsingSteps is paid in advance, since Go's parser cannot be interrupted. It copies a table for
// each Unicode class, and folds the case of a range character by character.
func parsingSteps(source string) int {
	steps := len(source) + 300*(strings.Count(source, `\p`)+strings.Count(source, `\P`))
	if foldsCase.MatchString(source) {
		steps += 5000 * len(wideRange.FindAllStringIndex(source, -1))
	}
	return steps
}

func expandedSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return size * max(1, re.Min, re.Max)
}

// A regexRun turns a regexp program into an automaton. Each look-ahead gets a deterministic automaton, its watcher,
// which runs beside the program from that point and must accept the rest of the text.
type regexRun struct {
	*builder
	program    *syntax.Prog
	lookaheads []*syntax.Regexp
	watchers   automaton         // those of all look-aheads, side by side; state 0 accepts only the end
	starts     map[lookahead]int // in watchers
	classes    map[*syntax.Inst]runeSet
}

type lookahead struct {
	index   int
	atStart bool
}

type thread struct {
	pc       uint32
	atStart  bool
	promises subset // states of watchers
}

func (b *builder) regexAutomaton(re *syntax.Regexp, where anchoring, atStart bool) automaton {
	r := &regexRun{builder: b, watchers: automaton{{accepts: true}}, starts: map[lookahead]int{}, classes: map[*syntax.Inst]runeSet{}}
	anything := &syntax.Regexp{Op: syntax.OpStar, Sub: []*syntax.Regexp{{Op: syntax.OpAnyChar}}}
	whole := &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{r.liftLookaheads(re)}}
	if !where.atStart {
		whole.Sub = slices.Insert(whole.Sub, 0, anything)
	}
	if !where.atEnd {
		whole.Sub = append(whole.Sub, anything)
	}
	var err error
	r.program, err = syntax.Compile(whole)
	check(err)
	b.spend(len(r.program.Inst))
	return explore(b, thread{pc: uint32(r.program.Start), atStart: atStart}, r.visit)
}

// liftLookaheads returns re with an empty numbered group for each look-ahead, and no other groups.
func (r *regexRun) liftLookaheads(re *syntax.Regexp) *syntax.Regexp {
	r.spend(1)
	if re.Op == syntax.OpCapture {
		if re.Name != groupAhead && re.Name != groupNotAhead {
			return r.liftLookaheads(re.Sub[0])
		}
		r.lookaheads = append(r.lookaheads, re)
		return &syntax.Regexp{Op: syntax.OpCapture, Cap: len(r.lookaheads) - 1, Sub: []*syntax.Regexp{{Op: syntax.OpEmptyMatch}}}
	}
	lifted := *re
	lifted.Sub = make([]*syntax.Regexp, len(re.Sub))
	for i, sub := range re.Sub {
		lifted.Sub[i] = r.liftLookaheads(sub)
	}
	return &lifted
}

// visit follows a thread through its epsilon closure.
func (r *regexRun) visit(start thread) (accepts bool, arcs []arc[thread]) {
	seen := map[thread]bool{}
	for stack := []thread{start}; len(stack) > 0; {
		t := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; seen[t] {
			continue
		}
		seen[t] = true
		r.spend(1 + len(t.promises)/16)
		inst := &r.program.Inst[t.pc]
		t.pc = inst.Out
		switch inst.Op {
		case syntax.InstFail:
			continue
		case syntax.InstMatch:
			accepts = accepts || !slices.ContainsFunc(t.promises.members(), func(state int) bool { return !r.watchers[state].accepts })
			continue
		case syntax.InstRune, syntax.InstRune1, syntax.InstRuneAny, syntax.InstRuneAnyNotNL:
			arcs = append(arcs, r.read(r.class(inst), t)...)
			continue
		case syntax.InstAlt, syntax.InstAltMatch:
			stack = append(stack, thread{inst.Arg, t.atStart, t.promises})
		case syntax.InstCapture:
			if inst.Arg%2 == 0 {
				t.promises = t.promises.with(r.watch(lookahead{int(inst.Arg / 2), t.atStart}))
			}
		case syntax.InstEmptyWidth:
			switch syntax.EmptyOp(inst.Arg) {
			case syntax.EmptyBeginText:
				if !t.atStart {
					continue
				}
			case syntax.EmptyEndText:
				t.promises = t.promises.with(0)
			default:
				fail(`word boundaries (\b, \B) and multi-line anchors cannot be enforced`)
			}
		}
		stack = append(stack, t)
	}
	return accepts, arcs
}

// read returns the arcs by which t and its watchers all read a character of class.
func (r *regexRun) read(class runeSet, t thread) []arc[thread] {
	arcs := []arc[thread]{{class, thread{pc: t.pc}}}
	for _, state := range t.promises.members() {
		var refined []arc[thread]
		for _, old := range arcs {
			for _, out := range r.watchers[state].arcs {
				r.spend(1 + (len(old.on)+len(out.on))/16)
				if on := old.on.and(out.on); len(on) > 0 {
					refined = append(refined, arc[thread]{on, thread{pc: t.pc, promises: old.to.promises.with(out.to)}})
				}
			}
		}
		arcs = refined
	}
	return arcs
}

// watch returns the state in which a look-ahead's watcher starts.
func (r *regexRun) watch(l lookahead) int {
	start, ok := r.starts[l]
	if !ok {
		group := r.lookaheads[l.index]
		start, r.starts[l] = len(r.watchers), len(r.watchers)
		for _, state := range r.determinize(r.regexAutomaton(group.Sub[0], anchoring{atStart: true}, l.atStart), group.Name == groupNotAhead) {
			for i := range state.arcs {
				state.arcs[i].to += start
			}
			r.watchers = append(r.watchers, state)
		}
	}
	return start
}

func (r *regexRun) class(inst *syntax.Inst) runeSet {
	class, ok := r.classes[inst]
	if ok {
		return class
	}
	r.spend(len(inst.Rune) / 8)
	for pair := range slices.Chunk(inst.Rune, 2) {
		class = append(class, span{pair[0], pair[len(pair)-1]})
	}
	if len(inst.Rune) == 1 && syntax.Flags(inst.Arg)&syntax.FoldCase != 0 {
		for other := unicode.SimpleFold(inst.Rune[0]); other != inst.Rune[0]; other = unicode.SimpleFold(other) {
			class = union(class, oneRune(other))
		}
	}
	r.classes[inst] = class.and(anyChar)
	return r.classes[inst]
}
