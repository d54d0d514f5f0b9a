package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// defaultTemplate picks from a chat_template that is absent, a string, or several templates by name.
func defaultTemplate(value json.RawMessage) (source string, err error) {
	if value == nil || json.Unmarshal(value, &source) == nil {
		return source, nil
	}
	byName := map[string]string{}
	var list []struct{ Name, Template string }
	if json.Unmarshal(value, &list) != nil && json.Unmarshal(value, &byName) != nil {
		return "", errors.New("should be a string, or a list of named templates")
	}
	for _, named := range list {
		byName[named.Name] = named.Template
	}
	source, ok := byName["default"]
	if !ok && len(byName) > 0 {
		return "", fmt.Errorf(`has the templates %q, but none named "default"`, slices.Sorted(maps.Keys(byName)))
	}
	return source, nil
}

// specialTokens returns the *_token variables that transformers gives a template. A null one stays undefined.
func specialTokens(config map[string]json.RawMessage) map[string]string {
	var class string
	_ = json.Unmarshal(config["tokenizer_class"], &class) // without one there are no defaults
	tokens := classDefaults(strings.TrimSuffix(class, "Fast"))
	set := func(key string, value json.RawMessage) {
		var token struct{ Content string }
		delete(tokens, key)
		if (json.Unmarshal(value, &token.Content) == nil || json.Unmarshal(value, &token) == nil) && token.Content != "" {
			tokens[key] = token.Content
		}
	}
	for key, value := range config {
		if strings.HasSuffix(key, "_token") {
			set(key, value)
		}
	}
	var extra map[string]json.RawMessage
	if json.Unmarshal(config["extra_special_tokens"], &extra) == nil {
		for key, value := range extra {
			set(key, value)
		}
	}
	return tokens
}

func classDefaults(class string) map[string]string {
	const end = "<|endoftext|>"
	switch class {
	case "GPT2Tokenizer":
		return map[string]string{"bos_token": end, "eos_token": end, "unk_token": end}
	case "Qwen2Tokenizer":
		return map[string]string{"eos_token": end, "unk_token": end, "pad_token": end}
	case "LlamaTokenizer":
		return map[string]string{"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
	}
	return map[string]string{}
}
