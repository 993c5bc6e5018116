package grammar

// Named is part, with its compile errors wrapped in a *PartError that has the name. part must be satisfiable.
func Named(name string, part Spec) Spec {
	return Spec{Kind: specNamed, Texts: []string{name}, Parts: []Spec{part}}
}

// A PartError says which part of a composed Spec is at fault.
type PartError struct {
	Name string
	Err  error
}

func (e *PartError) Error() string { return e.Name + ": " + e.Err.Error() }

func (b *builder) named(name string, part Spec) *expr {
	defer func() {
		r := recover()
		if f, ok := r.(failure); ok {
			r = failure{&PartError{name, f.error}}
		}
		if r != nil {
			panic(r)
		}
	}()
	return b.satisfiable(part)
}
