package cli

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/invalid"
)

func allFlags() map[string]bool {
	flags := map[string]bool{}
	for _, cmd := range newRoot().Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) { flags["--"+flag.Name] = true })
	}
	return flags
}

func TestEveryOptionHasItsFlag(t *testing.T) {
	flags := allFlags()
	for _, option := range invalid.Options {
		if !flags[option.Flag()] {
			t.Errorf("%v is printed as %s, which no command has", option, option.Flag())
		}
	}
}

// A Go caller has typed no flag, so the other packages name an invalid.Option. They may print a whole command to run.
func TestOnlyTheCommandsNameFlags(t *testing.T) {
	const root = "../../.."
	flags, word, command, literals := allFlags(), regexp.MustCompile(`--[a-z][a-z0-9-]*`), regexp.MustCompile(`\baloft (build|topo) [A-Z-]`), 0
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case path == filepath.Join(root, "internal/tools") || entry.Name() == "testdata" || path != root && entry.IsDir() && entry.Name()[0] == '.':
			return fs.SkipDir
		case filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		tags := map[ast.Node]bool{} // they hold the help of flags
		for node := range ast.Preorder(file) {
			if field, ok := node.(*ast.Field); ok {
				tags[field.Tag] = true
			}
			if literal, ok := node.(*ast.BasicLit); ok && literal.Kind == token.STRING && !tags[node] && !command.MatchString(literal.Value) {
				literals++
				for _, name := range word.FindAllString(literal.Value, -1) {
					if flags[name] {
						t.Errorf("%s names %s in %s", path, name, literal.Value)
					}
				}
			}
		}
		return nil
	})
	if err != nil || literals == 0 {
		t.Errorf("read %d strings: %v", literals, err)
	}
}
