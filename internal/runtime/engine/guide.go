package engine

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/text/grammar"
)

// spec returns the request's one guide and the name of its field, which is empty if it has none.
func (r *Request) spec() (spec grammar.Spec, field string, err error) {
	for _, given := range []struct {
		field string
		isSet bool
		spec  func() grammar.Spec
	}{
		{"guide", !r.Guide.IsZero(), func() grammar.Spec { return r.Guide }},
		{"guided_json", r.JSONSchema != "", func() grammar.Spec { return grammar.JSONSchema(string(r.JSONSchema)) }},
		{"guided_regex", r.Regex != "", func() grammar.Spec { return grammar.Regex(string(r.Regex)) }},
		{"guided_choice", r.Choice != nil, func() grammar.Spec { return grammar.Choice(r.Choice...) }},
		{"guided_grammar", r.EBNF != "", func() grammar.Spec { return grammar.EBNF(string(r.EBNF)) }},
	} {
		if given.isSet && field != "" {
			return spec, field, invalid.Field(given.field, "cannot be used with %s, since a request has one guide", field)
		} else if given.isSet {
			spec, field = given.spec(), given.field
		}
	}
	return spec, field, nil
}

// guideCores is how many of the host's cores may compute guides while the model runs. On the CPU, guides
// compete with the model for cores. With a GPU, they need only leave enough for the executor's loop and the
// server.
func guideCores(deviceName string) float64 {
	cores := float64(runtime.GOMAXPROCS(0))
	if deviceName == resolve.CPU {
		return cores / 8
	}
	return cores / 2
}

// dropBannedChoices removes the choices that are bad words. Banning only their usual tokens would make the
// guide spell them with other tokens.
func (r *Request) dropBannedChoices(last *lastTranslated) error {
	if len(r.Choice) == 0 || len(r.BadWords) == 0 {
		return nil
	}
	if given := [2][]string{r.Choice, r.BadWords}; !reflect.DeepEqual(given, last.choicesAndBans) {
		banned := map[string]bool{}
		for _, word := range r.BadWords {
			banned[strings.TrimPrefix(word, " ")] = true
		}
		last.choicesAndBans = given
		last.choices = slices.DeleteFunc(slices.Clone(r.Choice), func(choice string) bool { return banned[strings.TrimPrefix(choice, " ")] })
	}
	if r.Choice = last.choices; len(r.Choice) == 0 {
		return invalid.Field("bad_words", "bans every text of guided_choice")
	}
	return nil
}

func (e *Engine) newGrammarCompiler() *grammar.Compiler {
	return grammar.NewCompiler(e.Tokenizer, e.Info.Vocab, grammar.Options{
		CacheBytes: guideCacheBytes(), ModelRuns: func() bool { return e.Stalled() > 0 }, Cores: guideCores(e.Info.Device),
	})
}

// guideSource is all that a guide is made from.
type guideSource struct {
	spec      grammar.Spec
	field     string
	endTokens []int32
	starts    *wordStarts // or nil
}

// guide returns the guide that the request's settings and its tools ask for, or nil. A request with the same
// guide as the previous one in its list reuses it and takes no turn of its own at the grammar compiler, so a
// long list does not crowd out other clients.
func (e *Engine) guide(ctx context.Context, r *Request, endTokens []int32, last *lastTranslated) (executor.Guide, error) {
	if err := r.dropBannedChoices(last); err != nil {
		return nil, err
	}
	answer, field, err := r.spec()
	if err != nil {
		return nil, err
	}
	if field != "" {
		answer = grammar.Named(field, answer)
	}
	if r.Width > 1 { // beam search takes no guide
		r.Reply.Loosen()
	}
	g, err := e.replyGuide(ctx, r, answer, field, endTokens, last)
	// Tools that are too many or too complex for the guide that calls have by default still work without it.
	if _, refused := errors.AsType[*invalid.FieldError](err); refused && r.Reply.Loosen() {
		g, err = e.replyGuide(ctx, r, answer, field, endTokens, last)
	}
	if err != nil || g == nil {
		return nil, err
	}
	return e.withBudget(ctx, r, g, last.source)
}

func (e *Engine) replyGuide(ctx context.Context, r *Request, answer grammar.Spec, field string, endTokens []int32, last *lastTranslated) (executor.Guide, error) {
	source := guideSource{r.Reply.Guide(answer), cmp.Or(field, "tools"), endTokens, nil}
	switch {
	case source.spec.IsZero():
		return nil, nil
	case e.Tokenizer == nil:
		return nil, invalid.Field(source.field, "cannot be used: %v", errNoTokenizer)
	}
	if source.starts = e.openingOf(r); !reflect.DeepEqual(source, last.source) {
		g, err := e.compileGuide(ctx, source)
		if err != nil {
			return nil, err
		}
		last.source, last.guide = source, g
	}
	return last.guide, nil
}

// compileGuide compiles a guide and computes its first mask.
func (e *Engine) compileGuide(ctx context.Context, source guideSource) (executor.Guide, error) {
	spec, field, starts := source.spec, source.field, source.starts
	refund, err := borrow(ctx, field, compilingBytes)
	if err != nil {
		return nil, err
	}
	defer refund()
	if starts != nil {
		spec = grammar.Sequence(grammar.Choice(" "), spec)
	}
	compiled, err := e.grammars().Compile(ctx, spec)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if part, ok := errors.AsType[*grammar.PartError](err); ok {
		field, err = part.Name, part.Err
	}
	if err != nil {
		return nil, invalid.Field(field, "cannot be used: %v", err)
	}
	if starts != nil {
		return guide{field: field}.open(ctx, compiled.Start(source.endTokens), starts)
	}
	return guide{field: field}.at(ctx, compiled.Start(source.endTokens))
}

// guide is an executor.Guide whose errors name the request's field.
type guide struct {
	state   grammar.State
	mask    op.Mask
	field   string
	opening *opening // nil unless the next token may lose a space
}

func (g guide) Mask() op.Mask  { return g.mask }
func (g guide) Complete() bool { return g.state.MustEnd() }

func (g guide) Next(ctx context.Context, token int32) (executor.Guide, error) {
	if g.opening != nil && g.opening.changed.Allows(token) {
		g.state = g.opening.beforeSpace
	}
	next, err := g.state.Next(ctx, token)
	if err != nil {
		return nil, g.explain(ctx, err)
	}
	return g.at(ctx, next)
}

// at returns g in the given state, with that state's mask.
func (g guide) at(ctx context.Context, state grammar.State) (executor.Guide, error) {
	mask, err := state.Mask(ctx)
	if errors.Is(err, grammar.ErrNoToken) && state.MustEnd() {
		mask, err = op.Mask{0}, nil // a request without end tokens
	}
	if err != nil {
		return nil, g.explain(ctx, err)
	}
	return guide{state: state, mask: mask, field: g.field}, nil
}

func (g guide) explain(ctx context.Context, err error) error {
	if errors.Is(err, context.Cause(ctx)) {
		return err
	}
	return invalid.Field(g.field, "cannot be followed: %v", err)
}
