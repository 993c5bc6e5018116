package hub

import (
	"crypto/sha1" //nolint:gosec // Git names its objects by SHA-1
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
)

var errCorrupt = errors.New("the contents do not match their hash")

// A partial is a blob that is still arriving. It is hashed as it is written, and
// takes the blob's name only once the hash is right.
type partial struct {
	info   fileInfo
	blob   string
	file   *os.File
	size   int64
	hash   hash.Hash
	report func(size int64)
}

// openPartial takes up what an earlier run left. The caller holds the blob's lock.
func openPartial(blob string, info fileInfo, report func(size int64)) (*partial, error) {
	if err := os.MkdirAll(filepath.Dir(blob), dirMode); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(blob+".incomplete", os.O_CREATE|os.O_RDWR|os.O_APPEND, fileMode)
	if err != nil {
		return nil, err
	}
	p := &partial{info: info, blob: blob, file: file, hash: newHash(info), report: report}
	if p.size, err = io.Copy(p.hash, file); err == nil && p.size > info.size {
		err = p.restart()
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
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

// finish publishes the blob, or empties the partial and returns errCorrupt.
func (p *partial) finish() error {
	if got := hex.EncodeToString(p.hash.Sum(nil)); got != p.info.hash {
		return errors.Join(fmt.Errorf("%w: got %s, want %s", errCorrupt, got, p.info.hash), p.restart())
	}
	// A blob is never checked again, so it must be on the disk before it has its name.
	if err := p.file.Sync(); err != nil {
		return err
	}
	return os.Rename(p.file.Name(), p.blob)
}

func (p *partial) close() { _ = p.file.Close() }
