// Package workspace names the intermediate files of test cases, and removes those that are not to be kept.
package workspace

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/shirou/gopsutil/v4/disk"
)

// Kind is a folder of the workspace.
type Kind string

// The kinds of things in a workspace.
const (
	Engines      Kind = "engines"
	Kernels      Kind = "kernels"
	Shapes       Kind = "shapes"
	Repositories Kind = "repositories"
)

// Workspace is a folder that may hold other files too, which it leaves alone.
type Workspace struct {
	Dir                  string
	KeepAll, KeepEngines bool
	disposable           []string
}

// Path returns the path for a named item of a kind, and creates its parent folder.
func (w *Workspace) Path(kind Kind, name string) (string, error) {
	path := filepath.Join(w.Dir, string(kind), FileName(name))
	if !w.KeepAll && (!w.KeepEngines || kind != Engines) {
		w.disposable = append(w.disposable, path)
	}
	return path, os.MkdirAll(filepath.Dir(path), 0o777)
}

// Clean removes what Path has named since the last call, and the folders that this leaves empty.
func (w *Workspace) Clean() {
	for _, path := range w.disposable {
		os.RemoveAll(path)
		os.Remove(filepath.Dir(path))
		os.Remove(w.Dir)
	}
	w.disposable = nil
}

// FreeBytes is the free space on the workspace's disk.
func (w *Workspace) FreeBytes() (int64, error) {
	for dir := w.Dir; ; dir = filepath.Dir(dir) { // it need not exist yet
		usage, err := disk.Usage(dir)
		if err == nil {
			return int64(usage.Free), nil
		}
		if dir == filepath.Dir(dir) {
			return 0, err
		}
	}
}

var unsafeInName = regexp.MustCompile(`[^\w.-]+`)

// FileName turns any text into a short, safe and unique file name.
func FileName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%.120s-%x", strings.Trim(unsafeInName.ReplaceAllString(text, "_"), "_.-"), sum[:4])
}
