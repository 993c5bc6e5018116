// Package input finds and reads the files that people write for the harness, and the server's YAML file.
package input

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/aloft/aloft/internal/serve/batch"
)

const maxFileBytes = 16 << 20

// File is a text with no byte-order mark, whose lines end in LF.
type File struct{ Name, Text string }

// Locate returns a path as it is or, if it is relative and only there, under LLM_BACKEND_ROOT.
func Locate(path string) string {
	if root := os.Getenv("LLM_BACKEND_ROOT"); root != "" && path != "" && !filepath.IsAbs(path) && !Exists(path) && Exists(filepath.Join(root, path)) {
		return filepath.Join(root, path)
	}
	return path
}

// Exists reports whether there is a file or a folder at a path.
func Exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// Read reads the file at a path.
func Read(path string) (File, error) {
	file, err := os.Open(path)
	return read(path, file, err)
}

// ReadFS reads a file of a file system.
func ReadFS(files fs.FS, name string) (File, error) {
	file, err := files.Open(name)
	return read(name, file, err)
}

func read(name string, file fs.File, err error) (File, error) {
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", name, cmp.Or(errors.Unwrap(err), err))
	}
	defer file.Close()
	text, err := batch.ReadText(file, maxFileBytes)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", name, err)
	}
	return File{name, strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))}, nil
}

// Nearest returns a message that suggests up to three known names for an unknown one.
func Nearest(name string, known []string) string {
	const longest = 256 // which bounds the work
	name = strings.ToLower(name[:min(len(name), longest)])
	distances := map[string]int{}
	for _, k := range known {
		distances[k] = levenshtein.ComputeDistance(name, strings.ToLower(k))
	}
	known = slices.Compact(slices.SortedFunc(slices.Values(known), func(a, b string) int {
		return cmp.Or(distances[a]-distances[b], strings.Compare(a, b))
	}))
	return "the nearest are " + strings.Join(known[:min(len(known), 3)], ", ")
}
