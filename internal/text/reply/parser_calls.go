package reply

import (
	"bytes"
	"encoding/json"
	"regexp"
	"strconv"
)

// maxHeadBytes has room for the longest name and an id.
const maxHeadBytes = 256

// These match a call up to the brace that opens its arguments.
var (
	objectHead = regexp.MustCompile(`^\s*\{\s*"name"\s*:\s*"(` + namePattern + `)"\s*,\s*"(?:arguments|parameters)"\s*:\s*\{$`)
	namedHead  = regexp.MustCompile(`^\s*(` + namePattern + `)\s*(?:\[CALL_ID\]\w*)?(?:\[ARGS\])?\s*\{$`)
)

func (p *Parser) atGroup() state { return branch(p.accept(p.plan.syntax.open), p.atCall, p.notACall) }

func (p *Parser) atCall() state {
	p.object, p.scanned = nesting{}, 0
	if !p.plan.syntax.inObject() {
		return p.inName
	}
	return branch(p.peek("{"), p.inObject, p.notACall)
}

// notACall gives the markup that has been read back to the text.
func (p *Parser) notACall() state {
	p.text.Write(p.take())
	return p.inText
}

func (p *Parser) inName() state {
	head := p.unread()[:min(len(p.unread()), maxHeadBytes)]
	brace := bytes.IndexByte(head, '{')
	if name := p.toolIn(namedHead, head[:brace+1]); name != "" {
		return p.atArguments(name, brace)
	}
	if brace >= 0 || len(head) == maxHeadBytes || p.ended {
		return p.notACall
	}
	return nil
}

// inObject finds the arguments of a call whose name comes first. A call in any other order is recognized only when
// its object ends.
func (p *Parser) inObject() state {
	for text := p.unread(); p.scanned < len(text); {
		length, ended := p.object.read(text[p.scanned : p.scanned+1])
		p.scanned += length
		switch head := text[:p.scanned]; {
		case ended:
			return p.wholeCall(head)
		case p.object.depth == 2 && len(head) <= maxHeadBytes && bytes.HasSuffix(head, []byte("{")):
			if name := p.toolIn(objectHead, head); name != "" {
				return p.atArguments(name, len(head)-1)
			}
		}
	}
	if p.ended {
		return p.notACall
	}
	return nil
}

func (p *Parser) wholeCall(text []byte) state {
	var members object
	var name string
	if json.Unmarshal(text, &members) != nil || !members.read("name", &name) || !p.plan.offers(name) {
		return p.notACall
	}
	arguments, given := members["arguments"]
	if !given {
		arguments = members["parameters"]
	}
	if arguments = []byte(argumentsText(arguments)); !isObject(arguments) {
		return p.notACall
	}
	p.begin(name, len(text))
	p.arguments.Write(arguments)
	p.done = p.plan.single
	return p.afterCall
}

func isObject(text []byte) bool {
	return json.Valid(text) && bytes.HasPrefix(bytes.TrimLeft(text, spaces), []byte("{"))
}

// toolIn returns the name in the head of a call if it is that of a tool, and otherwise "".
func (p *Parser) toolIn(pattern *regexp.Regexp, head []byte) string {
	if match := pattern.FindSubmatch(head); match != nil && p.plan.offers(string(match[1])) {
		return string(match[1])
	}
	return ""
}

// atArguments waits until the arguments, which begin at start in the unread input, prove to be JSON. Streamed text
// cannot be taken back, so arguments are passed on at once only under guided decoding.
func (p *Parser) atArguments(name string, start int) state {
	p.object, p.scanned = nesting{}, start
	return func() state {
		length, ended := p.object.read(p.unread()[p.scanned:])
		p.scanned += length
		switch {
		case p.plan.guidesCalls(), ended && isObject(p.unread()[start:p.scanned]), !ended && p.cut:
			p.begin(name, start)
			p.inCall = true
			return p.inArguments
		case ended || p.ended:
			return p.notACall
		}
		return nil
	}
}

// begin drops the markup of a call, which runs for length more bytes.
func (p *Parser) begin(name string, length int) {
	p.flushArguments()
	p.calls = append(p.calls, Call{Index: p.callCount, ID: p.idPrefix + strconv.Itoa(p.callCount), Name: name})
	p.callCount++
	p.read += length
	p.take()
	p.object = nesting{}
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

func (p *Parser) inArguments() state {
	var ended bool
	p.read, ended = p.object.read(p.pending)
	if p.arguments.Write(p.take()); !ended {
		return nil
	}
	if p.done, p.inCall = p.plan.single, false; p.plan.syntax.inObject() {
		return p.afterArguments
	}
	return p.afterCall
}

func (p *Parser) afterArguments() state {
	p.object = nesting{depth: 1}
	if comma := p.peek(","); comma != no {
		return branch(comma, p.inOtherMembers, nil)
	}
	return branch(p.accept("}"), p.afterCall, p.afterCall)
}

// inOtherMembers skips a call's remaining members, such as an id that the model made up.
func (p *Parser) inOtherMembers() state {
	var ended bool
	p.read, ended = p.object.read(p.pending)
	if p.take(); !ended {
		return nil
	}
	return p.afterCall
}

func (p *Parser) afterCall() state {
	if p.take(); p.plan.syntax.separator == "" {
		return p.atClose
	}
	return branch(p.accept(p.plan.syntax.separator), p.atCall, p.atClose)
}

func (p *Parser) atClose() state {
	if p.accept(p.plan.syntax.close) == undecided {
		return nil
	}
	p.take()
	return p.inText
}
