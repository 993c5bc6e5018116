package reply

import (
	"encoding/json"
	"strconv"
)

// A callReader holds the call whose arguments are being read.
type callReader struct {
	tool *tool
	// begun says that the call has been passed on. Streamed text cannot be taken back, so that happens at once only
	// under a guide. Any other call is held until its arguments prove to be an object.
	begun bool
	held  []byte
	// members counts those of the arguments, if they are not written in JSON.
	members int
}

// atCall reads a call up to its arguments, starting with the markup before its name.
func (p *Parser) atCall(lead pattern, otherwise state) state {
	return func() state {
		tool, length, found := p.matchHead(lead)
		if found != yes {
			return branch(found, nil, otherwise)
		}
		p.read, p.call = p.read+length, &callReader{tool: tool}
		if p.plan.guidesCalls() {
			p.begin()
		}
		if p.plan.syntax.inJSON() {
			return p.atObject
		}
		p.addArguments([]byte("{"))
		return p.atMember
	}
}

func (p *Parser) matchHead(lead pattern) (_ *tool, length int, found verdict) {
	_, start, found := p.matchAt(0, lead)
	if found != yes {
		return nil, 0, found
	}
	start += leading(p.unread()[start:], spaces, maxSpaces)
	rest := p.unread()[start:]
	name := rest[:leading(rest, nameBytes, maxNameBytes+1)]
	if len(name) == len(rest) {
		return nil, 0, p.settle(undecidedIf(p.plan.mayOffer(string(name))))
	}
	// The markup after a name may start with bytes that a name can have, as Kimi's does.
	for ; len(name) > 0; name = name[:len(name)-1] {
		if tool := p.plan.offered(string(name)); tool != nil {
			if _, end, found := p.matchAt(start+len(name), p.plan.syntax.beforeArguments); found != no {
				return tool, end, found
			}
		}
	}
	return nil, 0, no
}

// begin passes the call on, with the arguments that it has so far.
func (p *Parser) begin() {
	p.flushArguments()
	p.calls = append(p.calls, Call{Index: p.callCount, ID: p.idPrefix + strconv.Itoa(p.callCount), Name: p.call.tool.name})
	p.callCount++
	p.call.begun = true
	p.addArguments(p.call.held)
}

func (p *Parser) addArguments(text []byte) {
	if !p.call.begun {
		p.call.held = append(p.call.held, text...)
		return
	}
	p.arguments.Write(text)
	p.take()
}

func (p *Parser) flushArguments() {
	if p.arguments.Len() == 0 {
		return
	}
	if len(p.calls) == 0 {
		p.calls = []Call{{Index: p.callCount - 1}}
	}
	p.calls[len(p.calls)-1].Arguments = drain(&p.arguments)
}

// needMore waits for the rest of the arguments.
func (p *Parser) needMore() state {
	switch {
	case !p.ended || p.call.begun:
		return nil
	case p.cut:
		p.begin()
		return func() state { return nil }
	}
	return p.notACall
}

// notACall gives what has been read back to the text. If the call has begun, it stays unfinished.
func (p *Parser) notACall() state {
	if !p.call.begun {
		if p.call = nil; p.plan.hasHeaders() && p.callCount == 0 {
			p.read = 0
			return p.atHeader
		}
	}
	p.text.add(p.take())
	return p.inText
}

func (p *Parser) atObject() state {
	switch {
	case !p.skipSpaces():
		return p.needMore()
	case p.unread()[0] != '{':
		return p.notACall
	}
	var object nesting
	return func() state {
		length, ended := object.read(p.unread())
		text := p.unread()[:length]
		p.read += length
		if p.addArguments(text); !ended {
			return p.needMore()
		}
		return p.afterArguments
	}
}

func (p *Parser) afterArguments() state {
	if !p.call.begun {
		if !json.Valid(p.call.held) {
			return p.notACall
		}
		p.begin()
	}
	p.call, p.done, p.unfinished = nil, p.plan.single, false
	return p.atCall(p.plan.syntax.next, p.atLast)
}

func (p *Parser) atLast() state {
	if p.unfinished && p.plan.guidesCalls() {
		p.pending = nil
	}
	p.unfinished = false
	switch found := p.accept(p.plan.syntax.last); {
	case found == undecided:
		return nil
	case found == no && p.unfinished:
		p.pending = nil
	}
	if p.take(); p.plan.hasHeaders() {
		return p.atBlock
	}
	return p.inText
}

// nesting follows a JSON object far enough to find its end, whatever mistakes it holds.
type nesting struct {
	depth             int
	inString, escaped bool
}

// read follows text, and returns how much of it the object holds and whether it ends there.
func (n *nesting) read(text []byte) (length int, ended bool) {
	for i, b := range text {
		switch {
		case n.escaped:
			n.escaped = false
		case b == '"':
			n.inString = !n.inString
		case n.inString:
			n.escaped = b == '\\'
		case b == '<': // a closing tag, where the model forgot a brace
			return i, true
		case b == '{':
			n.depth++
		case b == '}':
			if n.depth--; n.depth == 0 {
				return i + 1, true
			}
		}
	}
	return len(text), false
}
