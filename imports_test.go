package aloft

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

// layers lists the project's folders from the bottom up. A package may import only those of earlier
// rows, and others in its own folder. Tests may import anything.
var layers = []string{
	"internal/invalid",
	"internal/runtime/budget internal/text/pyjson",
	"internal/op internal/weights/config internal/hardware/native internal/weights/hub internal/text/tokenizer internal/text/chat internal/text/grammar internal/hardware/gputest",
	"internal/text/reply internal/backend/liveness internal/op/sample internal/runtime/kv internal/weights/checkpoint internal/weights/view internal/runtime/world gpu",
	"internal/weights/quant",
	"internal/op/optest internal/runtime/sched internal/model internal/weights/enginefile internal/backend/cpu internal/backend/cuda internal/hardware/topo",
	"internal/runtime/generation",
	"internal/runtime/executor internal/runtime/lora internal/runtime/source",
	"internal/runtime/resolve",
	"internal/runtime/engine internal/runtime/build",
	". internal/serve internal/runtime/conformance compat",
	"internal/tools/bench internal/tools/eval internal/tools/plan",
	"internal/tools/harness",
	"internal/tools/cli",
	"cmd",
}

// confined holds the folders that must know less than their row allows, and all that they may import besides
// internal/invalid.
var confined = map[string]string{
	"internal/runtime/sched":    "internal/op internal/runtime/kv",
	"internal/runtime/executor": "internal/op internal/runtime/budget internal/op/sample internal/runtime/kv internal/runtime/sched internal/runtime/generation",
	"internal/model":            "internal/op internal/weights/checkpoint internal/weights/config internal/weights/quant internal/weights/view internal/runtime/world",
	"internal/backend/cpu":      "internal/op internal/runtime/budget internal/op/sample internal/backend/liveness",
	"internal/backend/cuda":     "internal/op internal/op/sample internal/backend/liveness internal/hardware/native",
}

// folderOf returns the listed folder that is nearest above a package, and its row.
func folderOf(t *testing.T, pkg string) (string, int) {
	for folder := pkg; ; folder = path.Dir(folder) {
		if folder == "." && pkg != "." {
			t.Fatalf("%s has no place in the table of layers", pkg)
		}
		if row := slices.IndexFunc(layers, func(row string) bool { return slices.Contains(strings.Fields(row), folder) }); row >= 0 {
			return folder, row
		}
	}
}

func TestImportsPointDown(t *testing.T) {
	const module = "github.com/aloft/aloft"
	checked := 0
	err := fs.WalkDir(os.DirFS("."), ".", func(name string, entry fs.DirEntry, err error) error {
		switch base := path.Base(name); {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (base == "testdata" || base[0] == '.' || base[0] == '_'):
			return fs.SkipDir // as the go command does
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		from, fromRow := folderOf(t, path.Dir(name))
		allowed, isConfined := confined[from]
		for _, spec := range file.Imports {
			if inside, ok := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module); ok {
				checked++
				to, toRow := folderOf(t, path.Clean("."+inside))
				if to != from && (toRow >= fromRow || isConfined && !slices.Contains(strings.Fields(allowed+" internal/invalid"), to)) {
					t.Errorf("%s may not import %s", name, to)
				}
			}
		}
		return nil
	})
	if err != nil || checked == 0 {
		t.Errorf("checked %d imports: %v", checked, err)
	}
}
