package invalid

import (
	"fmt"
	"regexp"
	"strings"
)

// Option is the name of an option, as the Go API's field spells it. Messages print it as "Options.MaxSeqLen",
// which is what a Go caller wrote, and a command passes its messages through AsFlags. That works on the text, so
// it also reaches a message that was wrapped, logged or sent by another rank.
type Option string

// The options that messages name.
const (
	Tokenizer       Option = "Tokenizer"
	Device          Option = "Device"
	Threads         Option = "Threads"
	DType           Option = "DType"
	KVCacheDType    Option = "KVCacheDType"
	Quantization    Option = "Quantization"
	Deterministic   Option = "Deterministic"
	TPSize          Option = "TPSize"
	PPSize          Option = "PPSize"
	CPSize          Option = "CPSize"
	DeviceIDs       Option = "DeviceIDs"
	GPUsPerNode     Option = "GPUsPerNode"
	MaxBatchSize    Option = "MaxBatchSize"
	MaxNumTokens    Option = "MaxNumTokens"
	MaxSeqLen       Option = "MaxSeqLen"
	MaxQueueSize    Option = "MaxQueueSize"
	KVCacheFraction Option = "KVCacheFraction"
	KVCacheTokens   Option = "KVCacheTokens"
	MemoryLimit     Option = "MemoryLimit"
	HostCacheSize   Option = "HostCacheSize"
	TokensPerBlock  Option = "TokensPerBlock"
	DraftModel      Option = "DraftModel"
	MaxDraftLen     Option = "MaxDraftLen"
	LoRA            Option = "LoRA"
	LoRARoot        Option = "LoRARoot"
	MaxLoRAs        Option = "MaxLoRAs"
	MaxLoRARank     Option = "MaxLoRARank"
	LoRACacheSize   Option = "LoRACacheSize"
)

const optionPrefix = "Options."

func (o Option) String() string { return optionPrefix + string(o) }

var (
	// mixedCase makes one word of each name that has capitals inside it.
	mixedCase = strings.NewReplacer("LoRA", "Lora", "DType", "Dtype", "IDs", "Ids", "GPUs", "Gpus")
	// wordStart matches the capital that starts any word but the first.
	wordStart = regexp.MustCompile(`(.)([A-Z][a-z])`)
	// mention matches an option in a message. The character before it rules out a part of a file's path.
	mention = regexp.MustCompile(`(^|[\s(])` + regexp.QuoteMeta(optionPrefix) + `[A-Z][A-Za-z]*`)
)

// Flag returns the option as the commands spell it, with its two dashes.
func (o Option) Flag() string {
	return "--" + strings.ToLower(wordStart.ReplaceAllString(mixedCase.Replace(string(o)), "$1-$2"))
}

// AsFlags returns a message with each option in it replaced by its flag.
func AsFlags(message string) string {
	return mention.ReplaceAllStringFunc(message, func(found string) string {
		before, name, _ := strings.Cut(found, optionPrefix)
		return before + Option(name).Flag()
	})
}

// OptionError refuses the value of an option: it is wrong in itself, or for this model or this hardware.
type OptionError struct {
	// Option is the option to change. The message may suggest others too.
	Option Option
	Err    error
}

func (e *OptionError) Error() string { return e.Err.Error() }
func (e *OptionError) Unwrap() error { return e.Err }

// Errorf returns an *OptionError whose message starts with the option's name, which problem continues.
func (o Option) Errorf(problem string, args ...any) error {
	return o.Blame(fmt.Errorf("%v %w", o, fmt.Errorf(problem, args...)))
}

// Wrap returns an *OptionError that puts the option's name and a colon before err.
func (o Option) Wrap(err error) error { return o.Blame(fmt.Errorf("%v: %w", o, err)) }

// Blame returns an *OptionError with err's own message.
func (o Option) Blame(err error) error { return &OptionError{Option: o, Err: err} }
