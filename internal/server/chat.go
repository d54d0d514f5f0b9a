package server

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"strings"

	"github.com/vkquant/vkquant/model"
)

func (s *Server) chat(ctx context.Context, w *response, f *fields) error {
	c := completion{settings: s.takeSettings(f), format: format{
		idPrefix: "chatcmpl-", whole: "chat.completion", chunk: "chat.completion.chunk", choice: chatChoice,
		opening: object{"delta": object{"role": "assistant", "content": ""}},
	}}
	messages, bytes := takeMessages(f), 0
	for _, m := range messages {
		bytes += len(m.Role) + len(m.Content)
	}
	s.checkBytes(f, "messages", bytes)
	c.prompts = []prompt{{input: input{field: "messages"}, messages: messages}}

	older, newer := number(f, "max_tokens", 1, math.MaxInt), number(f, "max_completion_tokens", 1, math.MaxInt)
	if c.request.MaxTokens = or(newer, or(older, 0)); older != nil && *older != c.request.MaxTokens {
		f.fail("max_tokens", "invalid_value", "differs from max_completion_tokens: give one of them")
	}
	if top := or(number(f, "top_logprobs", 0, maxTop), 0); f.flag("logprobs") {
		c.top = &top
	} else if top > 0 {
		f.fail("top_logprobs", "invalid_value", "needs logprobs to be true")
	}
	// These are labels, which have no effect on a reply at OpenAI either.
	f.take("metadata", new(map[string]string), "an object of strings")
	f.take("safety_identifier", new(string), "a string")
	f.take("prompt_cache_key", new(string), "a string")
	if err := f.finish(unsupported{
		"tools": {"[]"}, "tool_choice": {`"none"`, `"auto"`}, "parallel_tool_calls": {"true", "false"},
		"functions": {"[]"}, "function_call": {`"none"`, `"auto"`}, "response_format": {`{"type":"text"}`},
		"modalities": {`["text"]`}, "audio": nil, "prediction": nil, "web_search_options": nil, "reasoning_effort": nil,
		"verbosity": {`"medium"`}, "store": {"false"}, "service_tier": {`"auto"`, `"default"`}, "prompt_cache_retention": {`"in_memory"`, `"in-memory"`},
	}); err != nil {
		return err
	}
	return s.complete(ctx, w, c)
}

func takeMessages(f *fields) (messages []model.Message) {
	var list []json.RawMessage
	if f.decode("messages", f.require("messages"), &list, "a list of objects") && len(list) == 0 {
		f.fail("messages", "invalid_value", "is empty")
	}
	for i, value := range list {
		m, role := f.inner(fmt.Sprintf("messages[%d]", i), value), ""
		switch m.decode("role", m.require("role"), &role, "a string"); role {
		case "developer":
			role = "system"
		case "system", "user", "assistant":
		default:
			m.fail("role", "unsupported_value", "must be system, developer, user or assistant, not %q", role)
		}
		content := m.raw("content")
		// A message that only calls tools has no content, and is better refused for its calls.
		_ = m.finish(unsupported{"name": {`""`}, "tool_calls": {"[]"}, "annotations": {"[]"}, "refusal": {`""`}, "function_call": nil, "audio": nil})
		if messages = append(messages, model.Message{Role: role, Content: contentText(m, content)}); *f.err != nil {
			return nil
		}
	}
	return messages
}

// contentText reads a string, or a list of parts of text, each of which begins a line.
func contentText(m *fields, content json.RawMessage) (text string) {
	const kinds = "a string or a list of text parts"
	if content == nil {
		m.fail("content", "missing_required_parameter", "is required")
	}
	var parts []json.RawMessage
	if content == nil || content[0] != '[' || !m.decode("content", content, &parts, kinds) {
		m.decode("content", content, &text, kinds)
		return text
	}
	texts := make([]string, len(parts))
	for i, value := range parts {
		part, kind := m.inner(fmt.Sprintf("content[%d]", i), value), ""
		if part.decode("type", part.require("type"), &kind, "a string"); kind != "text" {
			part.fail("type", "unsupported_value", "must be text, not %q: the model reads nothing else", kind)
		}
		if part.decode("text", part.require("text"), &texts[i], "a string"); part.finish(nil) != nil {
			break
		}
	}
	return strings.Join(texts, "\n")
}

func chatChoice(p piece, stream bool) object {
	fields := object{"message": object{"role": "assistant", "content": p.text, "refusal": nil}}
	if stream {
		delta := object{}
		if fields = (object{"delta": delta}); p.text != "" {
			delta["content"] = p.text
		}
	}
	if p.scores != nil {
		content := make([]object, len(p.scores))
		for i, one := range p.scores {
			top := make([]object, len(one.top))
			for j, other := range one.top {
				top[j] = chatLogprob(other)
			}
			content[i] = with(chatLogprob(one.candidate), object{"top_logprobs": top})
		}
		fields["logprobs"] = object{"content": content, "refusal": nil}
	}
	return fields
}

func chatLogprob(c candidate) object {
	bytes := make([]int, len(c.bytes)) // since JSON would have a []byte in base64
	for i, b := range c.bytes {
		bytes[i] = int(b)
	}
	return object{"token": c.spelling(""), "logprob": c.logprob, "bytes": bytes}
}
