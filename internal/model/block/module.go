package block

// Role is what a matrix does in its layer.
type Role string

// The roles. In a gated MLP, Up holds the gate projection and then the up projection.
const (
	QKV  Role = "qkv"
	Out  Role = "out"
	Up   Role = "up"
	Down Role = "down"
)

// Module is a linear layer as transformers names it, which a LoRA adapter may target.
type Module struct {
	// Name omits the family's roots, as in "layers.0.self_attn.q_proj".
	Name   string
	Layer  int
	Role   Role
	Inputs int
	// Parts are stacked by rows. If HeadRows is set they are interleaved instead, HeadRows rows at a time.
	Parts    []ModulePart
	HeadRows int
}

// ModulePart is a matrix of the program, under its op.Origin's name.
type ModulePart struct {
	Origin string
	Rows   int
}

// Outputs is the number of rows of all parts.
func (m Module) Outputs() (rows int) {
	for _, part := range m.Parts {
		rows += part.Rows
	}
	return rows
}
