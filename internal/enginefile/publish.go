package enginefile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Publish has write fill a folder beside dir, and then renames that to dir. It replaces an earlier
// engine, whose other files may be those named in extras, and refuses to touch anything else.
func Publish(dir string, extras []string, write func(partial string) error) error {
	if target, err := filepath.EvalSymlinks(dir); err == nil {
		dir = target
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	replaces, err := checkReplaceable(dir, extras)
	if err != nil {
		return err
	}
	partial := dir + ".partial-" + rand.Text()[:8]
	if err := os.MkdirAll(partial, 0o777); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := write(partial); err != nil {
		return err
	}
	if !replaces {
		return os.Rename(partial, dir)
	}
	// The earlier engine goes only when the new one would survive a loss of power.
	earlier := dir + ".earlier-" + rand.Text()[:8]
	if err := eachFile(partial, func(name string) error { return syncFile(filepath.Join(partial, name)) }); err != nil {
		return err
	}
	if err := os.Rename(dir, earlier); err != nil {
		return err
	}
	if err := os.Rename(partial, dir); err != nil {
		return errors.Join(err, os.Rename(earlier, dir))
	}
	return os.RemoveAll(earlier)
}

func checkReplaceable(dir string, extras []string) (exists bool, err error) {
	if _, err := os.ReadDir(dir); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	text, _ := os.ReadFile(filepath.Join(dir, ConfigFile)) // without it, this is no engine
	config, _ := ParseConfig(text)
	return true, eachFile(dir, func(name string) error {
		if isRank, _ := path.Match("rank*.engine", name); config == nil || !isRank && name != ConfigFile && !slices.Contains(extras, name) {
			return fmt.Errorf("%s holds %s, which is no part of an aloft engine: choose another --output-dir", dir, name)
		}
		return nil
	})
}

func eachFile(dir string, visit func(name string) error) error {
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return visit(name)
	})
}

func syncFile(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
