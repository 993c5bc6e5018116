package grammar

import (
	"bytes"
	"encoding/json"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var (
	sampleNumber = flag.Int("sample", 0, "which sample of jsonschemabench to take; no two share a schema")
	sampleSize   = flag.Int("sample-size", 300, "how many schemas to take from the start of that sample on")
	outputsPath  = flag.String("outputs", "", "a file for the sample's documents, which scripts/check_schema_outputs.py reads")
)

func outsideFiles(t *testing.T, pattern string) []string {
	paths, _ := filepath.Glob(filepath.Join(os.Getenv("ALOFT_TEST_DATA"), pattern))
	if len(paths) == 0 {
		t.Skipf("ALOFT_TEST_DATA has no %s", pattern)
	}
	return paths
}

func readJSON(t *testing.T, path string, into any) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		t.Fatalf("%s: %v", path, err)
	}
}

// A labelledSchema is a schema with documents that are known to be valid or invalid.
type labelledSchema struct {
	Description string
	Schema      json.RawMessage
	Tests       []struct {
		Data  json.RawMessage
		Valid bool
	}
}

func compact(document json.RawMessage) string {
	var text bytes.Buffer
	_ = json.Compact(&text, document) // which has been parsed already
	return text.String()
}

// takes reports whether g has a whole document, without making masks.
func takes(g *Grammar, document string) bool {
	rest, err := g.Start(nil).request.advance(ctx, g.root, document)
	return err == nil && rest.nullable
}

// withoutConditions returns a schema with "anyOf" for "oneOf", and with the other keywords that need a condition
// renamed. A valid document that its grammar takes keeps the order and spelling of the output, so the grammar of the
// schema itself should take that document too.
var withoutConditions = strings.NewReplacer(
	`"oneOf":[`, `"anyOf":[`, `"not":{`, `"x-not":{`, `"if":{`, `"x-if":{`, `"contains":{`, `"x-contains":{`, `"uniqueItems":true`, `"uniqueItems":false`,
	`"dependencies":{`, `"x-dependencies":{`, `"dependentRequired":{`, `"x-required":{`, `"dependentSchemas":{`, `"x-schemas":{`).Replace

// TestASampleOfJSONSchemaBench reads a copy of github.com/guidance-ai/jsonschemabench.
func TestASampleOfJSONSchemaBench(t *testing.T) {
	paths := outsideFiles(t, "jsonschemabench/data/*/*.json")
	rand.New(rand.NewPCG(1, 0)).Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	paths = paths[300**sampleNumber:]
	paths = paths[:min(*sampleSize, len(paths))]

	c := newTestCompiler()
	var outputs bytes.Buffer
	var accepted, walks, finished, valid, validTaken, invalid, compared, lost int
	for i, path := range paths {
		folder, file := filepath.Split(path)
		name := filepath.Base(folder) + "---" + file
		var schema json.RawMessage
		readJSON(t, path, &schema)
		g, err := c.Compile(ctx, JSONSchema(string(schema)))
		if err != nil {
			t.Logf("%s is refused: %v", name, err)
			continue
		}
		accepted++

		var documents []string
		random := rand.New(rand.NewPCG(uint64(i), 0))
		for range 10 {
			walks++
			if document, ok := rambleFor(t, 4000, g.Start([]int32{endToken}), random, plainMask); ok {
				finished, documents = finished+1, append(documents, document)
			}
		}
		if err := json.NewEncoder(&outputs).Encode(map[string]any{"name": name, "schema": schema, "documents": documents}); err != nil {
			t.Fatal(err)
		}
		if validate, err := newValidator(string(schema)); err != nil {
			t.Logf("%s: the validator cannot read it: %.200v", name, err)
		} else if at := slices.IndexFunc(documents, func(document string) bool { return validate(document) != nil }); at >= 0 {
			t.Errorf("%s: %.300q: %.500v", name, documents[at], validate(documents[at]))
		}

		// The labelled documents come with a copy of the schema whose properties are in their order.
		var labelled labelledSchema
		readJSON(t, filepath.Join(folder, "../../maskbench/data", name), &labelled)
		source := compact(labelled.Schema)
		if g, err = c.Compile(ctx, JSONSchema(source)); err != nil {
			t.Errorf("%s, in the order of its documents: %v", name, err)
			continue
		}
		var relaxed *Grammar
		if withoutConditions(source) != source {
			relaxed, _ = c.Compile(ctx, JSONSchema(withoutConditions(source)))
		}
		for _, test := range labelled.Tests {
			document := compact(test.Data)
			taken := takes(g, document)
			if !test.Valid {
				if invalid++; taken {
					t.Errorf("%s allows %.300s", name, document)
				}
				continue
			}
			if valid++; taken {
				validTaken++
			}
			if relaxed != nil && takes(relaxed, document) {
				if compared++; !taken {
					lost++
					t.Logf("%s loses %.300s", name, document)
				}
			}
		}
	}
	t.Logf("%d of %d schemas are accepted, and %d of %d walks finished", accepted, len(paths), finished, walks)
	t.Logf("%d of %d valid documents are allowed as they are written, and %d invalid ones were tried", validTaken, valid, invalid)
	t.Logf("conditions lose %d of the %d valid documents that are allowed without them", lost, compared)
	if accepted*100 < 95*len(paths) || finished*100 < 90*walks || validTaken*100 < 85*valid || lost*100 > 5*compared {
		t.Error("that is too few schemas, walks or valid documents")
	}
	if *outputsPath != "" {
		if err := os.WriteFile(*outputsPath, outputs.Bytes(), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

// TestTheJSONSchemaTestSuite reads a copy of github.com/json-schema-org/JSON-Schema-Test-Suite.
func TestTheJSONSchemaTestSuite(t *testing.T) {
	c := newTestCompiler()
	var schemas, accepted, valid, validTaken, invalid int
	for folder, draft := range map[string]string{"draft4": "draft-04", "draft7": "draft-07", "draft2020-12": ""} {
		for _, path := range outsideFiles(t, "JSON-Schema-Test-Suite/tests/"+folder+"/*.json") {
			var groups []labelledSchema
			readJSON(t, path, &groups)
			for _, group := range groups {
				source := compact(group.Schema)
				if draft != "" && strings.HasPrefix(source, `{"`) {
					source = `{"$schema":"http://json-schema.org/` + draft + `/schema#",` + source[1:]
				}
				schemas++
				g, err := c.Compile(ctx, JSONSchema(source))
				if err != nil {
					t.Logf("%s, %s: %v", folder, group.Description, err)
					continue
				}
				accepted++
				// Only the types that the keywords are about are written, unless a schema lists its types.
				if typed, err := c.Compile(ctx, JSONSchema(strings.Replace(source, "{", `{"type":`+everyType+",", 1))); err == nil && source[0] == '{' {
					g = typed
				}
				for _, test := range group.Tests {
					taken := takes(g, compact(test.Data))
					if !test.Valid {
						if invalid++; taken {
							t.Errorf("%s, %s: %s allows %s", folder, group.Description, source, compact(test.Data))
						}
					} else if valid++; taken {
						validTaken++
					} else {
						t.Logf("%s, %s: %.100s is left out", folder, group.Description, compact(test.Data))
					}
				}
			}
		}
	}
	t.Logf("%d of %d schemas are accepted; %d of their %d valid documents are allowed, and %d invalid ones were tried", accepted, schemas, validTaken, valid, invalid)
	if validTaken*100 < 85*valid {
		t.Error("that is too few valid documents")
	}
}

const everyType = `["null","boolean","number","string","array","object"]`
