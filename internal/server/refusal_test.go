package server

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/model"
)

// refuses checks that each body gets a 400 that names its field.
func (f *fixture) refuses(path string, cases map[string]string) {
	f.t.Helper()
	for body, field := range cases {
		a := f.call(path, body)
		if e := a.Error; a.status != http.StatusBadRequest || e.Param != field || !strings.HasPrefix(e.Message, field) || e.Type != "invalid_request_error" {
			f.t.Errorf("%.200s gave %d and %.300s, want a refusal of %q", body, a.status, a.body, field)
		}
	}
}

func chatWith(fields string) string {
	return `{"messages": [{"role": "user", "content": "a"}], "max_tokens": 1, ` + fields + `}`
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	f, cases := startLlama(t), map[string]string{`{`: "", `[]`: "", `null`: "", `{} {}`: "", "{\"user\": \"\xff\"}": "", `{}`: "messages"}
	for _, field := range []string{
		`"tools": [{"type": "function"}]`, `"tool_choice": "required"`, `"response_format": {"type": "json_object"}`, `"store": true`,
		`"modalities": ["audio"]`, `"reasoning_effort": "low"`, `"temprature": 1`, `"model": 4`, `"user": 4`, `"stream": "yes"`,
		`"temperature": 2.5`, `"temperature": "1"`, `"temperature": 1e999`, `"top_p": -0.1`, `"top_k": -2`, `"min_p": 2`, `"repetition_penalty": 0`,
		`"n": 0`, `"n": 129`, `"n": 1.5`, `"seed": 1e30`, `"presence_penalty": 2.1`, `"frequency_penalty": -3`, `"max_completion_tokens": 0`,
		`"stop": [4]`, `"stop": 4`, `"logprobs": 3`, `"top_logprobs": 2`, `"top_logprobs": 21`, `"stream_options": true`,
		`"logit_bias": {"264": 1}`, `"logit_bias": {"a": 1}`, `"logit_bias": {"1": 101}`, `"logit_bias": [1]`,
	} {
		cases[chatWith(field)] = strings.Split(field, `"`)[1]
	}
	cases[chatWith(`"max_completion_tokens": 2`)], cases[chatWith(`"stream_options": {"other": 1}`)] = "max_tokens", "stream_options.other"
	for messages, field := range map[string]string{
		`[]`: "", `"a"`: "", `[4]`: "[0]", `[null]`: "[0].role", `[{"role": "user"}]`: "[0].content", `[{"role": "user", "content": 4}]`: "[0].content",
		`[{"role": "tool", "content": "a"}]`:                                       "[0].role",
		`[{"role": "user", "content": "a", "name": "Ann"}]`:                        "[0].name",
		`[{"role": "assistant", "content": null, "tool_calls": [{}]}]`:             "[0].tool_calls",
		`[{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]`:  "[0].content[0].type",
		`[{"role": "user", "content": [{"type": "text"}]}]`:                        "[0].content[0].text",
		`[{"role": "user", "content": [{"type": "text", "text": "", "more": 1}]}]`: "[0].content[0].more",
	} {
		cases[`{"messages": `+messages+`}`] = "messages" + field
	}
	f.refuses("/v1/chat/completions", cases)
	f.refuses("/v1/completions", map[string]string{
		`{}`: "prompt", `{"prompt": []}`: "prompt", `{"prompt": 4}`: "prompt", `{"prompt": {}}`: "prompt", `{"prompt": [1, "a"]}`: "prompt",
		`{"prompt": [1, null]}`: "prompt", `{"prompt": [-1]}`: "prompt", `{"prompt": [[1], [264]]}`: "prompt[1]", `{"prompt": ["a", null]}`: "prompt[1]",
		`{"prompt": ["a", "b"], "n": 65}`: "prompt", `{"prompt": "a", "suffix": "b"}`: "suffix", `{"prompt": "a", "best_of": 2}`: "best_of",
		`{"prompt": "a", "logprobs": true}`: "logprobs", `{"prompt": "a", "max_tokens": -1}`: "max_tokens",
	})
	f.refuses("/v1/embeddings", map[string]string{`{"input": "a"}`: "model"})
}

func TestDefaultsAndNullsAskForNothing(t *testing.T) {
	f := startLlama(t)
	for path, body := range map[string]string{
		"/v1/chat/completions": `{"messages": [{"role": "assistant", "content": "", "refusal": null, "tool_calls": [], "annotations": []}, {"role": "user", "content": []}],
			"max_tokens": 1, "tools": [], "tool_choice": "none", "response_format": { "type": "text" }, "store": false, "stop": null, "seed": null, "n": null,
			"logprobs": false, "top_logprobs": 0, "logit_bias": {}, "audio": null, "newer_than_us": null, "stream_options": null, "metadata": {"a": "b"}, "top_k": -1}`,
		"/v1/completions": "\ufeff" + `{"prompt": "a", "best_of": 1.0, "suffix": null, "echo": false, "logprobs": null, "stop": "", "max_tokens": 2.0, "seed": 1e3}`,
	} {
		if a := f.call(path, body); a.status != http.StatusOK || a.header.Get("Content-Type") != "application/json" {
			t.Errorf("%s gave %d and %s", path, a.status, a.body)
		}
	}
}

func TestTheFormOfAStream(t *testing.T) {
	a := startLlama(t).call("/v1/chat/completions", chatWith(`"stream": true, "n": 2, "logit_bias": {"257": 100}, "stream_options": {"include_usage": true}`))
	events := strings.Split(a.body, "\n\n")
	if same(t, a.header.Get("Content-Type"), "text/event-stream"); len(events) != 7 {
		t.Fatalf("the events are %q", events)
	}
	const opening, end = `"delta":{"content":"","role":"assistant"},"finish_reason":null,"index":`, `"delta":{},"finish_reason":"stop"`
	for i, part := range []string{opening + "0", opening + "1", end, end, `data: {"choices":[],`, "data: [DONE]"} {
		if !strings.Contains(events[i], part) || strings.Contains(events[i], `"usage":null`) != (i < 4) {
			t.Errorf("event %d is %s, want %s in it", i, events[i], part)
		}
	}
}

func TestLimitsOfBodyAndContext(t *testing.T) {
	f := start(t, loadModel(t, llama, model.Options{Context: 32}), Config{})
	long := strings.Repeat("a", 31)
	for _, c := range []struct {
		path, body, code string
		status           int
	}{
		{"/v1/completions", fmt.Sprintf(`{"prompt": %q}`, long[1:]), "", 200},
		{"/v1/completions", fmt.Sprintf(`{"prompt": ["a", %q], "stream": true}`, long), "context_length_exceeded", 400},
		{"/v1/chat/completions", fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "stream": true, "n": 2}`, long), "context_length_exceeded", 400},
		{"/v1/completions", `{"prompt": "a"}` + strings.Repeat(" ", maxBody-15), "", 200},
		{"/v1/completions", `{"prompt": "a"}` + strings.Repeat(" ", maxBody-14), "request_too_large", 413},
		{"/v1/completions", "", "", 405},
		{"/chat/completions", "{}", "", 404},
	} {
		if a := f.call(c.path, c.body); a.status != c.status || a.Error.Code != c.code {
			t.Errorf("%.80s to %s gave %d and %.200s, want %d", c.body, c.path, a.status, a.body, c.status)
		}
	}
}

func TestAHugeTextIsRefusedByItsBytes(t *testing.T) {
	f, huge := start(t, loadModel(t, llama, model.Options{Context: 32}), Config{}), strings.Repeat("a", 2049)
	for path, body := range map[string]string{"/v1/completions": `{"prompt": %q}`, "/v1/chat/completions": `{"messages": [{"role": "user", "content": %q}]}`} {
		if e := f.call(path, fmt.Sprintf(body, huge)).Error; e.Code != "context_length_exceeded" || !strings.Contains(e.Message, "is 2048") {
			t.Errorf("%s gave %+v", path, e)
		}
	}
}

func TestWebPages(t *testing.T) {
	const friend, stranger = "http://localhost:3000", "https://example.com"
	m := loadModel(t, llama, model.Options{})
	keyless, keyed := start(t, m, Config{Origins: []string{friend}}), start(t, m, Config{Key: "k", Origins: []string{friend}})
	for i, c := range []struct {
		server  *fixture
		path    string
		headers []string
		status  int
		allowed string
	}{
		{keyless, "POST /v1/completions", []string{"Origin", stranger}, 403, ""},
		{keyless, "POST /v1/completions", []string{"Origin", "null"}, 403, ""},
		{keyless, "POST /v1/completions", []string{"Origin", friend}, 200, friend},
		{keyless, "GET /v1/models", []string{"Host", "example.com:8080"}, 403, ""},
		{keyless, "GET /v1/models", []string{"Host", "LocalHost:8080"}, 200, ""},
		{keyless, "GET /v1/models", []string{"Host", "[::1]:8080"}, 200, ""},
		{keyed, "GET /v1/models", []string{"Host", "example.com", "Authorization", "Bearer k"}, 200, ""},
		{keyed, "OPTIONS /v1/completions", []string{"Origin", friend}, 204, friend},
		{keyed, "OPTIONS /v1/completions", []string{"Origin", stranger}, 403, ""},
		{keyed, "POST /v1/completions", []string{"Origin", friend}, 401, friend},
	} {
		if a := c.server.call(c.path, `{"prompt": "a"}`, c.headers...); a.status != c.status || a.header.Get("Access-Control-Allow-Origin") != c.allowed {
			t.Errorf("case %d gave %d with the headers %v", i, a.status, a.header)
		}
	}
}
