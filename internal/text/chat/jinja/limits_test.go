package jinja

import (
	"context"
	"errors"
	"strings"
	"testing"
)

var noVariables = answers{Variables: []byte("{}")}

func TestWhatIsNotSupportedIsRefusedAtLoad(t *testing.T) {
	for source, want := range map[string]string{
		`{% if false %}{% include "other" %}{% endif %}`:        "include is not supported",
		`{% if false %}{{ "a".encode() }}{% endif %}`:           "encode is not supported",
		`{% if false %}{{ lipsum() }}{% endif %}`:               "lipsum is not supported",
		`{% autoescape a %}{% endautoescape %}`:                 "only with true or false",
		`{{ "\N{BULLET}" }}`:                                    `\N is not supported`,
		`{{ "\ud83e" }}`:                                        `\ud83e is not supported`,
		`{{ messages | sparkle }}`:                              `no filter named "sparkle"`,
		"ok\n{{ messages":                                       "line 2: the tag is not closed",
		"{% if a -%}\n\n {# a\nb #}\n{{ 'a\\n' }}\n{% bogus %}": `line 6: unexpected tag "bogus"`,
		"caf\xe9":                  "not valid UTF-8",
		strings.Repeat("x", 1<<20): "over the limit",
		"{{" + strings.Repeat("(", 1000) + "1" + strings.Repeat(")", 1000) + "}}": "nested more than",
		"{{" + strings.Repeat("-", 1000) + " 1}}":                                 "nested more than",
		strings.Repeat("{% if 1 %}", 1000):                                        "nested more than",
	} {
		if _, err := Parse(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got error %v; want %q", source, err, want)
		}
	}
}

func TestAFailureNamesItsLineAndCause(t *testing.T) {
	for source, want := range map[string]string{
		"\n{{ raise_exception('roles must alternate') }}":       "line 2: roles must alternate",
		"{% if false %}\n{% elif {}.a.b %}{% endif %}":          "line 2: the dict has no attribute or item 'a'",
		"{% macro f() %}\n{{ 1 }}{% endmacro %}\n{{ f() + 1 }}": "line 3: the operator + does not apply to str and int",
		"{{ strftime_now('%Q') }}":                              `does not support "%Q"`,
		"{{ [].append(1) }}":                                    "list.append is not allowed",
		"{{ 'a'['encode']() }}":                                 "encode is not supported",
	} {
		if _, err := noVariables.render(t.Context(), source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got error %v; want %q", source, err, want)
		}
	}
}

// repeating sets ns.v to next, again and again.
func repeating(first, next string) string {
	return `{% set ns = namespace(v=` + first + `) %}{% for i in range(5000) %}{% set ns.v = ` + next + ` %}{% endfor %}`
}

const endless = `{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}`

func TestRenderingIsBounded(t *testing.T) {
	const steps, text, memory, depth = "steps", "limit of 32 MiB", "limit of 128 MiB", "nested more than"
	for source, want := range map[string]string{
		endless: steps,
		`{% set s = 'a' * 9999999 %}{% for i in range(999) %}{{ 'b' in s }}{% endfor %}`: steps,
		`{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}`:        steps,
		`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`:                                depth,
		`{% for i in [1] recursive %}{{ loop([1]) }}{% endfor %}`:                        depth,
		`{% block b %}{{ self.b() }}{% endblock %}`:                                      depth,
		`{{ 1` + strings.Repeat("+1", 50_000) + ` }}`:                                    depth,
		repeating(`[]`, `[ns.v]`):                                                        depth,
		repeating(`[1]`, `ns.v | select`) + `{{ ns.v | list }}`:                          depth,
		repeating(`0`, `namespace(v=ns.v)`) + `{{ ns }}`:                                 depth,
		repeating(`'a'`, `ns.v ~ ns.v`):                                                  text,
		repeating(`[0]`, `[ns.v, ns.v]`):                                                 memory,
		repeating(`0`, `namespace(v=ns.v, text='a' * 999999)`):                           memory,
		repeating(`2`, `ns.v * ns.v`):                                                    "4,300 digits",
		`{% set a = [0] * 999 %}{% set b = [a] * 999 %}{{ [b] * 999 }}`:                  "larger than the limit",
		`{% for i in range(99999) %}{{ 'a' * 999 }}{% endfor %}`:                         text,
		`{{ 9 ** 99999999999 }}`:                                                         "4,300 digits",
		`{{ 'ab' * 9223372036854775807 }}`:                                               text,
		`{{ [0] * 9223372036854775807 }}`:                                                memory,
		`{{ ('a' * 99999).replace('a', 'b' * 99999) }}`:                                  text,
		`{{ '%999999999999s' % 1 }}`:                                                     text,
		`{{ '{:.999999999f}'.format(1) }}`:                                               text,
		`{{ [1] | batch(999999999999, 0) | list }}`:                                      memory,
	} {
		if _, err := noVariables.render(t.Context(), source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.120s: got error %v; want %q", source, err, want)
		}
	}
}

// Real templates copy a growing prompt for every message, and look at every message once for each.
func TestALongConversationIsWithinTheLimits(t *testing.T) {
	const source = `{% macro text(m) %}{% set n = namespace() %}{% set n.text = m.content %}{{ n.text }}{% endmacro %}` +
		`{% set ns = namespace(prompt='', seen=[]) %}{% for m in messages %}` +
		`{% set ns.prompt = ns.prompt + text(m) %}{% set ns.seen = ns.seen + [m] %}` +
		`{% for later in messages[loop.index:] if later.role == 'tool' %}{% endfor %}{% endfor %}{{ ns.prompt | length }}`
	message := `{"role": "user", "content": "` + strings.Repeat("a", 1000) + `"}`
	long := answers{Variables: []byte(`{"messages": [` + strings.Repeat(message+",", 1499) + message + `]}`)}
	if got, err := long.render(t.Context(), source); got != "1500000" {
		t.Errorf("got %q, %v", got, err)
	}
}

// leaving is a client that is gone from the second time that it is asked.
type leaving struct {
	context.Context
	leave context.CancelFunc
}

func (c leaving) Err() error {
	defer c.leave()
	return c.Context.Err()
}

func TestRenderingStopsWhenItsClientLeaves(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := noVariables.render(leaving{ctx, cancel}, endless); !errors.Is(err, context.Canceled) {
		t.Errorf("got error %v", err)
	}
}
