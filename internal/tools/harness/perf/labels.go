package perf

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aloft/aloft/internal/tools/harness/input"
)

const (
	maxNumber = 1 << 20
	// maxListed bounds the batch sizes and the lengths of a name.
	maxListed = 32
)

var validWord = regexp.MustCompile(`^\w[\w.]*$`)

// labels lists the labels that may follow the model's name, in their required order.
func (n *Name) labels() []label {
	switch n.Dialect {
	case PythonBackend:
		return []label{
			required(list("bs", &n.Batches, 1, parseNumber, strconv.Itoa)),
			required(list("input_output_len", &n.Lengths, 1, parseLength, Length.String)),
			required(number("num_runs", &n.Repeats, 0)),
		}
	case Inflight:
		return []label{required(number("concurrency", &n.Concurrency, 0)), required(number("max_input_len", &n.MaxInputLen, 0))}
	}
	return []label{
		text("subtype", &n.Subtype, ""),
		choice(&n.Runtime, "cpp", "cppmanager", "bench", "serve"),
		choice(&n.Executor, "exe"),
		choice(&n.Backend, "pytorch", "_autodeploy"),
		choice(&n.Streaming, "streaming"),
		choice(&n.StaticBatching, "static_batching"),
		choice(&n.Mode, "plugin", "plugin_ifb", "ootb", "ootb_except_mha"),
		required(choice(&n.DType, "float32", "float16", "bfloat16", "float8", "float4")),
		fraction("gwp", &n.WeightShare, -1),
		choice(&n.Profiles, "mp"),
		number("maxbs", &n.MaxBatch, alwaysShown),
		number("maxnt", &n.MaxTokens, alwaysShown),
		fraction("kv_frac", &n.KVFraction, 0.9),
		choice(&n.BuildOnly, "build_only"),
		list("bs", &n.Batches, maxListed, parseNumber, strconv.Itoa),
		list("input_output_len", &n.Lengths, maxListed, parseLength, Length.String),
		list("input_len", &n.InputLens, maxListed, parseNumber, strconv.Itoa),
		number("beams", &n.Beams, 1),
		number("loras", &n.LoRAs, 0),
		text("quant", &n.Quantization, ""),
		text("kv_cache_dtype", &n.KVDType, "auto"),
		number("reqs", &n.Requests, 512),
		number("con", &n.Concurrency, 0),
		number("ep", &n.EP, 0),
		number("tp", &n.TP, 1),
		number("pp", &n.PP, 1),
		number("gpus", &n.GPUs, 1),
		text("moe", &n.MoE, ""),
	}
}

// label reads and writes one field of a Name.
type label struct {
	// heads are the words that the label accepts, or its key with the colon.
	heads    []string
	required bool
	set      func(word string) error
	// format gives "" for the default.
	format func() string
}

func read(labels []label, words []string) error {
	given, last := make([]bool, len(labels)), -1
	for w, word := range words {
		head := strings.SplitAfter(word, ":")[0]
		i := slices.IndexFunc(labels, func(l label) bool { return slices.Contains(l.heads, head) })
		switch {
		case i < 0:
			var heads []string
			for _, l := range labels {
				heads = append(heads, l.heads...)
			}
			return fmt.Errorf("%.40q is not a label; %s", word, input.Nearest(head, heads))
		case given[i]:
			return fmt.Errorf("%.40s repeats an earlier label", word)
		case i < last:
			return fmt.Errorf("%.40s must come before %.40s", word, words[w-1])
		}
		if err := labels[i].set(word); err != nil {
			return fmt.Errorf("%.40s: %w", word, err)
		}
		given[i], last = true, i
	}
	for i, l := range labels {
		if l.required && !given[i] {
			return fmt.Errorf("a label is missing: %s", strings.Join(l.heads, " or "))
		}
	}
	return nil
}

func required(l label) label {
	l.required = true
	return l
}

func choice(field *string, words ...string) label {
	return label{heads: words, format: func() string { return *field }, set: func(word string) error {
		*field = word
		return nil
	}}
}

// keyed is a label of the form key:value.
func keyed[T any](key string, field *T, isDefault func(T) bool, parse func(string) (T, error), format func(T) string) label {
	return label{
		heads: []string{key + ":"},
		set: func(word string) (err error) {
			*field, err = parse(word[len(key)+1:])
			return err
		},
		format: func() string {
			if isDefault(*field) {
				return ""
			}
			return key + ":" + format(*field)
		},
	}
}

func is[T comparable](preset T) func(T) bool { return func(value T) bool { return value == preset } }

// alwaysShown is used as the default of a number that appears in every canonical name.
const alwaysShown = -1

func number(key string, field *int, preset int) label {
	return keyed(key, field, is(preset), parseNumber, strconv.Itoa)
}

func fraction(key string, field *float64, preset float64) label {
	return keyed(key, field, is(preset), func(text string) (float64, error) {
		if x, err := strconv.ParseFloat(text, 64); err == nil && x >= 0 && x <= 1 {
			return x, nil
		}
		return 0, errors.New("expected a number from 0 to 1")
	}, func(x float64) string {
		if x == 0 || x == 1 { // as Python writes them
			return strconv.FormatFloat(x, 'f', 1, 64)
		}
		return strconv.FormatFloat(x, 'f', -1, 64)
	})
}

func text(key string, field *string, preset string) label {
	return keyed(key, field, is(preset), func(text string) (string, error) {
		if !validWord.MatchString(text) {
			return "", errors.New("expected a word")
		}
		return text, nil
	}, func(text string) string { return text })
}

func list[T any](key string, field *[]T, most int, parse func(string) (T, error), format func(T) string) label {
	return keyed(key, field, func(items []T) bool { return items == nil }, func(text string) (items []T, _ error) {
		for part := range strings.SplitSeq(text, "+") {
			item, err := parse(part)
			if items = append(items, item); err != nil {
				return nil, err
			}
		}
		if len(items) > most {
			return nil, fmt.Errorf("the limit is %d joined by +", most)
		}
		return items, nil
	}, func(items []T) string {
		parts := make([]string, len(items))
		for i, item := range items {
			parts[i] = format(item)
		}
		return strings.Join(parts, "+")
	})
}

func parseNumber(text string) (int, error) {
	if n, err := strconv.Atoi(text); err == nil && n >= 1 && n <= maxNumber {
		return n, nil
	}
	return 0, fmt.Errorf("expected a whole number from 1 to %d", maxNumber)
}

// parseLength allows a comma at the end, which TensorRT-LLM's own example has.
func parseLength(text string) (Length, error) {
	in, out, _ := strings.Cut(strings.TrimSuffix(text, ","), ",")
	inputLen, inputErr := parseNumber(in)
	outputLen, outputErr := parseNumber(out)
	if inputErr != nil || outputErr != nil {
		return Length{}, fmt.Errorf("expected INPUT,OUTPUT, each from 1 to %d, and + between pairs", maxNumber)
	}
	return Length{inputLen, outputLen}, nil
}

func (l Length) String() string { return fmt.Sprintf("%d,%d", l.Input, l.Output) }
