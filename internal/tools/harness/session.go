package harness

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/functional"
	"github.com/aloft/aloft/internal/tools/harness/input"
	"github.com/aloft/aloft/internal/tools/harness/workspace"
)

//go:embed lists
var ownFiles embed.FS

// Session is one use of the harness.
type Session struct {
	Options
	// Chosen has the tests in the order in which they run.
	Chosen []*Test

	machine   *machine
	catalogue functional.Catalogue
	space     workspace.Workspace
}

// Open chooses the tests. It writes nothing and changes no GPU.
func Open(o Options) (_ *Session, err error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	keep := strings.ToLower(os.Getenv("SKIP_CLEANUP_ENGINES"))
	s := &Session{Options: o, space: workspace.Workspace{
		Dir: cmp.Or(o.Workspace, filepath.Join(o.OutputDir, "workspace")), KeepAll: o.SaveWorkspace,
		KeepEngines: !slices.Contains([]string{"", "0", "false", "no", "off"}, keep),
	}}
	var needPython []string
	if s.catalogue, needPython, err = functional.Load(o.Definitions); err != nil {
		return nil, err
	}
	for i, dir := range needPython {
		needPython[i] = "the pytest files in " + dir
	}
	if o.Python != "" {
		needPython = append(needPython, "--test-python3-exe")
	}
	if needPython != nil {
		o.Log.Info("aloft runs no Python, so it uses its built-in cases and YAML definitions, and not " + strings.Join(needPython, " or "))
	}
	if s.machine, err = survey(&s.Options); err != nil {
		return nil, err
	}
	if err := s.choose(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close restores the clocks.
func (s *Session) Close() error { return s.machine.Close() }

// read finds a file as it is named, under LLM_BACKEND_ROOT, or among aloft's own.
func (s *Session) read(path string) (input.File, error) {
	file, err := input.Read(input.Locate(path))
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	lists, _ := fs.Sub(ownFiles, "lists")
	own, ownErr := input.ReadFS(lists, filepath.ToSlash(path))
	if ownErr != nil {
		return file, err
	}
	s.Log.Info(fmt.Sprintf("there is no file %s, so aloft's own is used", path))
	return own, nil
}
