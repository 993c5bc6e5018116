package batch

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sort"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

// MaxOutputLines is the most requests that an Output keeps track of. Each takes about 100 bytes of memory.
const MaxOutputLines = 10_000_000

// Output is a file of results from which a run resumes.
//
// A result is appended as soon as it is finished, with the key of its line, so the file is the only state that a run
// has. A kill can leave at most half of the last line, which the next run drops. Whenever results are removed or put
// in order, a new file replaces the old one atomically.
type Output struct {
	path string
	file *os.File
	// locks has one for each file that has had the path, since another run may have opened any of them.
	locks  []*flock.Flock
	writer *bufio.Writer

	lines []Line
	// keys and spans are parallel to lines. A span is empty if the line has no result in the file.
	keys  []key
	spans []span
	// size is where the next result goes.
	size int64
}

// span is where a result and its line end lie in the file.
type span struct{ start, end int64 }

// key identifies a request by its text and by what it is run with, so lines may be added to the input or moved
// between runs.
type key [16]byte

func (k key) String() string { return hex.EncodeToString(k[:]) }

// keysOf returns the key of each line, and the index of each key. The copies of a line get keys of their own.
func keysOf(lines []Line, setup string) ([]key, map[key]int) {
	hash := func(parts ...[]byte) key {
		h := sha256.New()
		for _, part := range parts {
			h.Write(part)
		}
		return key(h.Sum(nil))
	}
	keys, indexes, salt := make([]key, len(lines)), make(map[key]int, len(lines)), hash([]byte(setup))
	lastCopy := map[key]key{}
	for i, line := range lines {
		first := hash(salt[:], line.Text)
		keys[i] = first
		if _, taken := indexes[first]; taken {
			last := cmp.Or(lastCopy[first], first)
			keys[i] = hash(last[:])
			lastCopy[first] = keys[i]
		}
		indexes[keys[i]] = i
	}
	return keys, indexes
}

// OpenOutput opens or creates the file for the results of lines. setup describes all else that the results depend on,
// such as the model. It keeps the successful results of earlier runs and removes the errors, so that those lines run
// again. If the file holds anything else, it fails and changes nothing.
func OpenOutput(path string, lines []Line, setup string) (_ *Output, err error) {
	if len(lines) > MaxOutputLines {
		return nil, fmt.Errorf("the input has %d requests, and a file of results takes at most %d", len(lines), MaxOutputLines)
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	o := &Output{path: path, lines: lines, spans: make([]span, len(lines))}
	defer func() {
		if err != nil {
			o.release()
		}
	}()
	if err := o.lock(path); err != nil {
		return nil, err
	}
	if o.path, err = filepath.EvalSymlinks(path); err != nil { // or a new file would replace the link
		return nil, err
	}
	if err := o.open(); err != nil {
		return nil, err
	}
	var indexes map[key]int
	o.keys, indexes = keysOf(lines, setup)
	clean, err := o.scan(indexes)
	if err != nil {
		return nil, fmt.Errorf("%s %w", path, err)
	}
	if !clean {
		err = o.rewrite()
	}
	return o, err
}

func (o *Output) lock(path string) error {
	lock := flock.New(path, flock.SetPermissions(0o666), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	o.locks = append(o.locks, lock)
	locked, err := lock.TryLock()
	if err == nil && !locked {
		return fmt.Errorf("%s is being written by another run", path)
	}
	return err
}

func (o *Output) open() (err error) {
	o.file, err = os.OpenFile(o.path, os.O_RDWR|os.O_APPEND, 0)
	o.writer = bufio.NewWriterSize(o.file, 64<<10)
	return err
}

// Remaining returns the lines that have no result yet.
func (o *Output) Remaining() (lines []Line) {
	for i, line := range o.lines {
		if o.spans[i] == (span{}) {
			lines = append(lines, line)
		}
	}
	return lines
}

// Add appends the result of a remaining line. After an error the Output is only good for Close.
func (o *Output) Add(result *Result) error {
	i := sort.Search(len(o.lines), func(i int) bool { return o.lines[i].Number >= result.Number })
	if err := result.write(o.writer, o.keys[i].String()); err != nil {
		return err
	}
	if err := o.writer.Flush(); err != nil {
		return err
	}
	end, err := o.file.Seek(0, io.SeekEnd)
	if err == nil {
		o.spans[i], o.size = span{o.size, end}, end
	}
	return err
}

// Close puts the results in the order of the input once every line has one.
func (o *Output) Close() error {
	defer o.release()
	byStart := func(a, b span) int { return cmp.Compare(a.start, b.start) }
	if err := o.file.Sync(); err != nil || slices.Contains(o.spans, span{}) || slices.IsSortedFunc(o.spans, byStart) {
		return err
	}
	if err := o.rewrite(); err != nil {
		return fmt.Errorf("%s has every result, but they cannot be put in order: %w", o.path, err)
	}
	return nil
}

func (o *Output) release() {
	o.file.Close()
	for _, lock := range o.locks {
		lock.Close()
	}
}

// rewrite replaces the file with one that has only the results in spans, in the order of the input.
func (o *Output) rewrite() error {
	next, err := renameio.NewPendingFile(o.path, renameio.WithExistingPermissions())
	if err != nil {
		return err
	}
	defer next.Cleanup() //nolint:errcheck // it only removes the new file after a failure
	writer, size := bufio.NewWriter(next), int64(0)
	for i, old := range o.spans {
		if old == (span{}) {
			continue
		}
		// The line end is written anew, since the old file may lack its last one.
		length, err := writer.ReadFrom(io.NewSectionReader(o.file, old.start, old.end-old.start-1))
		if err = errors.Join(err, writer.WriteByte('\n')); err != nil {
			return err
		}
		o.spans[i], size = span{size, size + length + 1}, size+length+1
	}
	if err := cmp.Or(writer.Flush(), o.lock(next.Name())); err != nil {
		return err
	}
	if err := next.CloseAtomicallyReplace(); err != nil {
		return err
	}
	o.file.Close()
	o.size = size
	return o.open()
}
