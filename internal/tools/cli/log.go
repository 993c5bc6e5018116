package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
)

// lineHandler writes a log record as a human-readable line, with no time, and a level only for warnings and errors.
type lineHandler struct {
	output io.Writer
	level  slog.Level
	attrs  []slog.Attr
}

func newLog(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(lineHandler{output: w, level: level})
}

// newJSONLog is the server's log. Like newLog, it calls options by their flags.
func newJSONLog(w io.Writer, level slog.Level) *slog.Logger {
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		if err, ok := attr.Value.Any().(error); ok {
			return slog.String(attr.Key, invalid.AsFlags(err.Error()))
		}
		if attr.Key == slog.MessageKey {
			return slog.String(attr.Key, invalid.AsFlags(attr.Value.String()))
		}
		return attr
	}}))
}

func (h lineHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= h.level }
func (h lineHandler) WithGroup(string) slog.Handler                    { return h }

func (h lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = slices.Concat(h.attrs, attrs)
	return h
}

func (h lineHandler) Handle(_ context.Context, record slog.Record) error {
	words := []string{"aloft:"}
	if record.Level >= slog.LevelWarn {
		words = append(words, "warning:")
	}
	words = append(words, record.Message)
	for _, attr := range slices.AppendSeq(slices.Clip(h.attrs), record.Attrs) {
		words = append(words, attr.String())
	}
	_, err := fmt.Fprintln(h.output, invalid.AsFlags(strings.Join(words, " ")))
	return err
}
