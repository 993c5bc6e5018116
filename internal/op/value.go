package op

// Value is a matrix of activations, identified by its pointer. The number of rows changes with every step,
// and may be zero.
type Value struct {
	Width int
	Rows  RowSet
	// DType is 0 for ordinary activations, whose precision is Config.DType.
	DType DType
	// Input is set if the step supplies the value. No op writes it then.
	Input Input
	// Of is set in a view, which is the columns of that value from Col on. No op writes a view, and an op
	// reads one only where its comment allows that.
	Of  *Value
	Col int
}

// Columns returns a view of count of v's columns, from first on.
func (v *Value) Columns(first, count int) *Value {
	return &Value{Width: count, Rows: v.Rows, DType: v.DType, Of: v.Whole(), Col: v.Col + first}
}

// Whole returns the value that v is a view of, or else v.
func (v *Value) Whole() *Value {
	if v.Of != nil {
		return v.Of
	}
	return v
}

// Input names something that a step knows about each of its tokens.
type Input uint8

// The inputs. Each is one Int32 for each of AllTokens.
const (
	TokenIDs Input = iota + 1
	Positions
)

func (i Input) String() string { return [...]string{TokenIDs: "token", Positions: "position"}[i] }

// Value returns the input as an operand.
func (i Input) Value() *Value { return &Value{Width: 1, DType: Int32, Input: i} }

// RowSet says which of a step's tokens a Value has rows for.
type RowSet uint8

const (
	// AllTokens is every token of the step, row after row.
	AllTokens RowSet = iota
	// ScoredTokens is the last Row.Scored tokens of each row.
	ScoredTokens
	// OwnTokens is the range of AllTokens that Model.Placement gives to this rank.
	OwnTokens
	// RowSets is the number of row sets.
	RowSets = iota
)
