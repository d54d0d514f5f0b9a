package main

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	goruntime "runtime"
	"strings"
	"syscall"
	"testing"
)

func TestServeUntilASignal(t *testing.T) {
	if goruntime.GOOS == "windows" {
		t.Skip("Windows cannot send a process these signals")
	}
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		cmd := command(t, "serve", "llama", "--listen", "127.0.0.1:0", "--name", "tiny", "--json")
		cmd.Env = append(cmd.Env, keyVariable+"=secret")
		stdout, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		var at struct{ URL, Model string }
		must(t, json.NewDecoder(stdout).Decode(&at))

		for _, key := range []string{"wrong", "secret"} {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, at.URL+"/v1/completions",
				strings.NewReader(`{"model": "tiny", "prompt": "a", "max_tokens": 1000, "ignore_eos": true, "stream": true}`))
			must(t, err)
			request.Header.Set("Authorization", "Bearer "+key)
			response, err := http.DefaultClient.Do(request)
			must(t, err)
			want := `"invalid_api_key"}}` + "\n"
			if key == "secret" {
				want = "data: [DONE]\n\n"
				must(t, cmd.Process.Signal(signal))
			}
			body, err := io.ReadAll(response.Body)
			if must(t, response.Body.Close()); err != nil || !strings.HasSuffix(string(body), want) {
				t.Errorf("with the key %s: %v after %s", key, err, body[max(len(body)-200, 0):])
			}
		}
		if err := cmd.Wait(); err != nil || at.Model != "tiny" {
			t.Errorf("serving %q ended with %v after %v", at.Model, err, signal)
		}
	}
}

func TestServeRefusesToStart(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for want, args := range map[string][]string{
		"--listen " + taken.Addr().String(): {"llama", "--listen", taken.Addr().String()},
		"missing port":                      {"llama", "--listen", "8080"},
		"the API key is empty":              {"llama", "--api-key", ""},
		"no spaces":                         {"llama", "--api-key", "a b"},
		"--parallel must":                   {"llama", "--parallel", "0"},
		"--queue must":                      {"llama", "--queue", "-1"},
		"--allow-origin takes":              {"llama", "--allow-origin", "localhost:3000"},
		"has no tokenizer":                  {"random:tiny"},
	} {
		r := finish(t, command(t, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...), "")
		if r.status != exitFailure || !strings.Contains(r.stderr[len(r.stderr)-1], want) {
			t.Errorf("%q gave status %d and %q, want %q", args, r.status, r.stderr, want)
		}
	}
}
