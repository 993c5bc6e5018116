// Package invalid holds the errors that blame a caller's input and not the engine: a FieldError for a field of
// a request, and an OptionError for an option with which a model or a server is opened. Every layer may import
// it.
package invalid

import "fmt"

// FieldError refuses a request because of one field.
type FieldError struct {
	// Field is the name in snake case, such as "top_p".
	Field string
	// Problem continues a sentence that starts with Field.
	Problem string
	// TooLong says that the field holds a prompt which does not fit the context.
	TooLong bool
}

func (e *FieldError) Error() string { return e.Field + " " + e.Problem }

// Field returns a *FieldError. problem is a format for fmt.Sprintf.
func Field(field, problem string, args ...any) error {
	return &FieldError{Field: field, Problem: fmt.Sprintf(problem, args...)}
}

// TooLong is Field for a prompt that does not fit the context.
func TooLong(field, problem string, args ...any) error {
	return &FieldError{Field: field, Problem: fmt.Sprintf(problem, args...), TooLong: true}
}
