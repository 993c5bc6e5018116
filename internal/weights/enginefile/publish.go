package enginefile

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/aloft/aloft/internal/invalid"
)

const (
	// partialMark is in the name of a folder that a build is filling.
	partialMark = ".partial-"
	// earlierFolder holds the files of an engine while they are being replaced.
	earlierFolder = ".earlier"
)

// Publish calls write to fill a temporary folder, and then moves its contents to dir. It replaces an earlier
// engine, which may include the files named in extras, and refuses a dir that holds anything else.
func Publish(dir string, extras []string, write func(partial string) error) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	removeAbandoned(dir, partialMark)
	removeAbandoned(filepath.Dir(dir), filepath.Base(dir)+partialMark)
	// A folder that exists may be a mount point or somebody's working directory, so it must stay.
	prefix, finish := filepath.Join(dir, partialMark), func(partial string) error { return replace(dir, partial, extras) }
	if _, err := engineEntries(dir, extras); errors.Is(err, fs.ErrNotExist) {
		prefix, finish = dir+partialMark, func(partial string) error { return os.Rename(partial, dir) }
	} else if err != nil {
		return err
	}
	partial := prefix + rand.Text()[:8]
	if err := os.MkdirAll(partial, 0o777); err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if held, err := claim(partial); err == nil { // where it cannot be locked, no other build removes it
		defer held.Close()
	}
	if err := write(partial); err != nil {
		return err
	}
	return finish(partial)
}

// claim locks a folder until the file is closed or the process ends.
func claim(folder string) (*os.File, error) {
	file, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// removeAbandoned removes the partial folders that killed builds have left. It ignores failures, which only
// cost disk space.
func removeAbandoned(parent, prefix string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if folder := filepath.Join(parent, entry.Name()); entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			if held, err := claim(folder); err == nil {
				_ = os.RemoveAll(folder)
				held.Close()
			}
		}
	}
}

// engineEntries lists the engine in dir, its config first. Anything else there is an error.
func engineEntries(dir string, extras []string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	text, _ := os.ReadFile(filepath.Join(dir, ConfigFile)) // without it this is no engine, unless half replaced
	config, _ := ParseConfig(text)
	isEngine := config != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == earlierFolder })
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == "lost+found", name == earlierFolder, strings.HasPrefix(name, partialMark):
			continue
		case name == ConfigFile:
			names = slices.Insert(names, 0, name)
		default:
			names = append(names, name)
		}
	}
	return names, eachFile(dir, names, func(name string) error {
		if isRank, _ := path.Match("rank*.engine", name); !isEngine || !isRank && name != ConfigFile && !slices.Contains(extras, name) {
			return invalid.OutputDir.Blame(fmt.Errorf("%s holds %s, which is no part of an aloft engine: choose another %v", dir, name, invalid.OutputDir))
		}
		return nil
	})
}

// replace moves the engine in partial to dir. During the move dir has no config, so it cannot be opened.
func replace(dir, partial string, extras []string) error {
	old, oldErr := engineEntries(dir, extras)
	fresh, freshErr := engineEntries(partial, extras)
	if err := cmp.Or(oldErr, freshErr); err != nil {
		return err
	}
	if len(old) > 0 { // the earlier engine goes only when the new one would survive a loss of power
		if err := eachFile(partial, fresh, func(name string) error { return syncFile(filepath.Join(partial, name)) }); err != nil {
			return err
		}
	}
	earlier := filepath.Join(dir, earlierFolder)
	if err := cmp.Or(os.RemoveAll(earlier), os.Mkdir(earlier, 0o777)); err != nil {
		return err
	}
	var moves [][2]string
	for _, name := range old {
		moves = append(moves, [2]string{filepath.Join(dir, name), filepath.Join(earlier, name)})
	}
	for _, name := range slices.Backward(fresh) {
		moves = append(moves, [2]string{filepath.Join(partial, name), filepath.Join(dir, name)})
	}
	for i, move := range moves {
		if err := os.Rename(move[0], move[1]); err != nil {
			for _, done := range slices.Backward(moves[:i]) {
				err = errors.Join(err, os.Rename(done[1], done[0]))
			}
			return errors.Join(err, os.Remove(earlier))
		}
	}
	return os.RemoveAll(earlier)
}

// eachFile visits the files among and under some entries of dir.
func eachFile(dir string, entries []string, visit func(name string) error) error {
	for _, root := range entries {
		err := fs.WalkDir(os.DirFS(dir), root, func(name string, entry fs.DirEntry, err error) error {
			if entry != nil && entry.IsDir() {
				return err
			}
			return visit(name)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func syncFile(name string) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
