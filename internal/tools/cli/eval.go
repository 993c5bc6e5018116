package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/batch"
	"github.com/aloft/aloft/internal/tools/eval"
)

type evalCommand struct {
	engine          engineFlags
	thresholds      eval.Thresholds
	text, reference string
	json            bool
}

func newEval() *cobra.Command {
	var e evalCommand
	cmd := &cobra.Command{
		Use:   "eval MODEL --text FILE",
		Short: "Measure perplexity, and the distance from a reference model",
		Long: `Measure a model's perplexity on a text, and with --reference its KL divergence and top-1 agreement.

The reference runs without --quantization, --kv-cache-dtype and the parallel layout, so naming
MODEL again shows what those cost. If a measure misses its threshold, the exit status is 1.`,
		Example: `  aloft eval openai-community/gpt2 --text book.txt
  aloft eval ./model --quantization int4 --reference ./model --text book.txt --max-kl 0.1`,
		Args: modelAnd(0),
		RunE: e.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&e.text, "text", "", "the `file` to predict; - is standard input")
	flags.StringVar(&e.reference, "reference", "", "a `model` with the same tokenizer to compare with")
	flags.Var(optionalFloat(&e.thresholds.MaxPerplexity), "max-perplexity", "fail above this perplexity")
	flags.Var(optionalFloat(&e.thresholds.MaxKL), "max-kl", "fail above this KL divergence, in nats")
	flags.Var(optionalFloat(&e.thresholds.MinTop1), "min-top1", "fail below this top-1 agreement, a fraction from 0 to 1")
	flags.BoolVar(&e.json, "json", false, "print the report as JSON")
	e.engine.add(flags)
	flags.Lookup("max-seq-len").Usage = fmt.Sprintf("tokens in each window of the text (default %d)", eval.DefaultWindow)
	return cmd
}

func (e *evalCommand) run(cmd *cobra.Command, args []string) error {
	if err := e.thresholds.Validate(e.reference != ""); err != nil {
		return err
	}
	text, err := e.readText(cmd.InOrStdin())
	if err != nil {
		return err
	}
	evaluator, err := load(cmd, &e.engine, func(o engine.Options) (*eval.Evaluator, error) {
		return eval.Open(cmd.Context(), args[0], e.reference, o)
	})
	if err != nil {
		return err
	}
	defer evaluator.Close()

	bars := newCountProgress(cmd.ErrOrStderr())
	defer bars.close()
	report, err := evaluator.Run(cmd.Context(), text, func(done, total int64) { bars.update("tokens", done, total) })
	if err != nil {
		return err
	}
	if e.json {
		err = printJSON(cmd.OutOrStdout(), report)
	} else {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), report)
	}
	return errors.Join(err, e.thresholds.Check(report))
}

func (e *evalCommand) readText(input io.Reader) (string, error) {
	if engine.Follows() { // only rank 0 needs to have the text file
		return "", nil
	}
	if e.text == "" {
		return "", errors.New("give the text to predict with --text FILE")
	}
	if e.text != "-" {
		file, err := os.Open(e.text)
		if err != nil {
			return "", err
		}
		defer file.Close()
		input = file
	}
	text, err := batch.ReadText(input, engine.MaxTextBytes)
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), err
}
