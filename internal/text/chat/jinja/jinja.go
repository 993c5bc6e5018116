// Package jinja interprets Jinja 3.1 as Hugging Face transformers sets it up for chat templates: in the
// immutable sandbox, with trim_blocks, lstrip_blocks, loop controls and the generation tag, and with
// transformers' own tojson, raise_exception and strftime_now.
//
// A model was trained on what Python printed, to the last space, so values behave as Python's do. What the
// package cannot do as Python does is an error, at load wherever the source shows it.
package jinja

import (
	"context"
	"fmt"
	"time"
)

// A Template is a parsed template. It is safe for concurrent use.
type Template struct {
	body   *block
	blocks map[string]*namedBlock
}

// Parse reads a template.
func Parse(source string) (t *Template, err error) {
	if len(source) > maxSourceBytes {
		return nil, fmt.Errorf("%d bytes is over the limit of %d", len(source), maxSourceBytes)
	}
	defer catch(&err, nil)
	return parse(lex(source)), nil
}

// Render runs the template, and stops early if ctx ends. It charges its memory to the account in ctx, if there
// is one. strftime_now formats now.
func (t *Template) Render(ctx context.Context, variables *Dict, now time.Time) (text string, err error) {
	r := &run{meter: newMeter(ctx, variables), template: t, variables: variables, now: now, out: new(builder)}
	defer r.refund()
	defer catch(&err, &r.line)
	r.root = t.body.newScope(nil)
	r.execAll(t.body.statements, r.root)
	return r.out.String(), nil
}

// run is the state of one rendering.
type run struct {
	meter
	template  *Template
	variables *Dict
	now       time.Time
	root      *scope
	out       *builder
	line      int
	// autoescape is set while an {% autoescape true %} block runs, including the macros that it calls.
	autoescape bool
}

// A failure unwinds the parser or the interpreter, as a panic that catch turns back into an error.
type failure struct{ error }

func fail(format string, args ...any) {
	panic(failure{fmt.Errorf(format, args...)})
}

func failAt(line int, format string, args ...any) {
	fail("line %d: %s", line, fmt.Sprintf(format, args...))
}

// catch adds the line, if there is one, to the error.
func catch(err *error, line *int) {
	switch caught := recover().(type) {
	case nil:
	case failure:
		if *err = caught.error; line != nil {
			*err = fmt.Errorf("line %d: %w", *line, *err)
		}
	default:
		panic(caught)
	}
}
