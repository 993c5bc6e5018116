package repository

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/prototext"

	"github.com/aloft/aloft/internal/serve/triton/inference"
)

const (
	configFile     = "config.pbtxt"
	maxConfigBytes = 1 << 20
)

// Each of these patterns also matches a quoted string, so that it never matches inside one.
const quoted = `"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`

var (
	comments = regexp.MustCompile(quoted + `#.*`)
	// leftovers are a field whose value is a template's placeholder, and a comma that ends a list.
	leftovers = regexp.MustCompile(quoted + `\w+\s*:\s*(?:\$\{\w+\}|\[\s*\$\{\w+\}\s*\])[ \t]*[,;]?|,\s*\]`)
)

func readConfig(path string) (*inference.ModelConfig, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("the file is longer than the limit of %d MiB", maxConfigBytes>>20)
	}
	return parseConfig(text)
}

// parseConfig takes a field that was never filled in as absent.
func parseConfig(text []byte) (*inference.ModelConfig, error) {
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))
	for _, pattern := range []*regexp.Regexp{comments, leftovers} {
		text = pattern.ReplaceAllFunc(text, func(match []byte) []byte {
			switch match[0] {
			case '"', '\'':
				return match
			case ',':
				return match[1:]
			}
			return bytes.Repeat([]byte("\n"), bytes.Count(match, []byte("\n"))) // so that errors name the right line
		})
	}
	config := &inference.ModelConfig{}
	return config, prototext.Unmarshal(text, config)
}

func isUnfilled(value string) bool {
	return strings.HasPrefix(value, "${") && strings.HasSuffix(value, "}")
}
