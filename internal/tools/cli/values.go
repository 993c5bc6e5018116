package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/serve/batch"
)

// value is a flag of a kind that pflag lacks. It shows no default.
type value struct {
	kind string
	set  func(string) error
}

func (v value) Type() string          { return v.kind }
func (v value) Set(text string) error { return v.set(text) }
func (value) String() string          { return "" }

// optional leaves *target nil unless the flag is given.
func optional[T any](target **T, kind string, parse func(string) (T, error)) value {
	return value{kind, func(text string) error {
		parsed, err := parse(text)
		if number, ok := errors.AsType[*strconv.NumError](err); ok {
			return fmt.Errorf("%w for %s", number.Err, kind)
		}
		*target = &parsed
		return err
	}}
}

func optionalInt(target **int) value { return optional(target, "int", strconv.Atoi) }

func optionalFloat(target **float64) value {
	return optional(target, "float", func(text string) (float64, error) { return strconv.ParseFloat(text, 64) })
}

func optionalSeed(target **uint64) value {
	return optional(target, "uint", func(text string) (uint64, error) { return strconv.ParseUint(text, 10, 64) })
}

// jsonValue is a flag that takes the same JSON as the matching key in a line of --input.
func jsonValue(target any) value {
	return value{"JSON", func(text string) error {
		var whole json.RawMessage
		if err := json.Unmarshal([]byte(text), &whole); err != nil {
			return err
		}
		return batch.DecodeSetting(whole, target)
	}}
}

// byteSize takes a number of bytes, with or without a unit such as GB or GiB.
func byteSize(target *int64) value {
	return value{"size", func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		if err != nil || strings.Contains(text, ",") { // 1,5GB would be read as 15
			return errors.New("expected a size such as 512MiB or 1.5GB")
		}
		*target = int64(min(bytes, math.MaxInt64))
		return nil
	}}
}

// policy takes a name as aloft or TensorRT-LLM spells it, such as MAX_UTILIZATION.
func policy[T ~string](target *T) value {
	return value{"name", func(text string) error {
		*target = T(strings.ReplaceAll(strings.ToLower(text), "_", "-"))
		return nil
	}}
}

// respelled is a flag that also takes another program's spellings of its values.
type respelled struct {
	pflag.Value
	respell func(string) string
}

func (r respelled) Set(text string) error { return r.Value.Set(r.respell(text)) }

func respell(flags *pflag.FlagSet, name string, to func(string) string) {
	flag := flags.Lookup(name)
	flag.Value = respelled{flag.Value, to}
}
