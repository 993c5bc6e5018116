package aloft

import (
	"log/slog"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/world"
)

// Options says where and how to run a model. The zero value suits most uses. Each field is also a
// flag of the aloft command.
type Options struct {
	// Revision is the branch, tag or commit of a model on the hub.
	Revision string
	// ChatTemplate is a Jinja file that replaces the model's chat template.
	ChatTemplate string

	// Device is "cpu", "cuda", or "auto", which takes a GPU if there is one.
	Device string
	// Threads is the number of CPU threads. The default is one for each core.
	Threads int
	// DType is the precision of activations and the KV cache: "float32" (only on the CPU), "float16",
	// "bfloat16", or "auto", which is the checkpoint's, except that float32 becomes bfloat16 on a GPU.
	DType string
	// Quantization stores the weights as "fp8", "int8" or "int4".
	Quantization string
	// KVCacheDType is "fp8", or "auto" for DType.
	KVCacheDType string
	// Deterministic makes a GPU batch invariant: a request gets the same tokens whatever runs beside it, at
	// some cost in speed. The CPU is always batch invariant.
	Deterministic bool

	// TPSize, PPSize and CPSize divide the model among that many tensor-, pipeline- and context-parallel
	// ranks. The default is 1, or an engine's own.
	TPSize, PPSize, CPSize int
	// DeviceIDs are the GPUs that a machine's ranks are assigned to, round robin. The default is the GPUs
	// with the best interconnect.
	DeviceIDs []int

	// MaxBatchSize limits the sequences that run at once, and MaxNumTokens the tokens in a step.
	MaxBatchSize, MaxNumTokens int
	// MaxSeqLen limits a prompt and its output together. The default is the model's context, or what
	// the KV cache holds if that is less.
	MaxSeqLen int
	// MaxQueueSize limits the requests that wait for their start.
	MaxQueueSize int

	// BatchingType is "inflight-fused" (the default), "inflight" or "static". The first two are continuous
	// batching.
	BatchingType string
	// SchedulerPolicy is "guaranteed-no-evict" (the default), "max-utilization" or "static-batch".
	SchedulerPolicy string
	// ChunkingPolicy governs chunked prefill. It is "short-pass-long" (the default),
	// "first-come-first-served" or "equal-progress".
	ChunkingPolicy string

	// KVCacheFraction sizes the paged KV cache as a fraction of the memory that the model leaves free,
	// KVCacheTokens in tokens, and MemoryLimit by a cap on the process's bytes on the device, which on the
	// CPU covers requests and their results too. The tightest wins.
	KVCacheFraction float64
	KVCacheTokens   int
	MemoryLimit     int64
	// GPUMemoryUtilization is a MemoryLimit as a fraction of each GPU's memory, as in vLLM.
	GPUMemoryUtilization float64
	// HostCacheSize is the bytes of host memory for blocks that the KV cache evicts.
	HostCacheSize int64
	// TokensPerBlock is the KV cache's block size, a power of two from 16 to 256.
	TokensPerBlock int
	// NoPrefixReuse turns prefix caching off, so that every prompt is computed in full.
	NoPrefixReuse bool

	// DraftLookup and DraftModel turn on speculative decoding. DraftLookup drafts a request's next tokens
	// from its own text (prompt lookup), and DraftModel names a smaller model with the same tokenizer to
	// draft them. One step verifies several draft tokens, and no answer changes.
	DraftLookup bool
	DraftModel  string
	// MaxDraftLen limits a sequence's draft tokens in one step. The default is 16.
	MaxDraftLen int

	// MaxLoRAs turns LoRA adapters on. It is the number of LoRA slots, and so of different adapters in one
	// step. See [Model.LoadLoRA].
	MaxLoRAs int
	// MaxLoRARank is the highest rank of an adapter, by default 64. LoRACacheSize is the bytes of host
	// memory for all of them, by default 4 GiB, or less on a host with little memory.
	MaxLoRARank   int
	LoRACacheSize int64

	// Log records which device was chosen and how its memory is spent. Nil is silent.
	Log *slog.Logger
}

// OptionError is in the chain of an error of [Open] that an option has caused, as [errors.AsType] finds. Its
// field Option is the name of the field of [Options] to change, such as "MaxSeqLen". An error without one is the
// fault of the files or the machine.
type OptionError = invalid.OptionError

func (o *Options) internal() engine.Options {
	return engine.Options{
		Revision: o.Revision, ChatTemplate: o.ChatTemplate, Device: o.Device, Threads: o.Threads,
		DType: o.DType, Quantization: o.Quantization, KVCacheDType: o.KVCacheDType, Deterministic: o.Deterministic,
		Layout: world.Layout{TP: o.TPSize, PP: o.PPSize, CP: o.CPSize}, DeviceIDs: o.DeviceIDs,
		MaxBatchSize: o.MaxBatchSize, MaxNumTokens: o.MaxNumTokens, MaxSeqLen: o.MaxSeqLen, MaxQueueSize: o.MaxQueueSize,
		Policy: sched.Policy{
			Batching: sched.Batching(o.BatchingType),
			Capacity: sched.Capacity(o.SchedulerPolicy),
			Chunking: sched.Chunking(o.ChunkingPolicy),
		},
		KVCache: engine.KVCacheOptions{
			Fraction: o.KVCacheFraction, Tokens: o.KVCacheTokens, MemoryLimit: o.MemoryLimit, GPUUtilization: o.GPUMemoryUtilization,
			HostBytes: o.HostCacheSize, TokensPerBlock: o.TokensPerBlock, NoReuse: o.NoPrefixReuse,
		},
		LoRA:        engine.LoRAOptions{MaxLoRAs: o.MaxLoRAs, MaxRank: o.MaxLoRARank, CacheBytes: o.LoRACacheSize},
		Speculation: engine.Speculation{Lookup: o.DraftLookup, Model: o.DraftModel, MaxDraftLen: o.MaxDraftLen},
		Log:         o.Log,
	}
}
