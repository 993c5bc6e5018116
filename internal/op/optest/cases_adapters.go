package optest

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

var tinyLlama = model{vocab: 48, hidden: 32, mlp: 40, layers: slices.Repeat([]heads{{kv: 1, group: 1, dim: 32, rotated: 32}}, 2)}

func adapterCases(options Options) (cases []testCase) {
	linears := []linearCase{
		{name: "parts", inputs: 72, parts: []int{40, 8, 24}, dtype: op.BF16, biased: true},
		{name: "parts_for_two_context_ranks", inputs: 40, parts: []int{264, 8, 8, 264, 8, 8}, dtype: op.BF16},
		{name: "many_inputs_after_pick", inputs: 1032, parts: []int{16}, dtype: op.BF16, picked: true},
		{name: "many_outputs", inputs: 8, parts: []int{520}, dtype: op.BF16},
		{name: "gelu", inputs: 40, parts: []int{72}, dtype: op.F32, activation: op.GELU, biased: true},
	}
	for _, format := range options.everyFormat() {
		name := formatName(format)
		linears = append(linears, linearCase{
			name: "gated_" + name, inputs: 72, parts: []int{24, 24}, dtype: op.BF16, quantization: quantization(format), activation: op.SiLU, gated: true,
		})
		if options.Large {
			cases = append(cases, testCase{"adapters/llama_" + name, smallLlama.in(format).buildAdapted})
		}
	}
	if options.Large {
		linears = append(linears, linearCase{name: "large", inputs: 4096, parts: []int{1024, 256, 256}, dtype: op.BF16})
		cases = append(cases, testCase{"adapters/gpt2", smallGPT2.buildAdapted})
	}
	for _, c := range linears {
		cases = append(cases, testCase{"adapters/" + c.name, func(tr *trial) {
			c.record(tr)
			tr.slack *= 2
			tr.adaptedRows(40)
		}})
	}
	return append(cases, testCase{"adapters/tiny_llama", tinyLlama.buildAdapted}, testCase{"adapters/deterministic", deterministicAdapters})
}

// deterministicAdapters runs one prompt with one adapter, alone and then in chunks among other rows.
func deterministicAdapters(tr *trial) {
	const length, rank = 20, 24
	tinyLlama.record(tr)
	tr.config.Adapters, tr.config.AdapterRank, tr.config.Deterministic = 2, rank, true
	tr.load(1, rank)
	tr.load(2, 5)
	alone := tr.start(length).adapted(1)
	alone.run(length)
	tr.submit("the whole prompt")

	again := tr.startWith(alone.setup.Tokens, length, reportLogits).adapted(1)
	for _, count := range []int{1, length - 2, 1} {
		for loraSlot := range 3 {
			tr.start(7).adapted(loraSlot).runScoring(7, 1)
		}
		again.run(count)
		tr.submit("chunk of %d after other prompts", count)
	}
}

// adapted gives a LoRA slot to the sequence that was started last.
func (seq *sequence) adapted(loraSlot int) *sequence {
	setups := seq.script.next.Setups
	setups[len(setups)-1].Adapter = int32(loraSlot)
	return seq
}

func (m model) buildAdapted(tr *trial) {
	m.record(tr)
	tr.slack *= 2 // adapters enlarge q and k, so that attention magnifies their rounding more
	tr.litter(2, tr.randomTokens(tr.config.BlockSize))
	tr.adaptedRows(16)
}

// adaptedRows runs prefill and decode with a mix of adapters, and reloads LoRA slots on the way.
func (tr *trial) adaptedRows(highestRank int) {
	const loraSlots, groupPrompt = 3, 35 // more rows than a back end takes at once
	tr.config.Adapters, tr.config.AdapterRank, tr.inFlight = loraSlots, highestRank, op.MaxInFlight
	start := func(promptLen, loraSlot int) *sequence {
		seq := tr.start(promptLen).adapted(loraSlot)
		seq.run(promptLen)
		return seq
	}
	plain := start(3, 0)
	tr.submit("no adapter yet")

	tr.load(1, highestRank)
	tr.load(2, 1, 0, 8)
	tr.load(3, 0, 13, highestRank-1)
	batch := []*sequence{start(5, 2), start(groupPrompt, 1), start(1, 3), start(9, 0), start(2, 1), plain}
	tr.submit("prompts with three adapters and with none")
	tr.decode(1, batch...)
	tr.decode(1, batch[1])
	tr.decode(1, batch[2], plain, batch[0])
	release(batch[:5]...)

	tr.load(1, 3, 0)
	tr.load(3, highestRank)
	batch = batch[:0]
	for i := range 37 {
		batch = append(batch, start(1+i%2, i%(loraSlots+1)))
	}
	tr.submit("a crowd, after new adapters have taken two LoRA slots")
	tr.decode(2, batch...)
	tr.decode(1, plain)
}

// load puts an adapter in a LoRA slot. The parts of the program's matmuls take the LoRA ranks in turn. Each
// part lies at an offset in a larger matrix, as a tensor-parallel shard does.
func (tr *trial) load(loraSlot int32, ranks ...int) {
	const offset = 8
	adapter := &op.Adapter{DType: tr.config.DType, Terms: map[string]op.Term{}}
	encode := func(m matrix) []byte {
		numbers := slices.Concat(m...)
		data := make([]byte, len(numbers)*adapter.DType.Size())
		adapter.DType.Encode(data, numbers)
		return data
	}
	parts := 0
	for _, o := range tr.model.Main {
		linear, ok := o.(*op.Linear)
		if !ok {
			continue
		}
		for i := range linear.Weight.Parts {
			part, rank := &linear.Weight.Parts[i], ranks[parts%len(ranks)]
			part.Origin = op.Origin{Name: fmt.Sprint("part", parts), Row: offset, Col: offset}
			if parts++; rank > 0 {
				adapter.Terms[part.Origin.Name] = op.Term{
					Rank: rank, Scale: 0.25 + tr.random.Float32()/2,
					A: encode(tr.projection(rank, part.Matrix.Cols+2*offset)), B: encode(tr.projection(part.Matrix.Rows+2*offset, rank)),
				}
			}
		}
	}
	tr.next.Loads = append(tr.next.Loads, op.Load{LoRASlot: loraSlot, Adapter: adapter})
}
