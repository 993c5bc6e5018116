package input

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	for _, saved := range []string{"a\nb\n", "a\r\nb\r\n", "a\rb\r", "\ufeffa\nb\n", "\xff\xfea\x00\r\x00\n\x00b\x00\n\x00"} {
		path := filepath.Join(t.TempDir(), "list")
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if file, err := Read(path); err != nil || file.Text != "a\nb\n" {
			t.Errorf("%q gave %q, %v", saved, file.Text, err)
		}
	}
	if _, err := Read("/dev/zero"); err == nil || !strings.Contains(err.Error(), "limit of 16 MiB") {
		t.Errorf("an endless file gave %v", err)
	}
}

func TestLocateTriesTheBackendsRootSecond(t *testing.T) {
	root := t.TempDir()
	t.Setenv("LLM_BACKEND_ROOT", root)
	for _, name := range []string{"there", "input.go"} {
		if err := os.WriteFile(filepath.Join(root, name), nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for path, want := range map[string]string{"there": filepath.Join(root, "there"), "input.go": "input.go", "nowhere": "nowhere", "": ""} {
		if got := Locate(path); got != want {
			t.Errorf("%q is at %q", path, got)
		}
	}
}

func TestYAMLKeepsSpellingsAndOrder(t *testing.T) {
	var got Pairs[Values]
	if err := (File{Text: "z: [False, 1.10, 007]\na: ''\n"}).DecodeYAML(&got); err != nil {
		t.Fatal(err)
	}
	if len(got) != 2 || got[0].Key != "z" || strings.Join(got[0].Value.Texts, " ") != "False 1.10 007" || got[1].Value.IsList {
		t.Errorf("got %v", got)
	}
}

func TestYAMLFaultsHaveTheirLines(t *testing.T) {
	for text, want := range map[string]string{
		"a: 1\nb: {c: d}":                `f:2: expected a plain value`,
		"a: 1\na: 2":                     `f:2: mapping key "a" already defined`,
		"a: &x 1\nb: *x":                 "f:2: YAML aliases",
		"a: 1\nb: !c 0":                  "f:2: YAML tags",
		"a: " + strings.Repeat("[", 99):  "f:1: the nesting passes the limit of 64",
		strings.Repeat("- ", 999):        "f:1: the nesting",
		strings.Repeat("a: 1\n", 20001):  "f:20001: the keys and documents pass the limit of 20000",
		strings.Repeat("---\n", 20001):   "f:20001: the keys and documents",
		"a: 1\n---\nb: 2":                "found 2",
		"# nothing":                      "found 0",
		"a: \xff":                        "valid UTF-8",
		strings.Repeat("a: 1\n", 300000): "at most 1 MiB",
	} {
		if err := (File{"f", text}).DecodeYAML(new(Pairs[Text])); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q gave %v, want %s", text, err, want)
		}
	}
}
