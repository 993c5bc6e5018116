package op

// Order names, for each stored column of a matrix, the input that it multiplies. It brings together
// the inputs that share a scale where they are not neighbours, as with GPTQ's act-order. Every input
// appears once, and nil is the inputs' own order.
type Order []int32

// NoInput marks a column that only fills up a group, and multiplies 0.
const NoInput = -1

// Cols is the number of stored columns of a matrix with so many inputs.
func (o Order) Cols(inputs int) int {
	if o == nil {
		return inputs
	}
	return len(o)
}

// AllGather puts a row of inputs in the order of the stored columns.
func (o Order) AllGather(dst, inputs []float32) {
	for col, input := range o {
		dst[col] = 0
		if input != NoInput {
			dst[col] = inputs[input]
		}
	}
}

// scatter undoes AllGather.
func (o Order) scatter(inputs, stored []float32) {
	for col, input := range o {
		if input != NoInput {
			inputs[input] = stored[col]
		}
	}
}

// Covers reports whether the order names each of so many inputs once, and nothing else.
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

// Order is the one that all the parts have.
func (w *Weight) Order() Order {
	if stored := w.Parts[0].Stored; stored != nil {
		return stored.Order
	}
	return nil
}
