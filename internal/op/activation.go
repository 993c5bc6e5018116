package op

// Activation is a pointwise function.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	SiLU
	GELU
	GELUTanh
	ReLU
	// ClampedSwiGLU is only for gated matmuls, and replaces Activation(gate) * up as a whole. With
	// g = min(gate, SwiGLULimit) and u = up clamped to ±SwiGLULimit, it is (u + 1) · g · sigmoid(SwiGLUAlpha · g).
	ClampedSwiGLU
	Sigmoid
	SquaredReLU
)

// The constants of ClampedSwiGLU.
const (
	SwiGLULimit = 7
	SwiGLUAlpha = 1.702
)
