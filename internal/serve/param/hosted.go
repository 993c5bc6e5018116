package param

import "encoding/json"

// ReadTool is ReadByType for a tool. Each API keeps adding types of tools that its own servers run. aloft runs none, so
// it ignores and names a tool of any other type, and reports that it is left out. A near miss of a type is refused.
func (r Reader) ReadTool(name string, value json.RawMessage, types map[string]Fields) (kind string, leftOut bool, err error) {
	var given struct{ Type string }
	known := Fields{}
	for kind, fields := range types {
		known[kind] = fields
	}
	if Read(name, value, &given) == nil && given.Type != "" && known[given.Type] == nil && known.misspelled(given.Type) == "" {
		r.Call.Ignore(name + "." + given.Type)
		return given.Type, true, nil
	}
	kind, err = r.ReadByType(name, value, types)
	return kind, false, err
}
