package generation

import (
	"iter"
	"reflect"
	"regexp"
)

// Field is one setting, as a flag or a JSON decoder needs it.
type Field struct {
	// Target points to the setting.
	Target any
	tag    reflect.StructTag
}

// Fields yields the settings of what group points to, which is a Settings or one of its parts, by their
// names in snake case. It leaves out max_tokens, which is read with SetMaxTokens.
func Fields(group any) iter.Seq2[string, Field] {
	return func(yield func(string, Field) bool) {
		value := reflect.ValueOf(group).Elem()
		for _, field := range reflect.VisibleFields(value.Type()) {
			name := field.Tag.Get("json")
			if name != "" && name != "-" && !yield(name, Field{value.FieldByIndex(field.Index).Addr().Interface(), field.Tag}) {
				return
			}
		}
	}
}

var valueWord = regexp.MustCompile(`\{(\w+)\}`)

// Help is the usage of the setting's flag. Package flag wants the word that stands for the value in back
// quotes, which a tag cannot hold, so the tag has it in braces.
func (f Field) Help() string { return valueWord.ReplaceAllString(f.tag.Get("help"), "`$1`") }
