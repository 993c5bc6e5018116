package functional

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

//go:embed definitions
var builtIn embed.FS

// maxCases limits the number of cases in one definition.
const maxCases = 10_000

// Case is a definition with a value for each axis.
type Case struct {
	*definition
	// words holds the case's word on each axis. params joins the words that are not empty.
	words  map[string]input.Pair[input.Text]
	params string
}

// Catalogue is the cases that exist, in the order in which they run.
type Catalogue []*Case

// Load returns the built-in cases and those in some folders, which replace any of the same names. It
// also lists the folders that hold pytest files.
func Load(dirs []string) (c Catalogue, withPytest []string, err error) {
	if c, err = readFolder(builtIn, "definitions", ""); err != nil {
		return nil, nil, err
	}
	for _, dir := range dirs {
		dir = input.Locate(dir)
		if _, err := os.ReadDir(dir); err != nil {
			return nil, nil, err
		}
		files := os.DirFS(dir)
		own, err := readFolder(files, ".", dir)
		if err != nil {
			return nil, nil, err
		}
		top, _ := fs.Glob(files, "*.py")
		if below, _ := fs.Glob(files, "*/test_*.py"); top != nil || below != nil {
			withPytest = append(withPytest, dir)
		} else if own == nil {
			return nil, nil, fmt.Errorf("%s holds no definition, which is a .yml or .yaml file", dir)
		}
		replaced := map[string]bool{}
		for _, added := range own {
			replaced[added.Name] = true
		}
		c = append(slices.DeleteFunc(c, func(old *Case) bool {
			return slices.ContainsFunc(old.names(), func(name string) bool { return replaced[name] })
		}), own...)
	}
	return c, withPytest, nil
}

func readFolder(files fs.FS, folder, dir string) (c Catalogue, _ error) {
	entries, err := fs.ReadDir(files, folder)
	if err != nil {
		return nil, err
	}
	defined := map[string]string{}
	for _, entry := range entries {
		if extension := strings.ToLower(path.Ext(entry.Name())); extension != ".yml" && extension != ".yaml" || entry.Name()[0] == '.' {
			continue
		}
		file, err := input.ReadFS(files, path.Join(folder, entry.Name()))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
		file.Name = filepath.Join(dir, file.Name)
		d, err := parseDefinition(file, dir)
		if err != nil {
			return nil, err
		}
		if other := defined[d.Name]; other != "" {
			return nil, fmt.Errorf("%s and %s both define %s", other, file.Name, d.Name)
		}
		cases, err := d.cases()
		if err != nil {
			return nil, file.Explain(err)
		}
		defined[d.Name], c = file.Name, append(c, cases...)
	}
	return c, nil
}

// cases returns every combination of the axes' values. The first axis varies fastest.
func (d *definition) cases() (cases []*Case, _ error) {
	count := 1
	for _, a := range d.Axes {
		if count *= len(a.Value); count > maxCases {
			return nil, fmt.Errorf("the axes pass the limit of %d cases", maxCases)
		}
	}
	seen := map[string]bool{}
	for number := range count {
		c := &Case{definition: d, words: map[string]input.Pair[input.Text]{}}
		for _, a := range d.Axes {
			c.words[a.Key], number = a.Value[number%len(a.Value)], number/len(a.Value)
			c.params += "-" + c.words[a.Key].Key
		}
		switch c.params = withoutEmpty(c.params); {
		case seen[c.params]:
			return nil, fmt.Errorf("two cases have the id %s", c.ID())
		case c.Skipped() == "" && !slices.ContainsFunc(d.Requests, func(r request) bool { return c.meets(r.When) }):
			return nil, fmt.Errorf("%s sends no request", c.ID())
		}
		seen[c.params], cases = true, append(cases, c)
	}
	return cases, nil
}

// withoutEmpty drops the empty words of an id's parameters, which some lists keep and others do not.
func withoutEmpty(params string) string {
	return strings.Join(strings.FieldsFunc(params, func(r rune) bool { return r == '-' }), "-")
}

// ID is the canonical one of IDs.
func (c *Case) ID() string { return c.IDs()[0] }

// IDs returns the case's id under each of its names.
func (c *Case) IDs() (ids []string) {
	for _, id := range c.names() {
		if c.File != "" {
			id = c.File + "::" + id
		}
		if c.params != "" {
			id += "[" + c.params + "]"
		}
		ids = append(ids, id)
	}
	return ids
}

// Find returns the case with an id or, for one without parameters, all cases of its definition. The
// id's file may be left out, and its folder is ignored.
func (c Catalogue) Find(id string) (found []*Case) {
	name, params, hasParams := strings.Cut(strings.TrimSuffix(id, "]"), "[")
	file, params := "", withoutEmpty(params)
	if i := strings.LastIndex(name, "::"); i >= 0 {
		file, name = name[:i], name[i+len("::"):]
	}
	for _, candidate := range c {
		if (!hasParams || strings.EqualFold(params, candidate.params)) &&
			slices.ContainsFunc(candidate.names(), func(own string) bool { return strings.EqualFold(own, name) }) &&
			(file == "" || candidate.File == "" || strings.EqualFold(path.Base(file), path.Base(candidate.File))) {
			found = append(found, candidate)
		}
	}
	return found
}

// Skipped returns the reason why the definition leaves the case out, if it does.
func (c *Case) Skipped() string {
	for _, skip := range c.Skip {
		if c.meets(skip.When) {
			return strings.TrimSuffix("its definition skips it: "+skip.Reason, ": ")
		}
	}
	return ""
}

func (c *Case) meets(when condition) bool {
	for name, words := range when {
		if !slices.Contains(words.Texts, c.words[name].Key) {
			return false
		}
	}
	return true
}

// expand fills in each ${axis}.
func (c *Case) expand(text input.Text) string {
	return variable.ReplaceAllStringFunc(string(text), func(name string) string { return string(c.words[name[2:len(name)-1]].Value) })
}

func (c *Case) isTrue(text input.Text) bool { return strings.EqualFold(c.expand(text), "true") }

// filled returns the settings with each ${axis} expanded, and drops those that become empty.
func (c *Case) filled(s settings) map[string]string {
	values := map[string]string{}
	for key, text := range s {
		if value := c.expand(text); value != "" {
			values[key] = value
		}
	}
	return values
}
