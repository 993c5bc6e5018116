package cli

import (
	"cmp"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// engineFlags are the flags of every command that loads a model.
type engineFlags struct {
	engine.Options
	logLevel slog.Level
}

func (e *engineFlags) add(flags *pflag.FlagSet) {
	addRevisionFlag(flags, &e.Revision)
	flags.StringVar(&e.ChatTemplate, "chat-template", "", "replace the model's chat template with this Jinja `file`")
	flags.StringVar(&e.Device, "device", "auto", "auto, cpu or cuda")
	flags.IntVar(&e.Threads, "threads", 0, "CPU threads (default: one for each core)")
	flags.StringVar(&e.DType, "dtype", "auto", "precision of activations and the KV cache: auto, float32, float16 or bfloat16")
	flags.StringVar(&e.Quantization, "quantization", "none", "store the weights as fp8, int8 or int4")
	flags.StringVar(&e.KVCacheDType, "kv-cache-dtype", "auto", "auto or fp8")
	flags.BoolVar(&e.Deterministic, "deterministic", false, "on a GPU, give a request the same tokens whatever runs beside it")

	flags.IntVar(&e.Layout.TP, "tp-size", 0, "tensor parallel size: ranks that split each matrix (default 1)")
	flags.IntVar(&e.Layout.PP, "pp-size", 0, "pipeline stages that split the layers (default 1)")
	flags.IntVar(&e.Layout.CP, "cp-size", 0, "context parallel size: ranks that split the tokens of a step (default 1)")
	flags.IntVar(&e.GPUsPerNode, "gpus-per-node", 0, "the most GPUs to use on one machine (default: all)")
	flags.IntSliceVar(&e.DeviceIDs, "device-ids", nil, "the GPUs that the ranks take in turn, such as 4,5 (default: the best connected)")

	flags.IntVar(&e.MaxBatchSize, "max-batch-size", 0, "sequences that run at once (default: by device)")
	flags.IntVar(&e.MaxNumTokens, "max-num-tokens", 0, "tokens in a step (default: by device)")
	flags.IntVar(&e.MaxSeqLen, "max-seq-len", 0, "tokens in a prompt and its output together (default: the model's context)")
	flags.IntVar(&e.MaxQueueSize, "max-queue-size", 0, "requests that may wait (default: any number)")
	flags.Var(policy(&e.Policy.Batching), "batching-type", "continuous batching, as inflight-fused (default) or inflight, or else static")
	flags.Var(policy(&e.Policy.Capacity), "scheduler-policy", "guaranteed-no-evict (default), max-utilization or static-batch")
	flags.Var(policy(&e.Policy.Chunking), "chunking-policy", "short-pass-long (default), first-come-first-served or equal-progress")

	kv := &e.KVCache
	flags.Float64Var(&kv.Fraction, "kv-cache-fraction", 0, "the KV cache's fraction of the memory that the model leaves free (default: by device)")
	flags.IntVar(&kv.Tokens, "kv-cache-tokens", 0, "tokens in the KV cache")
	flags.Var(byteSize(&kv.MemoryLimit), "memory-limit", "cap on the process's memory on the device, such as 20GiB")
	flags.Float64Var(&kv.GPUUtilization, "gpu-memory-utilization", 0, "cap on the process's memory, as a fraction of each GPU's")
	flags.Var(byteSize(&kv.HostBytes), "host-cache-size", "host memory for blocks that the KV cache evicts")
	flags.IntVar(&kv.TokensPerBlock, "tokens-per-block", 0, "tokens in a KV block (default: by device)")
	flags.BoolVar(&kv.NoReuse, "no-prefix-reuse", false, "turn prefix caching off, and prefill every prompt in full")

	e.addLogLevel(flags)
	acceptVLLMValues(flags)
}

// addSpeculation is for the commands that generate.
func (e *engineFlags) addSpeculation(flags *pflag.FlagSet) {
	s := &e.Speculation
	flags.BoolVar(&s.Lookup, "draft-lookup", false, "speculate by looking up n-grams in a request's own text")
	flags.StringVar(&s.Model, "draft-model", "", "speculate with this smaller `model`, which has the same tokenizer")
	flags.IntVar(&s.MaxDraftLen, "max-draft-len", 0, "most drafts for a sequence in one step (default 16)")
}

func (e *engineFlags) addLogLevel(flags *pflag.FlagSet) {
	flags.TextVar(&e.logLevel, "log-level", slog.LevelInfo, "least `level` to log: debug, info, warn or error")
}

// addOne adds one of the flags of add, for a command that takes only some. A usage that is not empty replaces the
// flag's own.
func (e *engineFlags) addOne(flags *pflag.FlagSet, name, usage string) {
	var all pflag.FlagSet
	e.add(&all)
	flag := all.Lookup(name)
	flag.Usage = cmp.Or(usage, flag.Usage)
	flags.AddFlag(flag)
}

// follow runs a worker rank of an MPI launch. Only rank 0 takes requests.
func follow(cmd *cobra.Command, e *engineFlags, model string) error {
	// A launcher signals every process. Workers ignore it, since rank 0 needs them to drain and then stops them.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGTERM)
	_, err := load(cmd, e, func(o engine.Options) (*engine.Engine, error) { return engine.Open(cmd.Context(), model, o) })
	return err
}

func addRevisionFlag(flags *pflag.FlagSet, revision *string) {
	flags.StringVar(revision, "revision", "", "branch, tag or commit of a model on the hub (default main)")
}

// load calls open with the options, and shows its logs and progress meanwhile.
func load[T any](cmd *cobra.Command, e *engineFlags, open func(engine.Options) (T, error)) (T, error) {
	bars := newByteProgress(cmd.ErrOrStderr())
	defer bars.close()
	options := e.Options
	options.Log, options.Progress = newLog(cmd.ErrOrStderr(), e.logLevel), bars.update
	return open(options)
}
