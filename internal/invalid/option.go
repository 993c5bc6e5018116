package invalid

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Option is the name of an option, as the Go API's field spells it. Messages print it as "Options.MaxSeqLen",
// which is what a Go caller wrote, and a command passes its messages through AsFlags. That works on the text, so
// it also reaches a message that was wrapped, logged or sent by another rank.
type Option string

// The options of a model.
var (
	Tokenizer            = declare("Tokenizer")
	ChatTemplate         = declare("ChatTemplate")
	Device               = declare("Device")
	Threads              = declare("Threads")
	DType                = declare("DType")
	KVCacheDType         = declare("KVCacheDType")
	Quantization         = declare("Quantization")
	Deterministic        = declare("Deterministic")
	TPSize               = declare("TPSize")
	PPSize               = declare("PPSize")
	CPSize               = declare("CPSize")
	DeviceIDs            = declare("DeviceIDs")
	GPUsPerNode          = declare("GPUsPerNode")
	MaxBatchSize         = declare("MaxBatchSize")
	MaxNumTokens         = declare("MaxNumTokens")
	MaxSeqLen            = declare("MaxSeqLen")
	MaxQueueSize         = declare("MaxQueueSize")
	BatchingType         = declare("BatchingType")
	SchedulerPolicy      = declare("SchedulerPolicy")
	ChunkingPolicy       = declare("ChunkingPolicy")
	KVCacheFraction      = declare("KVCacheFraction")
	KVCacheTokens        = declare("KVCacheTokens")
	MemoryLimit          = declare("MemoryLimit")
	GPUMemoryUtilization = declare("GPUMemoryUtilization")
	HostCacheSize        = declare("HostCacheSize")
	TokensPerBlock       = declare("TokensPerBlock")
	DraftModel           = declare("DraftModel")
	MaxDraftLen          = declare("MaxDraftLen")
	LoRA                 = declare("LoRA")
	LoRARoot             = declare("LoRARoot")
	MaxLoRAs             = declare("MaxLoRAs")
	MaxLoRARank          = declare("MaxLoRARank")
	LoRACacheSize        = declare("LoRACacheSize")
)

// The options of building an engine and of serving, which only the commands have.
var (
	OutputDir      = declare("OutputDir")
	MaxBeamWidth   = declare("MaxBeamWidth")
	APIKey         = declare("APIKey")
	AllowedHost    = declare("AllowedHost")
	AllowedOrigins = declare("AllowedOrigins")
	ResponseTTL    = declare("ResponseTTL")
	TLSCert        = declare("TLSCert")
	TLSKey         = declare("TLSKey")
	DrainDelay     = declare("DrainDelay")
	DrainTimeout   = declare("DrainTimeout")
	StallTimeout   = declare("StallTimeout")
	Engine         = declare("Engine")
)

// Options lists all of the above.
var Options []Option

func declare(name Option) Option {
	Options = append(Options, name)
	return name
}

func (o Option) String() string {
	if o == LoRA { // the Go API has a method for it, and no field
		return "Model.LoadLoRA"
	}
	return "Options." + string(o)
}

var (
	// mixedCase makes one word of each name that has capitals inside it.
	mixedCase = strings.NewReplacer("LoRA", "Lora", "DType", "Dtype", "IDs", "Ids", "GPUs", "Gpus", "TTL", "Ttl")
	// wordStart matches the capital that starts any word but the first.
	wordStart = regexp.MustCompile(`(.)([A-Z][a-z])`)
	// mention matches what may be an option in a message.
	mention = regexp.MustCompile(`[^\s(]*(Options|Model)\.[A-Za-z]+`)
)

// Flag returns the option as the commands spell it, with its two dashes.
func (o Option) Flag() string {
	return "--" + strings.ToLower(wordStart.ReplaceAllString(mixedCase.Replace(string(o)), "$1-$2"))
}

// AsFlags returns a message with each option in it replaced by its flag.
func AsFlags(message string) string {
	return mention.ReplaceAllStringFunc(message, func(found string) string {
		if i := slices.IndexFunc(Options, func(o Option) bool { return o.String() == found }); i >= 0 {
			return Options[i].Flag()
		}
		return found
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
