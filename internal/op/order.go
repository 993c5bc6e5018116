package op

// Order names, for each stored column of a matrix, the input that it multiplies. It brings together
// the inputs that share a scale where they are not neighbours, as with GPTQ's act-order. Every input
// appears once, and nil is the inputs' own order.
type Order []int32

// NoInput marks a column that only pads a group. Its input is 0.
const NoInput = -1

// Cols is the number of stored columns of a matrix with the given number of inputs.
func (o Order) Cols(inputs int) int {
	if o == nil {
		return inputs
	}
	return len(o)
}

// Gather puts a row of inputs in the order of the stored columns.
func (o Order) Gather(dst, inputs []float32) {
	for col, input := range o {
		dst[col] = 0
		if input != NoInput {
			dst[col] = inputs[input]
		}
	}
}

// scatter undoes Gather.
func (o Order) scatter(inputs, stored []float32) {
	for col, input := range o {
		if input != NoInput {
			inputs[input] = stored[col]
		}
	}
}

// Covers reports whether the order names each input in [0, inputs) exactly once, and nothing else.
func (o Order) Covers(inputs int) bool {
	seen, count := make([]bool, inputs), 0
	for _, input := range o {
		if input == NoInput {
			continue
		}
		if input < 0 || int(input) >= inputs || seen[input] {
			return false
		}
		seen[input] = true
		count++
	}
	return count == inputs
}

// Order returns the column order, which is the same in all of the weight's parts.
func (w *Weight) Order() Order {
	if stored := w.Parts[0].Stored; stored != nil {
		return stored.Order
	}
	return nil
}
