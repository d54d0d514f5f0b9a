package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
)

func replace(t *testing.T, path, old, replacement string) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	if !strings.Contains(string(data), old) {
		t.Fatalf("%s lacks %q", path, old)
	}
	must(t, os.WriteFile(path, []byte(strings.Replace(string(data), old, replacement, 1)), 0o600))
}

// copyModel returns a copy of the small Llama with one change to a file.
func copyModel(t *testing.T, file, old, replacement string) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(testenv.Data(t, "models/llama"))))
	replace(t, filepath.Join(dir, file), old, replacement)
	return dir
}

// checkFailure wants status 2 and one line of error, after nothing but the lines that place the model.
func checkFailure(t *testing.T, r result, parts ...string) {
	t.Helper()
	lines := slices.DeleteFunc(slices.Clone(r.stderr), func(line string) bool {
		return strings.HasPrefix(line, "using ") || strings.HasPrefix(line, "loading ")
	})
	if r.status != 2 || r.stdout != "" || len(lines) != 1 || !strings.HasPrefix(lines[0], "vkquant: ") {
		t.Fatalf("got %+v", r)
	}
	t.Log(lines[0])
	for _, part := range parts {
		if !strings.Contains(lines[0], part) {
			t.Errorf("%q lacks %q", lines[0], part)
		}
	}
}

func TestEachFailureIsOneLine(t *testing.T) {
	run := func(args ...string) []string { return append([]string{"run", "-p", "Why is the sky blue?"}, args...) }
	config := func(old, replacement string) string { return copyModel(t, "config.json", old, replacement) }
	out := filepath.Join(t.TempDir(), "out")
	infer := func(inputs ...safetensors.Tensor) []string {
		return []string{"infer", "llama", "-i", writeInput(t, inputs...), "-o", out}
	}
	truncated := config("", "")
	must(t, os.Truncate(filepath.Join(truncated, "model.safetensors"), 100000))
	batch, floats := row("input_ids", 1, 2), row("input_ids", 1)
	batch.Shape, floats.DType = []int{2, 1}, "F64"

	for name, c := range map[string]struct{ args, want []string }{
		"no driver":            {run("llama", "-d", "gpu"), []string{"Vulkan"}},
		"unknown device":       {run("llama", "-d", "cuda"), []string{`"cuda"`, "gpu:N"}},
		"no such folder":       {run("./lama"), []string{"./lama"}},
		"offline":              {run("org/name"), []string{"org/name", "HF_HUB_OFFLINE"}},
		"mixture of experts":   {run(config(`"llama"`, `"mixtral", "num_local_experts": 8`)), []string{"config.json", "mixtral", "num_local_experts"}},
		"too large":            {run(config("1024", "2147483647"), "--context", "2000000000", "-q", "f32"), []string{"needs 2.3 TB", "cpu has", "would fit"}},
		"truncated":            {run(truncated), []string{"model.safetensors", "100000"}},
		"damaged header":       {run(copyModel(t, "model.safetensors", `"shape"`, `"shape `)), []string{"model.safetensors"}},
		"damaged config":       {run(config(`64,`, `64`)), []string{"config.json", "line"}},
		"impossible config":    {run(config(`heads": 4`, `heads": 0`)), []string{"config.json", "num_attention_heads"}},
		"disagreeing config":   {run(config(`size": 64`, `size": 96`)), []string{"embed_tokens", "[264 64]", "[264 96]", "hidden_size"}},
		"misspelt scheme":      {run("llama", "-q", "int4,gruop=32"), []string{"gruop", "group=N"}},
		"prompt too long":      {run("llama", "--context", "16"), []string{"39 tokens", "context of 16"}},
		"context too long":     {run("gpt2", "--context", "4096"), []string{"4096", "n_positions is 128"}},
		"no tokenizer":         {run("random:tiny"), []string{"no tokenizer"}},
		"bad sampling":         {run("llama", "--top-p", "-1"), []string{"top-p", "-1"}},
		"no tokens":            {run("llama", "-n", "0"), []string{"-n"}},
		"raw system":           {run("llama", "--raw", "--system", "a"), []string{"--raw", "--system"}},
		"unknown flag":         {run("llama", "--temprature", "1"), []string{"--temperature"}},
		"no prompt":            {[]string{"run", "llama"}, []string{"no prompt"}},
		"no command":           {nil, []string{"--help"}},
		"no text file":         {[]string{"tokenize", "llama", "--file", "none.txt"}, []string{"none.txt"}},
		"nothing to time":      {[]string{"bench", "llama", "-p", "0", "-n", "0"}, []string{"-p 0 -n 0"}},
		"no value":             {run("llama", "-q"), []string{"--quant", "missing"}},
		"not a number":         {run("llama", "--seed", "-1"), []string{"--seed", `"-1"`}},
		"bench too long":       {[]string{"bench", "llama", "-p", "1", "-n", "9", "--context", "8"}, []string{"-n 9", "--context 8"}},
		"no input_ids":         {infer(row("ids", 1)), []string{"in.safetensors", "input_ids"}},
		"no ids":               {infer(row("input_ids")), []string{"[1 0]"}},
		"a batch":              {infer(batch), []string{"[2 1]"}},
		"float ids":            {infer(floats), []string{"F64"}},
		"padding":              {infer(row("input_ids", 1, 2), row("attention_mask", 0, 1)), []string{"attention_mask"}},
		"another input":        {infer(row("input_ids", 1), row("position_ids", 5)), []string{"position_ids"}},
		"id out of range":      {infer(row("input_ids", 1<<32)), []string{"in.safetensors", "4294967296", "264"}},
		"no folder for output": {append(infer(row("input_ids", 1))[:5], "none/out"), []string{"cannot write none/out"}},
	} {
		t.Run(name, func(t *testing.T) { checkFailure(t, finish(t, command(t, c.args...), ""), c.want...) })
	}
}

func TestUnknownModel(t *testing.T) {
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Error-Code", "RepoNotFound")
		w.WriteHeader(http.StatusNotFound)
	}))
	defer hub.Close()
	cmd := command(t, "run", "org/name", "-p", "a")
	cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=0", "HF_TOKEN=test", "HF_ENDPOINT="+hub.URL)
	checkFailure(t, finish(t, cmd, ""), "org/name")
}

func TestInferDoesNotBlameItsInputForTheModel(t *testing.T) {
	dir := copyModel(t, "config.json", "1000000.0", "1e-44")
	r := finish(t, command(t, "infer", dir, "-i", writeInput(t, row("input_ids", 1, 2)), "-o", filepath.Join(t.TempDir(), "out")), "")
	checkFailure(t, r, "vkquant: the model gave NaN")
}
