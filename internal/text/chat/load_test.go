package chat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type files map[string]string

func (f files) write(t *testing.T) string {
	dir := t.TempDir()
	for name, text := range f {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

const config = "tokenizer_config.json"

func TestLoad(t *testing.T) {
	for name, c := range map[string]struct {
		files            files
		plain, withTools string
	}{
		"string": {files{config: `{"chat_template":"{{ bos_token }}a"}`}, "<s>a", "<s>a"},
		"list": {files{config: `{"chat_template":[
			{"name":"rag","template":"c"},{"name":"default","template":"a"},{"name":"tool_use","template":"b"}]}`}, "a", "b"},
		"file before config":             {files{config: `{"chat_template":"old"}`, "chat_template.jinja": "a\n"}, "a", "a"},
		"two files":                      {files{"chat_template.jinja": "a", "additional_chat_templates/tool_use.jinja": "b"}, "a", "b"},
		"object":                         {files{config: `{"chat_template":{"default":"a","tool_use":"b"}}`}, "a", "b"},
		"processor's file alone":         {files{"chat_template.json": `{"chat_template":"a"}`, config: `{"chat_template":null}`}, "a", "a"},
		"config before processor's file": {files{"chat_template.json": `{"chat_template":"old"}`, config: `{"chat_template":"a"}`}, "a", "a"},
		"saved on Windows": {files{
			config:                "\ufeff{\r\n\"eos_token\": \"</s>\"}\r\n",
			"chat_template.jinja": "\ufeff{% if true %}\r\na\r\n{% endif %}\r\n{{ eos_token }}\r\n",
		}, "a\n</s>", "a\n</s>"},
	} {
		template, err := Load(c.files.write(t), SpecialTokens{"bos_token": "<s>", "eos_token": "</s>"})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		plain := must(template.Render(t.Context(), ping))
		withTools := must(template.Render(t.Context(), Conversation{Messages: ping.Messages, Tools: []byte(`[{}]`)}))
		if plain != c.plain || withTools != c.withTools {
			t.Errorf("%s: got %q and %q; want %q and %q", name, plain, withTools, c.plain, c.withTools)
		}
	}
}

func TestLoadWithoutTemplate(t *testing.T) {
	for _, f := range []files{{}, {config: `{}`}, {config: `{"chat_template":null}`}} {
		if template, err := Load(f.write(t), nil); template != nil || err != nil {
			t.Errorf("%v: got %v, %v", f, template, err)
		}
	}
}

func TestLoadNamesTheBadFile(t *testing.T) {
	for _, c := range []struct{ file, text, want string }{
		{config, `{"chat_template":`, "unexpected end"},
		{config, ``, "unexpected end"},
		{config, `{"chat_template":[{"name":"rag","template":"c"}]}`, `"default"`},
		{"chat_template.json", `{"chat_template":"{% bogus %}"}`, "bogus"},
		{"chat_template.jinja", "", "is empty"},
		{"chat_template.jinja", "{% if x %}\n{{ x", "line 2"},
	} {
		_, err := Load(files{c.file: c.text}.write(t), nil)
		if err == nil || !strings.Contains(err.Error(), c.file) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got error %v; want one naming %s and %s", c.text, err, c.file, c.want)
		}
	}
}

func TestLoadFileTakesTheTemplateOutOfJSON(t *testing.T) {
	const template = `"{{ messages | length }}\n\"a\""`
	for _, c := range []struct{ file, text, want string }{
		{config, `{"chat_template": ` + template + `, "model_max_length": Infinity}`, "1\n\"a\""},
		{"copy.txt", `{"chat_template": [{"name": "default", "template": ` + template + `}]}`, "1\n\"a\""},
		{"quoted.jinja", template, "quoted.jinja: "},
		{"request.json", `{"messages": []}`, "request.json is JSON, and has no chat_template"},
		{"cut.json", `{"chat_template": ` + template, "unexpected end"},
	} {
		var got string
		if loaded, err := LoadFile(filepath.Join(files{c.file: c.text}.write(t), c.file), nil); err != nil {
			got = err.Error()
		} else {
			got = must(loaded.Render(t.Context(), ping))
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.file, got, c.want)
		}
	}
}
