package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve/batch"
)

type runCommand struct {
	flags engineFlags
	batch.Options
	input, output string
	json          bool

	cmd    *cobra.Command
	engine *engine.Engine
	stored *batch.Output // or nil
}

func newRun() *cobra.Command {
	var r runCommand
	r.cmd = &cobra.Command{
		Use:   "run MODEL [PROMPT]",
		Short: "Answer a prompt, chat, or run a file of requests",
		Long: `Answer a prompt, chat, or run a file of requests.

MODEL is a Hugging Face folder or a name on the hub. With no PROMPT or --input, the prompt is
standard input, or a chat if that is a terminal. Sampling follows the model's
generation_config.json, and is greedy without one.`,
		Example: `  aloft run HuggingFaceTB/SmolLM2-135M-Instruct "Why is the sky blue?"
  aloft run openai-community/gpt2 --input prompts.jsonl --max-tokens 64 --json
  aloft run MODEL --input batch.jsonl --output results.jsonl`,
		Args: modelAnd(1),
		RunE: func(_ *cobra.Command, args []string) error { return r.run(args[0], args[1:]) },
	}
	flags := r.cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&r.input, "input", "", "run each line of this JSON Lines `file`, which may be in OpenAI's Batch format; - is standard input")
	flags.StringVar(&r.output, "output", "", "store the results of --input in this `file` as JSON Lines, and resume from those that it has")
	flags.BoolVar(&r.Raw, "raw", false, "skip the chat template")
	flags.BoolVar(&r.json, "json", false, "print a line of JSON for each request; implied by the flags that report")
	flags.BoolVar(&r.Stats, "stats", false, "report each request's timings, and log the engine's totals")
	addRequestFlags(flags, &r.Settings)
	addLoRAFlags(flags, &r.flags.LoRA)
	r.flags.add(flags)
	r.flags.addSpeculation(flags)
	return r.cmd
}

func (r *runCommand) run(model string, prompt []string) (err error) {
	if engine.Follows() {
		return follow(r.cmd, &r.flags, model)
	}
	r.json = r.json || r.Stats || r.Report != generation.Report{}
	if given := r.flags.LoRA.Adapters; len(given) == 1 && !r.cmd.Flags().Changed("adapter") {
		r.Adapter = given[0].Name
	}
	work, err := r.readInput(model, prompt)
	if err != nil {
		return err
	}
	if r.stored != nil {
		defer func() { err = errors.Join(err, r.stored.Close()) }()
	}
	r.engine, err = load(r.cmd, &r.flags, func(o engine.Options) (*engine.Engine, error) {
		return engine.Open(r.cmd.Context(), model, o)
	})
	if err != nil {
		return err
	}
	defer r.engine.Close()
	r.json = r.json || r.engine.Tokenizer == nil // there is no text to print
	if err := r.checkFlags(); err != nil {
		return err
	}
	if r.Stats {
		defer r.logTotals()
	}
	return work()
}

// checkFlags reports a bad flag once, rather than for every input line. It checks with the shortest output,
// since whether a longer one fits depends on each line's prompt and max_tokens.
func (r *runCommand) checkFlags() error {
	probe := engine.Request{Prompt: []int32{0}, Settings: r.Settings}
	probe.MaxTokens = min(r.MaxTokens, max(r.MinTokens, 1))
	err := r.engine.Check(probe)
	if refusal, ok := errors.AsType[*invalid.FieldError](err); ok && refusal.Field == "prompt" {
		return nil // each real prompt will be refused with its own length
	}
	return err
}

// readInput reads the input before the model loads, and returns the work to do once it has loaded.
func (r *runCommand) readInput(model string, prompt []string) (work func() error, err error) {
	stdin := r.cmd.InOrStdin()
	switch {
	case r.input != "" && len(prompt) > 0:
		return nil, errors.New("give a PROMPT or --input, and not both")
	case r.input != "":
		return r.readBatch(model)
	case r.output != "":
		return nil, errors.New("--output needs --input")
	case len(prompt) > 0:
		return func() error { return r.runPrompt(prompt[0]) }, nil
	case isTerminal(stdin):
		return r.chat, nil
	}
	text, err := batch.ReadText(stdin, engine.MaxTextBytes)
	piped := strings.TrimRight(strings.ReplaceAll(string(text), "\r\n", "\n"), "\n")
	if err == nil && piped == "" {
		err = errors.New("standard input is empty: give a PROMPT or --input")
	}
	return func() error { return r.runPrompt(piped) }, err
}

func (r *runCommand) runPrompt(text string) error {
	request, err := r.engine.PromptRequest(r.cmd.Context(), text, r.Raw)
	if err == nil {
		_, err = r.answer(request)
	}
	return err
}

// answer prints and returns the answer to one prompt. It streams the answer if that is a single text.
func (r *runCommand) answer(request engine.Request) (string, error) {
	request.Settings = r.Settings
	stream, err := r.engine.Submit(r.cmd.Context(), request)
	if err != nil {
		return "", err
	}
	stdout, streamed := r.cmd.OutOrStdout(), !r.json && r.N <= 1
	if streamed {
		if err := printStream(stdout, r.cmd.ErrOrStderr(), stream); err != nil {
			return "", err
		}
	}
	result, err := stream.Wait()
	if err != nil {
		return "", err
	}
	if !streamed {
		err = r.print(stdout, batch.NewRecord(request, result, r.Stats))
	} else if why := result.Outputs[0].FinishReason(); why != "stop" && !r.cmd.Flags().Changed("max-tokens") {
		r.log().Warn(fmt.Sprintf("the answer was cut short (%s) after %d tokens", why, result.Stats.GeneratedTokens))
	}
	return result.Outputs[0].Text, err
}

// printStream keeps the reasoning out of the result. It leaves the stream's own error for Wait.
func printStream(stdout, stderr io.Writer, stream *engine.Stream) error {
	reasoning := false
	for output := range stream.Outputs() {
		fmt.Fprint(stderr, output.Reasoning)
		if reasoning = reasoning || output.Reasoning != ""; reasoning && (output.Text != "" || output.FinishReason() != "") {
			fmt.Fprint(stderr, "\n\n")
			reasoning = false
		}
		if _, err := io.WriteString(stdout, output.Text); err != nil {
			return err
		}
	}
	_, err := fmt.Fprintln(stdout)
	return err
}

func (r *runCommand) print(w io.Writer, record batch.Record) error {
	if r.json {
		return printJSON(w, record)
	}
	sequences := record.Outputs
	if sequences == nil {
		sequences = []batch.Sequence{record.Sequence}
	}
	for _, sequence := range sequences {
		lines := []string{sequence.Text}
		for _, call := range sequence.ToolCalls {
			lines = append(lines, call.Function.Name+"("+call.Function.Arguments+")")
		}
		if sequence.Text == "" {
			lines = lines[1:]
		}
		if _, err := fmt.Fprint(w, strings.Join(lines, "\n"), "\n\n"); err != nil {
			return err
		}
	}
	return nil
}

func (r *runCommand) log() *slog.Logger { return newLog(r.cmd.ErrOrStderr(), r.flags.logLevel) }

func (r *runCommand) logTotals() {
	s := r.engine.Stats()
	var evicted, offloaded, onboarded int64
	for _, group := range s.KV {
		evicted, offloaded, onboarded = evicted+group.Evicted, offloaded+group.Offloaded, onboarded+group.Onboarded
	}
	r.log().Info("totals:", "steps", s.Steps, "prompt_tokens", s.PromptTokens, "reused_tokens", s.ReusedTokens,
		"generated_tokens", s.GeneratedTokens, "pauses", s.Preemptions,
		"draft_tokens", s.DraftTokens, "accepted_draft_tokens", s.AcceptedDraftTokens,
		"evicted_blocks", evicted, "offloaded_blocks", offloaded, "onboarded_blocks", onboarded)
}
