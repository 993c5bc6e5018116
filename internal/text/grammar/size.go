package grammar

import (
	"slices"
	"unsafe"
)

const (
	pointerBytes = int(unsafe.Sizeof(uintptr(0)))
	exprBytes    = int(unsafe.Sizeof(expr{}))
)

// Bytes is the memory that g holds. It never grows.
func (g *Grammar) Bytes() int { return g.bytes }

// StateBytes is the most memory that one State of g and its mask can hold besides g. Next refuses
// to make a larger one.
func (g *Grammar) StateBytes() int {
	return g.stateLimit() + 4*len(g.compiler.vocabulary.plainUpTo[0])
}

func (g *Grammar) stateLimit() int { return g.bytes + stateAllowance }

// newGrammar keeps what root can reach, which lets go of all else that its builder made.
func (c *Compiler) newGrammar(root *expr) *Grammar {
	g := &Grammar{compiler: c, root: root, bytes: entryBytes}
	machines := map[*machine]bool{}
	for stack := []*expr{root}; len(stack) > 0; {
		e := stack[len(stack)-1]
		if stack = stack[:len(stack)-1]; e == nil || e.compiled {
			continue
		}
		e.compiled, g.exprs, g.bytes = true, append(g.exprs, e), g.bytes+e.bytes()+pointerBytes
		stack = append(append(stack, e.x, e.y), e.options...)
		if e.op != opMachine || machines[e.node.machine] {
			continue
		}
		machines[e.node.machine] = true
		for _, p := range e.node.nodes {
			g.bytes += int(unsafe.Sizeof(p)) + cap(p.moves)*int(unsafe.Sizeof(move{})) + 4*len(p.distance)
			for _, m := range p.moves {
				stack = append(stack, m.by)
			}
		}
	}
	g.exprs = slices.Clone(g.exprs)
	slices.SortFunc(g.exprs, byID)
	return g
}

func (e *expr) bytes() int {
	bytes := exprBytes + pointerBytes*cap(e.options)
	if m := e.memory; m != nil {
		bytes += int(unsafe.Sizeof(*m)) + len(m.key) + len(m.pending)
		if m.earlier != nil {
			bytes += m.earlier.bytes
		}
	}
	return bytes
}

// find returns g's own expression with an id, or nil.
func (g *Grammar) find(id exprID) *expr {
	if i, ok := slices.BinarySearchFunc(g.exprs, id, func(e *expr, id exprID) int { return e.id.compare(id) }); ok {
		return g.exprs[i]
	}
	return nil
}

// gather adds to exprs the parts of a state that are not its grammar's, and returns their bytes.
func (b *builder) gather(e *expr, exprs map[exprID]*expr) (bytes int) {
	for ; e != nil && !e.compiled && exprs[e.id] == nil; e = e.y {
		b.spend(1)
		exprs[e.id] = e
		bytes += e.bytes() + b.gather(e.x, exprs)
		for _, option := range e.options {
			bytes += b.gather(option, exprs)
		}
	}
	return bytes
}
