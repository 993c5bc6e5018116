package batch

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloft/aloft/internal/runtime/budget"
)

// MaxFileBytes is the size of the largest input.
const MaxFileBytes = 1 << 30

// ReadText reads at most limit bytes of text, which is UTF-8 unless a byte-order mark says otherwise.
func ReadText(r io.Reader, limit int64) ([]byte, error) {
	tooLong := fmt.Errorf("the input is longer than the limit of %s", humanize.IBytes(uint64(limit)))
	if file, ok := r.(fs.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() && info.Size() > limit {
			return nil, tooLong
		}
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	if int64(len(text)) > limit {
		return nil, tooLong
	}
	return text, err
}

// Line is a line of the input that is not blank.
type Line struct {
	Number int // from 1
	Text   []byte
}

// Read splits the input into lines. It does not parse them, so a bad line fails only when it runs.
func Read(r io.Reader) ([]Line, error) { return ReadWithin(r, 0) }

// ReadWithin is Read for a process with a memory limit, where 0 means none. The input stays in memory beside the
// model, so it may take at most a quarter of that limit and of the host's memory.
func ReadWithin(r io.Reader, memoryLimit int64) ([]Line, error) {
	total, _ := budget.HostMemory()
	text, err := ReadText(r, min(MaxFileBytes, cmp.Or(total/4, MaxFileBytes), cmp.Or(memoryLimit/4, MaxFileBytes)))
	var lines []Line
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if line = bytes.TrimSpace(line); len(line) > 0 {
			lines = append(lines, Line{number, line})
		}
	}
	if err == nil && len(lines) == 0 {
		err = errors.New("the input holds no requests")
	}
	return lines, err
}
