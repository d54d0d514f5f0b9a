package chat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/model/internal/hub"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// load saves each file that has content, as a Windows editor might, and loads them.
func load(t *testing.T, config, source string) (*Template, error) {
	t.Helper()
	save := func(name, content string) string {
		if content == "" {
			return ""
		}
		path := filepath.Join(t.TempDir(), name)
		must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(content, "\n", "\r\n")), 0o600))
		return path
	}
	return Load(save("tokenizer_config.json", config), save("chat_template.jinja", source))
}

func loadRepo(t *testing.T, name string) (*Template, error) {
	t.Helper()
	var path string
	repo, err := hub.Open(t.Context(), name, hub.Options{})
	if err == nil {
		path, err = repo.File(t.Context(), "tokenizer_config.json")
	}
	if err != nil {
		testenv.Missing(t, "the chat template of "+name, "allow downloads from huggingface.co ("+err.Error()+")")
	}
	return Load(path, "")
}

// The expected texts come from tools/oracles/chat_cases.py.
func TestAgainstTransformers(t *testing.T) {
	var oracle struct {
		Now   time.Time
		Chats []struct {
			Messages []Message
			Prompt   bool
		}
		Cases []struct {
			Name, Repo, Jinja string
			Config            json.RawMessage
			Results           []struct{ Text, Error string }
		}
	}
	must(t, textfile.ReadJSON(testenv.Data(t, "chat/cases.json"), &oracle))
	for _, c := range oracle.Cases {
		t.Run(c.Name, func(t *testing.T) {
			template, err := load(t, string(c.Config), c.Jinja)
			if c.Repo != "" {
				template, err = loadRepo(t, c.Repo)
			}
			must(t, err)
			template.now = func() time.Time { return oracle.Now }
			for i, want := range c.Results {
				got, err := template.Render(oracle.Chats[i].Messages, oracle.Chats[i].Prompt)
				if got != want.Text || (err != nil) != (want.Error != "") || (err != nil && !strings.Contains(err.Error(), want.Error)) {
					t.Errorf("chat %d\n got %q, %v\nwant %q, %s", i, got, err, want.Text, want.Error)
				}
			}
		})
	}
}

func TestNoTemplate(t *testing.T) {
	for _, config := range []string{"", "{}", `{"chat_template":null}`, `{"chat_template":""}`, `{"chat_template":[]}`} {
		if template, err := load(t, config, ""); template != nil || err != nil {
			t.Errorf("%s: %v, %v", config, template, err)
		}
	}
}

func TestFailuresAreOneLine(t *testing.T) {
	for _, c := range []struct{ config, source, want string }{
		{`{"chat_template":3}`, "", `tokenizer_config.json: key "chat_template" should be`},
		{`{"chat_template":[{"name":"rag","template":"x"}]}`, "", `["rag"], but none named "default"`},
		{`{"chat_template":"{% if"}`, "", "tokenizer_config.json: the chat template cannot be parsed"},
		{"", "\n", "chat_template.jinja is empty"},
		{"", "a\n\n{{ 'b }}", "line 3: a string is not closed"},
		{"", "a\n{# b\n#}\n{{ 1 + }}", "line 4"},
		{"", "{% raw %}", "not closed"},
		{"", "{{ raise_exception('two\\nlines') }}", "chat_template.jinja: the chat template failed: two lines"},
		{"", "{{ 1 | nothing }}", "nothing"},
		{"", "{{ nothing | tojson }}", "tojson"},
		{"", "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "without end"},
		{"", "{{ range(99999999999) }}", "range"},
		{"", "{{ strftime_now('%Q') }}", "%Q"},
		{"", "{{ [1] | tojson(indent=9000000000000000000) }}", "failed"},
	} {
		template, err := load(t, c.config, c.source)
		if err == nil {
			_, err = template.Render([]Message{{"user", "hi"}}, true)
		}
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s%q: got %v, want one line with %q", c.config, c.source, err, c.want)
		}
	}
}
