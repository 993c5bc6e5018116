package block

// Role is what a matrix does in its layer.
type Role string

// The roles. In a gated MLP, Up holds the gate projection and then the up projection.
const (
	QKV  Role = "qkv"
	Out  Role = "out"
	Up   Role = "up"
	Down Role = "down"

	// A recurrent layer has two projections of its input, of which the second gives each head's step and beta.
	MixerIn    Role = "mixer_in"
	MixerSteps Role = "mixer_steps"
	MixerOut   Role = "mixer_out"
	// Per-layer embeddings have one projection for the whole model, and two in each layer.
	PerLayerIn   Role = "per_layer_in"
	PerLayerGate Role = "per_layer_gate"
	PerLayerOut  Role = "per_layer_out"
)

// Module is a linear layer as transformers names it, which a LoRA adapter may target.
type Module struct {
	// Name omits the family's roots, as in "layers.0.self_attn.q_proj".
	Name   string
	Layer  int
	Role   Role
	Inputs int
	// Parts are stacked by rows. If Groups is set, the rows come in so many equal groups, each with some of every part.
	Parts  []ModulePart
	Groups int
	// Unused says that checkpoints and adapters may have the module, but that it never runs. It has only a name.
	Unused bool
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
