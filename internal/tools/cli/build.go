package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/tools/bench"
)

type buildCommand struct {
	engine        engineFlags
	options       build.Options
	model, output string
	json          bool
	ignored       []string
}

func newBuild() *cobra.Command {
	var b buildCommand
	cmd := &cobra.Command{
		Use:   "build MODEL --output-dir DIR",
		Short: "Write a model as an engine: sharded, quantized, and for any device",
		Long: `Write a Hugging Face model or a TensorRT-LLM checkpoint as an engine, which opens on any CPU or GPU
and in every later release. Building is optional: the other commands take a model as it is.

A limit that is not given is left to whoever opens the engine.`,
		Example: "  aloft build HuggingFaceTB/SmolLM2-135M-Instruct --output-dir engine --quantization int8 --pp-size 2",
		Args:    cobra.MaximumNArgs(1),
		RunE:    b.run,
	}
	flags, e := cmd.Flags(), &b.engine
	flags.SortFlags = false
	flags.StringVar(&b.output, "output-dir", "engine_outputs", "the engine's `folder`; an earlier engine there is replaced")
	flags.StringVar(&b.model, "checkpoint-dir", "", "MODEL, as trtllm-build calls it")
	addRevisionFlag(flags, &e.Revision)
	flags.StringVar(&e.Tokenizer, "tokenizer", "", "take the tokenizer and chat template, and generation defaults if MODEL has none, from this `folder`")
	for _, name := range []string{"tp-size", "pp-size", "cp-size", "gpus-per-node"} {
		e.addOne(flags, name, "")
	}
	e.addOne(flags, "dtype", "precision of the weights and activations: auto, float32, float16 or bfloat16")
	e.addOne(flags, "quantization", "store the layers' weights as fp8, int8 or int4")
	e.addOne(flags, "max-batch-size", "limit on the sequences that run at once")
	e.addOne(flags, "max-seq-len", "limit on the tokens in a prompt and its output together")
	e.addOne(flags, "max-num-tokens", "limit on the tokens in a step")
	flags.IntVar(&b.options.MaxBeamWidth, "max-beam-width", 0, "limit on a request's beams")
	e.addOne(flags, "tokens-per-block", "tokens in a KV block")
	flags.Var(value{"enable|disable", b.setPagedContext}, "use-paged-context-fmha", "disable turns prefix reuse off for this engine")
	flags.BoolVar(&b.options.GatherContextLogits, "gather-context-logits", false, "turn prefix reuse off, as TensorRT-LLM does for prompt logits")
	flags.BoolVar(&b.json, "json", false, "print the report as JSON")
	e.addLogLevel(flags)
	acceptTrtllmLevels(flags)
	b.addTrtllmFlags(flags)
	return cmd
}

func (b *buildCommand) setPagedContext(text string) error {
	enabled, err := strconv.ParseBool(strings.NewReplacer("enable", "true", "disable", "false").Replace(strings.ToLower(text)))
	if err != nil {
		return errors.New("expected enable or disable")
	}
	b.options.NoPagedContext = !enabled
	return nil
}

// The flags of trtllm-build that tune TensorRT, or turn on what aloft always does.
const (
	tensorRTValues = `max-input-len opt-num-tokens opt-batch-size kv-cache-type paged-kv-cache logits-dtype workers
		gpt-attention-plugin gemm-plugin gemm-swiglu-plugin fp8-rowwise-gemm-plugin low-latency-gemm-plugin gemm-allreduce-plugin
		bert-attention-plugin moe-plugin nccl-plugin mamba-conv1d-plugin context-fmha use-fp8-context-fmha remove-input-padding
		multiple-profiles reduce-fusion user-buffer use-fused-mlp pp-reduce-scatter enable-xqa paged-state
		input-timing-cache output-timing-cache profiling-verbosity builder-opt`
	tensorRTSwitches = "gather-generation-logits weight-sparsity weight-streaming strip-plan fast-build monitor-memory"
)

func (b *buildCommand) addTrtllmFlags(flags *pflag.FlagSet) {
	ignore := func(name string) *pflag.Flag {
		flag := flags.VarPF(value{"value", func(string) error { b.ignored = append(b.ignored, "--"+name); return nil }}, name, "", "")
		flag.Hidden = true
		return flag
	}
	for name := range strings.FieldsSeq(tensorRTValues) {
		ignore(name)
	}
	for name := range strings.FieldsSeq(tensorRTSwitches) {
		ignore(name).NoOptDefVal = "true"
	}
	flags.BoolVar(&b.options.GatherContextLogits, "gather-all-token-logits", false, "")
	flags.Lookup("gather-all-token-logits").Hidden = true
}

func (b *buildCommand) run(cmd *cobra.Command, args []string) error {
	if (len(args) == 0) == (b.model == "") {
		return fmt.Errorf("give MODEL or --checkpoint-dir; usage: %s", cmd.UseLine())
	}
	// An interrupt waits for the unfinished folder to be removed.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	start := time.Now()
	built, err := load(cmd, &b.engine, func(o engine.Options) (build.Built, error) {
		if len(b.ignored) > 0 {
			o.Log.Info("these flags of trtllm-build have no effect here: " + strings.Join(b.ignored, ", "))
		}
		b.options.Options = o
		return build.Build(ctx, cmp.Or(b.model, strings.Join(args, "")), b.output, b.options)
	})
	if err != nil {
		return err
	}
	report := struct {
		build.Built
		Seconds   float64 `json:"seconds"`
		PeakBytes int64   `json:"peak_memory_bytes"`
	}{built, time.Since(start).Seconds(), bench.PeakResidentBytes()}
	if b.json {
		return printJSON(cmd.OutOrStdout(), report)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "built %s (%v, %s) in %.1f s, with a peak of %s of memory\n",
		built.Dir, built.Layout, humanize.IBytes(uint64(built.Bytes)), report.Seconds, humanize.IBytes(uint64(report.PeakBytes)))
	return err
}
