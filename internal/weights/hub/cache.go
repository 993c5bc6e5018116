package hub

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// The umask narrows these. A cache is often shared by a team.
const (
	dirMode  = 0o777
	fileMode = 0o666
)

var commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)

// A cache is one repository's part of Hugging Face's cache:
//
//	models--OWNER--NAME/
//		blobs/HASH               a file's contents; HASH*.incomplete while it arrives
//		snapshots/COMMIT/FILE    a link to its blob
//		.no_exist/COMMIT/FILE    an empty mark that the commit has no such file
//		refs/REVISION            the commit that a branch or tag last named
//	.locks/models--OWNER--NAME/HASH.lock
type cache struct{ dir, lockDir string }

func newCache(root, repo string) cache {
	folder := "models--" + strings.ReplaceAll(repo, "/", "--")
	return cache{dir: filepath.Join(root, folder), lockDir: filepath.Join(root, ".locks", folder)}
}

// complete returns the snapshot of revision if its configuration and weights are
// all cached, and otherwise says what is missing.
func (c cache) complete(revision string) (snapshot, error) {
	s := snapshot{c, c.commit(revision)}
	if s.commit == "" {
		return s, fmt.Errorf("revision %q is not in %s", revision, c.dir)
	}
	weights, err := weightFiles(s)
	if err != nil {
		return s, err
	}
	for _, name := range append([]string{configFile}, weights...) {
		if !s.has(name) {
			return s, fmt.Errorf("%s is not in %s", name, s.dir())
		}
	}
	return s, nil
}

// commit returns the commit that revision is known to name, or "".
func (c cache) commit(revision string) string {
	if commitHash.MatchString(revision) {
		return revision
	}
	ref, _ := os.ReadFile(filepath.Join(c.dir, "refs", revision))
	return commitHash.FindString(strings.TrimSpace(string(ref)))
}

func (c cache) setRef(revision, commit string) error {
	if c.commit(revision) == commit {
		return nil
	}
	return publish(filepath.Join(c.dir, "refs", revision), func(path string) error {
		return os.WriteFile(path, []byte(commit), fileMode)
	})
}

func (c cache) blob(hash string) string { return filepath.Join(c.dir, "blobs", hash) }

// lock waits until no other download, of aloft's or Python's, is writing the blob.
func (c cache) lock(ctx context.Context, hash string, beforeWaiting func()) (*flock.Flock, error) {
	if err := os.MkdirAll(c.lockDir, dirMode); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(c.lockDir, hash+".lock"), flock.SetPermissions(fileMode), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	if locked, err := lock.TryLock(); locked || err != nil {
		return lock, err
	}
	beforeWaiting()
	_, err := lock.TryLockContext(ctx, 100*time.Millisecond)
	return lock, err
}

// A snapshot is the cached files of one commit.
type snapshot struct {
	cache  cache
	commit string
}

func (s snapshot) dir() string { return filepath.Join(s.cache.dir, "snapshots", s.commit) }

func (s snapshot) path(name string) string { return filepath.Join(s.dir(), name) }

func (s snapshot) absenceMark(name string) string {
	return filepath.Join(s.cache.dir, ".no_exist", s.commit, name)
}

func (s snapshot) has(name string) bool { return exists(s.path(name)) }

func (s snapshot) knownAbsent(name string) bool { return exists(s.absenceMark(name)) }

func (s snapshot) markAbsent(name string) error {
	return publish(s.absenceMark(name), func(path string) error { return os.WriteFile(path, nil, fileMode) })
}

// link points a snapshot's file to its blob. The link is relative, so that the cache can be moved or mounted
// elsewhere.
func (s snapshot) link(name, hash string) error {
	target, err := filepath.Rel(filepath.Dir(s.path(name)), s.cache.blob(hash))
	if err != nil {
		return err
	}
	return publish(s.path(name), func(path string) error { return os.Symlink(target, path) })
}

// publish calls create with a temporary path and then renames the file, so that no reader sees it half
// written.
func publish(path string, create func(path string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
		return err
	}
	temporary := path + "." + rand.Text() + ".tmp"
	defer os.Remove(temporary) // Python takes a leftover in refs for a broken cache
	if err := create(temporary); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
