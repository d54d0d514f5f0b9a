package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
)

func TestEachCommandTakesGGUF(t *testing.T) {
	const file = "../gguf/models/llama.gguf"
	data, err := os.ReadFile(testenv.Data(t, "gguf/models/llama.gguf"))
	must(t, err)
	dir := t.TempDir()
	text, blob := filepath.Join(dir, "text"), filepath.Join(dir, "sha256-0123")
	must(t, os.WriteFile(text, []byte(strings.Repeat("Why is the sky blue? ", 4)), 0o600))
	must(t, os.WriteFile(blob, data, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "m.gguf"), data, 0o600))

	for _, c := range []struct {
		field string
		args  []string
	}{
		{"tokens", []string{"run", file, "-p", "Hi", "-n", "2", "-q", "int4"}},
		{"tokens", []string{"tokenize", dir, "-p", "Hi"}},
		{"weight_bytes", []string{"info", "../gguf/models/mistral-split-00001-of-00003.gguf"}},
		{"decode_tokens_per_s", []string{"bench", dir, "-p", "4", "-n", "2", "-r", "1"}},
		{"nodes", []string{"compare", "../gguf/models/llama-packed.gguf", "-d", "cpu", "-p", "Hi"}},
		{"kernels", []string{"profile", blob, "-p", "4", "-n", "2"}},
		{"kl", []string{"eval", file, "--base", dir, "-q", "int8", "--text", text, "--context", "32"}},
	} {
		if got := decode[map[string]any](t, "", c.args...); got[c.field] == nil {
			t.Errorf("%q gave %v", c.args, got)
		}
	}

	r := finish(t, command(t, "info", "../gguf/models"), "")
	if r.status != 2 || len(r.stderr) != 1 || !slices.ContainsFunc(r.stderr, func(line string) bool { return strings.Contains(line, `"phi3.gguf"`) }) {
		t.Errorf("a folder of several models gave status %d: %q", r.status, r.stderr)
	}
}
