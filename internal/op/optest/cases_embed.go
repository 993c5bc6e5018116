package optest

import (
	"github.com/aloft/aloft/internal/op"
)

func embedCases(options Options) []testCase {
	const width = 72
	cases := []testCase{
		{"embed/exact", func(tr *trial) {
			tr.slack = 0
			tr.expose(tr.lookUp(tr.embeddings(width, width)))
			tr.everyTokenCount()
			tr.raggedRows()
		}},
		{"embed/scaled_with_positions", func(tr *trial) {
			tokens := tr.embed(op.Embed{Table: weightOf(tr.tensor(op.F32, tr.normal(width, width, 0, 0.2)), unquantized), Scale: 5.3})
			positions := op.Embed{In: op.Positions.Value(), Table: weightOf(tr.tensor(op.F16, tr.normal(100, width, 0, 1)), unquantized), Scale: 1}
			tr.expose(tr.add(tokens, tr.embed(positions)))
			tr.raggedRows()
		}},
	}
	if options.PlainEmbeddings {
		options.Formats = nil
	}
	for _, format := range options.everyFormat() {
		cases = append(cases, testCase{"embed/tied_" + formatName(format), func(tr *trial) {
			table := weightOf(tr.tensor(op.BF16, tr.embeddings(203, 136)), quantization(format))
			tr.output(op.Output{In: tr.embed(op.Embed{Table: table, Scale: 0.125}), Weight: table})
			if format == op.FormatFP8 {
				tr.fp8Noise = 0.03
			}
			tr.raggedRows()
		}})
	}
	return cases
}
