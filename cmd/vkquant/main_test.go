package main

import (
	"bufio"
	"encoding/json"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

// TestMain lets the test binary stand in for the command.
func TestMain(m *testing.M) {
	if os.Getenv("VKQUANT_TEST_MAIN") == "1" {
		main()
		return
	}
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// command runs in testdata/models, with no Vulkan driver and no Hub.
func command(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	cmd, none := exec.CommandContext(t.Context(), self, args...), filepath.Join(t.TempDir(), "none")
	cmd.Dir = testenv.Data(t, "models")
	cmd.Env = append(os.Environ(), "VKQUANT_TEST_MAIN=1", "HF_HUB_OFFLINE=1", "HF_HUB_CACHE="+none, "VK_DRIVER_FILES="+none, "VK_ICD_FILENAMES="+none)
	return cmd
}

type result struct {
	stdout string
	stderr []string
	status int
}

func finish(t *testing.T, cmd *exec.Cmd, stdin string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), strings.Split(strings.TrimSuffix(stderr.String(), "\n"), "\n"), cmd.ProcessState.ExitCode()}
}

func succeed(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	r := finish(t, command(t, args...), stdin)
	if r.status != 0 {
		t.Fatalf("%q gave status %d: %q", args, r.status, r.stderr)
	}
	return r
}

func decode[T any](t *testing.T, stdin string, args ...string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(succeed(t, stdin, append(args, "--json")...).stdout), &value))
	return value
}

type expected struct {
	Small []struct {
		IDs    []int64
		Stride int
	}
	Chat struct {
		Messages    []struct{ Content string }
		IDs, Greedy []int
	}
}

func oracle(t *testing.T) (e expected) {
	must(t, textfile.ReadJSON(testenv.Data(t, "models/expected.json"), &e))
	return e
}

type reply struct {
	Text, Device, Scheme, Finish string
	PromptTokens                 []int `json:"prompt_tokens"`
	Tokens                       []int
}

func TestRun(t *testing.T) {
	want := oracle(t).Chat
	prompt := want.Messages[1].Content
	args := []string{"run", "llama", "-q", "F32", "-n", "12", "--system", want.Messages[0].Content}
	got := decode[reply](t, "", append(args, "-p", prompt)...)
	if !slices.Equal(got.PromptTokens, want.IDs) || !slices.Equal(got.Tokens, want.Greedy) ||
		got.Device != "cpu" || got.Scheme != "f32,act=none,embed=f32,kv=f32" || got.Finish != "length" {
		t.Errorf("got %+v", got)
	}
	for _, piped := range []string{prompt, prompt + "\n", "\uFEFF" + prompt + "\r\n"} {
		r := succeed(t, piped, args...)
		if r.stdout != got.Text+"\n" || len(r.stderr) != 3 || !strings.Contains(r.stderr[0], "no usable GPU: ") || !strings.Contains(r.stderr[2], "reply: 12 tokens at") {
			t.Errorf("piping %q gave %+v", piped, r)
		}
	}
}

func TestAPipedPromptInAnotherEncodingIsNamed(t *testing.T) {
	if r := finish(t, command(t, "run", "llama"), "H\x00i\x00"); r.status != exitFailure || !strings.Contains(r.stderr[0], "UTF-16") {
		t.Errorf("UTF-16 with no mark gave %+v", r)
	}
	if r := succeed(t, "caf\xe9", "run", "llama", "-n", "1"); !strings.Contains(r.stderr[0], "not UTF-8") {
		t.Errorf("Latin-1 gave %+v", r)
	}
}

func TestRunRawToTheEndOfTheContext(t *testing.T) {
	for _, args := range [][]string{{"run", "gpt2"}, {"run", "llama", "--raw"}} {
		args = append(args, "-p", "-sky", "--context", "8")
		got, r := decode[reply](t, "", args...), succeed(t, "", args...)
		if !slices.Equal(got.PromptTokens[len(got.PromptTokens)-4:], []int{12, 82, 74, 88}) || len(got.PromptTokens)+len(got.Tokens) != 8 ||
			!strings.HasSuffix(r.stderr[len(r.stderr)-1], "end of the context (8 tokens)") {
			t.Errorf("%q gave %+v and %q", args, got, r.stderr)
		}
	}
}

func TestChat(t *testing.T) {
	for _, name := range []string{"llama", "gpt2"} {
		log := strings.Join(succeed(t, "one\r\n\ntwo\nthree\nfour", "run", name, "--chat", "-n", "4", "--context", "80", "--system", "Hi").stderr, "\n")
		if strings.Count(log, "reply: ") != 4 || !strings.Contains(log, "dropped the 2 oldest messages") {
			t.Errorf("%s logged:\n%s", name, log)
		}
	}
	if log := succeed(t, "\uFEFFone\r\n", "run", "gpt2", "--chat", "--raw", "-n", "1").stderr; !strings.HasPrefix(log[len(log)-1], "prompt: 3 tokens") {
		t.Errorf("a line with a byte order mark and CRLF gave %q", log)
	}
}

func TestInterruptEndsTheReply(t *testing.T) {
	if goruntime.GOOS == "windows" {
		testenv.Missing(t, "signals between processes", "run it on Linux or macOS")
	}
	dir := copyModel(t, "config.json", `"max_position_embeddings": 1024`, `"max_position_embeddings": 100000`)
	replace(t, filepath.Join(dir, "config.json"), "257", "-1")
	must(t, os.Remove(filepath.Join(dir, "generation_config.json")))
	must(t, os.Remove(filepath.Join(dir, "tokenizer_config.json")))
	cmd := command(t, "run", dir, "--raw", "-p", "a", "--context", "100000")
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = bufio.NewReader(stdout).ReadByte()
	must(t, err)
	must(t, cmd.Process.Signal(os.Interrupt))
	_, err = io.Copy(io.Discard, stdout)
	must(t, err)
	if err := cmd.Wait(); err != nil || !strings.HasSuffix(stderr.String(), "; interrupted\n") {
		t.Errorf("got %v and %q", err, stderr.String())
	}
}

func writeInput(t *testing.T, tensors ...safetensors.Tensor) string {
	path := filepath.Join(t.TempDir(), "in.safetensors")
	must(t, safetensors.Write(path, tensors, nil))
	return path
}

func row(name string, values ...int64) safetensors.Tensor {
	return safetensors.Tensor{Name: name, DType: "I64", Shape: []int{1, len(values)}, Data: codec.Bytes(values)}
}

func readFloats(t *testing.T, path, name string) ([]float32, []int) {
	f, err := safetensors.Open(path)
	must(t, err)
	defer f.Close()
	entry, _ := f.Tensor(name)
	return codec.View[float32](slices.Clone(entry.Data)), entry.Shape
}

func TestInfer(t *testing.T) {
	c, out := oracle(t).Small[0], filepath.Join(t.TempDir(), "out.safetensors")
	want, _ := readFloats(t, testenv.Data(t, "models/logits.safetensors"), "llama")
	var ids32 []int32
	for _, id := range c.IDs {
		ids32 = append(ids32, int32(id))
	}
	for _, in := range []string{
		writeInput(t, row("input_ids", c.IDs...), row("attention_mask", slices.Repeat([]int64{1}, len(c.IDs))...)),
		writeInput(t, safetensors.Tensor{Name: "input_ids", DType: "I32", Shape: []int{1, len(ids32)}, Data: codec.Bytes(ids32)}),
	} {
		r := succeed(t, "", "infer", "llama", "-q", "f32", "-i", in, "-o", out)
		got, shape := readFloats(t, out, "logits")
		if !slices.Equal(shape, []int{1, len(c.IDs), 264}) || r.stdout != "" {
			t.Fatalf("the logits have shape %v, and stdout %q", shape, r.stdout)
		}
		for i, w := range want {
			if d := got[i*c.Stride] - w; !(d*d < 1e-6) {
				t.Fatalf("logit %d is %v, want %v", i*c.Stride, got[i*c.Stride], w)
			}
		}
	}
	if got := decode[reply](t, "", "infer", "llama", "-q", "int4", "-i", writeInput(t, row("input_ids", 1)), "-o", out); !strings.Contains(got.Scheme, "act=none") {
		t.Errorf("the scheme is %s", got.Scheme)
	}

	failed := finish(t, command(t, "infer", "llama", "-i", writeInput(t, row("input_ids", 1, 999)), "-o", out), "")
	files, err := os.ReadDir(filepath.Dir(out))
	must(t, err)
	if kept, _ := readFloats(t, out, "logits"); failed.status != 2 || len(kept) != 264 || len(files) != 1 {
		t.Errorf("a failure gave status %d, and left %d logits and the files %v", failed.status, len(kept), files)
	}
}

func TestTokenizeNeedsNoWeights(t *testing.T) {
	dir, file := copyModel(t, "config.json", `"llama"`, `"mamba"`), filepath.Join(t.TempDir(), "text.txt")
	must(t, os.Remove(filepath.Join(dir, "model.safetensors")))
	must(t, os.WriteFile(file, []byte("\uFEFF!Ö"), 0o600))
	for _, args := range [][]string{{"-p", "!Ö"}, {"--file", file}, {}} {
		if got := decode[reply](t, "!Ö", append([]string{"tokenize", dir}, args...)...); !slices.Equal(got.Tokens, []int{256, 0, 127, 244}) {
			t.Errorf("%q gave %v", args, got.Tokens)
		}
	}
	if got := succeed(t, "", "tokenize", "llama", "-p", "!").stdout + succeed(t, "", "tokenize", "gpt2", "-p", "", "--json").stdout; got != "256 0\n{\"tokens\":[]}\n" {
		t.Errorf("got %q", got)
	}
}

func TestDevicesWithoutVulkan(t *testing.T) {
	list := decode[[]deviceEntry](t, "", "devices")
	if len(list) != 2 || list[0].ID != "cpu" || !list[0].Auto || list[0].Reason == "" || len(list[0].Tiers) == 0 || list[1].Kind != "reference" {
		t.Errorf("got %+v", list)
	}
	if text := succeed(t, "", "devices").stdout; !strings.Contains(text, "cpu: no usable GPU") {
		t.Errorf("got %s", text)
	}
}

func TestInfo(t *testing.T) {
	// The table, two layers and the last norm, of which the norms become f32.
	const matrices, norms = 264*64 + 2*(2*128*64+2*64*64+3*40*64), 5 * 64
	got := decode[map[string]any](t, "", "info", "llama")
	if got["parameters"] != float64(matrices+norms) || got["weight_bytes"] != float64(2*matrices+4*norms) || got["bits_per_weight"].(float64) < 16 {
		t.Errorf("got %v", got)
	}
	if text := succeed(t, "", "-q", "int4", "info", "llama", "--skip", "lm_head,layers.1.attn.q").stdout; strings.Count(text, " bf16 ") != 2 {
		t.Errorf("got %s", text)
	}
}

func TestBench(t *testing.T) {
	for _, c := range [][2]string{{"20", "4"}, {"0", "4"}, {"20", "0"}} {
		got := decode[map[string]any](t, "", "bench", "random:tiny", "-q", "int8", "-t", "1", "-p", c[0], "-n", c[1], "-r", "2")
		for i, key := range []string{"prefill_tokens_per_s", "decode_tokens_per_s"} {
			if value, present := got[key]; !present || (value == nil) != (c[i] == "0") || got["device"] != "cpu" || got["weight_bytes"] == nil {
				t.Errorf("-p %s -n %s gave %v", c[0], c[1], got)
			}
		}
	}
	if mean, deviation := spread(12, []time.Duration{time.Second, 2 * time.Second, 4 * time.Second}); mean != 7 || deviation != math.Sqrt(21) {
		t.Errorf("rates of 12, 6 and 3 gave %v ± %v", mean, deviation)
	}
}

func TestFlagSpellings(t *testing.T) {
	got := decode[map[string]any](t, "", "bench", "random:tiny", "-q=int4", "-p=2", "-n", "010", "-r1")
	if got["decode_tokens"] != 10.0 || got["prefill_tokens"] != 2.0 || got["decode_stddev"] != nil {
		t.Errorf("got %v", got)
	}
	if got := succeed(t, "", "tokenize", "gpt2", "-p=!").stdout + succeed(t, "", "tokenize", "gpt2", "-p", "=!").stdout; got != "0\n28 0\n" {
		t.Errorf("got %q", got)
	}
}
