package cli

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

func TestTheLogQueueKeepsOrderAndCountsWhatItDrops(t *testing.T) {
	reader, writer := io.Pipe()
	queue := &logQueue{output: writer}
	padding := strings.Repeat(".", 1000)
	const lines = 3 * maxQueuedLogBytes / 1000
	for i := range lines { // with no reader
		fmt.Fprintln(queue, i, padding)
	}
	exited := queue.writerExited
	go func() {
		<-exited
		writer.Close()
	}()
	text, _ := io.ReadAll(reader)
	next, dropped := 0, 0
	for line := range strings.Lines(string(text)) {
		if notice := regexp.MustCompile(`^\{.*"msg":"(\d+) lines of the log were dropped`).FindStringSubmatch(line); notice != nil {
			count, _ := strconv.Atoi(notice[1])
			next, dropped = next+count, dropped+count
		} else if next++; line != fmt.Sprintln(next-1, padding) {
			t.Fatalf("line %d is %.20q", next-1, line)
		}
	}
	if next != lines || dropped == 0 {
		t.Errorf("%d of %d lines are accounted for, and %d dropped", next, lines, dropped)
	}
}
