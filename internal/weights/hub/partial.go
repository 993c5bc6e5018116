package hub

import (
	"crypto/rand"
	"crypto/sha1" //nolint:gosec // Git names its objects by SHA-1
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// abandonedAfter is how long a partial file must have gone unwritten before a later download removes it.
const abandonedAfter = time.Minute

var errCorrupt = errors.New("the contents do not match their hash")

// A partial is a blob that is still arriving. It is hashed as it is written, and is published only
// once the hash is right. No other process ever writes to its file, so the hash holds even where locks
// do not, as on Lustre, where they can be local to each machine.
type partial struct {
	info   fileInfo
	blob   string
	file   *os.File
	size   int64
	hash   hash.Hash
	report func(size int64)
}

// openPartial resumes from a copy of the longest partial file that another run has left.
func openPartial(blob string, info fileInfo, report func(size int64)) (*partial, error) {
	if err := os.MkdirAll(filepath.Dir(blob), dirMode); err != nil {
		return nil, err
	}
	others := partialFiles(blob)
	file, err := os.OpenFile(blob+".aloft-"+rand.Text()+".incomplete", os.O_CREATE|os.O_EXCL|os.O_WRONLY|os.O_APPEND, fileMode)
	if err != nil {
		return nil, err
	}
	p := &partial{info: info, blob: blob, file: file, hash: newHash(info), report: report}
	if err := p.copyLongest(others); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	for path, other := range others {
		if time.Since(other.ModTime()) > abandonedAfter {
			_ = os.Remove(path) // it only takes room
		}
	}
	return p, nil
}

// partialFiles finds a blob's partial files: those of running, killed and failed downloads.
func partialFiles(blob string) map[string]fs.FileInfo {
	folder, hash := filepath.Split(blob)
	names, _ := fs.Glob(os.DirFS(folder), hash+".aloft-*.incomplete") // the pattern is well formed
	files := map[string]fs.FileInfo{}
	for _, name := range append(names, hash+".incomplete") {
		if file, err := os.Stat(folder + name); err == nil {
			files[folder+name] = file
		}
	}
	return files
}

func (p *partial) copyLongest(files map[string]fs.FileInfo) error {
	longest, size := "", int64(0)
	for path, file := range files {
		if size < file.Size() && file.Size() <= p.info.size {
			longest, size = path, file.Size()
		}
	}
	source, err := os.Open(longest)
	if err != nil {
		return nil // with nothing to resume, the download starts afresh
	}
	defer source.Close()
	_, err = io.Copy(p, io.LimitReader(source, size))
	return err
}

func newHash(info fileInfo) hash.Hash {
	if len(info.hash) == hex.EncodedLen(sha256.Size) {
		return sha256.New()
	}
	h := sha1.New() //nolint:gosec // as above
	h.Write(fmt.Appendf(nil, "blob %d\x00", info.size))
	return h
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.file.Write(data)
	p.hash.Write(data[:n])
	p.size += int64(n)
	p.report(p.size)
	return n, err
}

func (p *partial) restart() error {
	p.size, p.hash = 0, newHash(p.info)
	return p.file.Truncate(0)
}

// finish publishes the file at path, or empties it and returns errCorrupt.
func (p *partial) finish(path string) error {
	if got := hex.EncodeToString(p.hash.Sum(nil)); got != p.info.hash {
		return errors.Join(fmt.Errorf("%w: got %s, want %s", errCorrupt, got, p.info.hash), p.restart())
	}
	// Only aloft pull verifies a cached file again, so the data must be on disk before the rename.
	if err := errors.Join(p.file.Sync(), os.MkdirAll(filepath.Dir(path), dirMode)); err != nil {
		return err
	}
	if err := os.Rename(p.file.Name(), path); err != nil {
		return err
	}
	for other := range partialFiles(p.blob) {
		_ = os.Remove(other) // a download that is still writing it will find the blob instead
	}
	return nil
}

// close leaves an unpublished file for the next run, under the name that Python resumes from too.
func (p *partial) close() {
	_ = p.file.Close()
	_ = os.Rename(p.file.Name(), p.blob+".incomplete") // after finish this fails, harmlessly
}
