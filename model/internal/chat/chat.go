// Package chat renders a model's chat template as transformers' apply_chat_template does.
package chat

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"

	"github.com/vkquant/vkquant/internal/textfile"
)

// Message is one turn. Its text is only ever data to the template.
type Message struct{ Role, Content string }

// Template is safe for concurrent use.
type Template struct {
	origin   string // the file, for errors
	compiled *jinja.Template
	tokens   map[string]string // bos_token and its like
	now      func() time.Time
}

// Load reads the template in jinjaPath (chat_template.jinja), or else the one in configPath (tokenizer_config.json),
// which also names the special tokens. Either path may be "". It returns nil, nil if the model has no template.
func Load(configPath, jinjaPath string) (*Template, error) {
	var config map[string]json.RawMessage
	if configPath != "" {
		if err := textfile.ReadJSON(configPath, &config); err != nil {
			return nil, err
		}
	}
	t := &Template{origin: jinjaPath, tokens: specialTokens(config), now: time.Now}
	var source string
	var err error
	if jinjaPath != "" {
		if source, err = textfile.Read(jinjaPath); err != nil {
			return nil, err
		}
		if strings.TrimSpace(source) == "" {
			return nil, fmt.Errorf("%s is empty; it should hold the chat template", jinjaPath)
		}
	} else {
		t.origin = configPath
		if source, err = defaultTemplate(config["chat_template"]); err != nil {
			return nil, fmt.Errorf("%s: key \"chat_template\" %w", configPath, err)
		}
		if source == "" {
			return nil, nil
		}
	}
	if err := t.compile(source); err != nil {
		return nil, err
	}
	return t, nil
}

// Parse is Load for a template that origin holds as text. tokens has bos_token and its like.
func Parse(origin, source string, tokens map[string]string) (*Template, error) {
	t := &Template{origin: origin, tokens: tokens, now: time.Now}
	if err := t.compile(source); err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Template) compile(source string) (err error) {
	defer t.explain(&err, "cannot be parsed")
	if source, err = rewrite(source); err == nil {
		t.compiled, err = jinja.Compile(source)
	}
	return err
}

// Render returns the prompt for a conversation. It holds whatever special tokens the model needs, so encode it
// without adding more. addGenerationPrompt opens the assistant's turn.
func (t *Template) Render(messages []Message, addGenerationPrompt bool) (text string, err error) {
	defer t.explain(&err, "failed")
	list := make([]jinja.Value, len(messages))
	for i, m := range messages {
		list[i] = jinja.NewDict()
		list[i].AsDict().Set("role", jinja.NewString(m.Role))
		list[i].AsDict().Set("content", jinja.NewString(m.Content))
	}
	values := functions(t.now)
	for key, token := range t.tokens {
		values[key] = jinja.NewString(token)
	}
	values["messages"] = jinja.NewList(list)
	values["add_generation_prompt"] = jinja.NewBool(addGenerationPrompt)
	values["tools"], values["documents"] = jinja.None(), jinja.None()
	return t.compiled.RenderValues(values)
}

// Check reports a template that ignores what the user says. Any text parses as one, a Git LFS pointer or an error page too.
func (t *Template) Check() error {
	one, err := t.Render([]Message{{"user", "one"}}, true)
	if two, _ := t.Render([]Message{{"user", "two"}}, true); err == nil && one == two {
		return fmt.Errorf("%s: the chat template leaves out the user's message; mend it or download it again", t.origin)
	}
	return nil
}

// explain, deferred, turns the engine's error or panic into one line that names the file.
func (t *Template) explain(err *error, what string) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("%v", p)
	}
	if *err != nil {
		*err = fmt.Errorf("%s: the chat template %s: %s", t.origin, what, strings.Join(strings.Fields((*err).Error()), " "))
	}
}
