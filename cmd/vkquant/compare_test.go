package main

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/shaders"
)

type object = map[string]any

func hasFields(t *testing.T, value any, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, ok := value.(object)[name]; !ok {
			t.Errorf("%s is missing from %v", name, value)
		}
	}
}

// onGPU runs a command that can find the Vulkan driver.
func onGPU(t *testing.T, args ...string) result {
	t.Helper()
	testenv.NeedVulkan(gpu.List(gpu.Options{}))(t)
	cmd := command(t, args...)
	cmd.Env = append(os.Environ(), "VKQUANT_TEST_MAIN=1")
	return finish(t, cmd, "")
}

// editedShader returns a folder with a copy of a shader in which each instruction is what edit makes of it.
func editedShader(t *testing.T, name string, edit func(opcode uint32, words []uint32) []uint32) string {
	const header = 5
	code, err := shaders.SPIRV(name)
	must(t, err)
	words, dir := codec.View[uint32](code), t.TempDir()
	edited := slices.Clone(words[:header])
	for rest := words[header:]; len(rest) > 0; rest = rest[rest[0]>>16:] {
		edited = append(edited, edit(rest[0]&0xFFFF, rest[:rest[0]>>16])...)
	}
	code, err = binary.Append(nil, binary.LittleEndian, edited)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, name+".spv"), code, 0o600))
	return dir
}

// wrongShader subtracts wherever it should add floats.
func wrongShader(t *testing.T, name string) string {
	const opFAdd, opFSub = 129, 131
	return editedShader(t, name, func(opcode uint32, words []uint32) []uint32 {
		if opcode == opFAdd {
			words[0] += opFSub - opFAdd
		}
		return words
	})
}

func TestAStoreThatWritesNothingFailsAgainInItsCase(t *testing.T) {
	const opStore = 62
	saved, idle := filepath.Join(t.TempDir(), "case"), editedShader(t, "store", func(opcode uint32, words []uint32) []uint32 {
		if opcode == opStore {
			return nil
		}
		return words
	})
	for _, args := range [][]string{{"llama", "-n", "0", "--save-case", saved}, {saved}} {
		r := onGPU(t, slices.Concat([]string{"compare", "--tier", "portable", "--shader-dir", idle}, args)...)
		if r.status != exitDiffers || !strings.Contains(r.stdout, "in kernel store") {
			t.Fatalf("%q gave %+v", args, r)
		}
	}
	if r := onGPU(t, "compare", saved); r.status != 0 {
		t.Errorf("the right shader gave %+v", r)
	}
}

func TestComparePasses(t *testing.T) {
	page, unused := filepath.Join(t.TempDir(), "a page.html"), filepath.Join(t.TempDir(), "case")
	for _, args := range [][]string{
		{"llama", "-q", "int4", "-p", "Öl für 5 €", "--html", page, "--save-case", unused},
		{"gpt2", "-q", "fp8", "-i", writeInput(t, row("input_ids", 1, 2, 3)), "--against", "CPU", "--no-fuse", "--tier", "go"},
		{"op:matmul,m=3,n=5,k=70"},
	} {
		got := decode[object](t, "", append([]string{"compare", "-d", "cpu"}, args...)...)
		hasFields(t, got, "first_failure")
		hasFields(t, got["nodes"].([]any)[0], "name", "kernel", "own_sqnr_db", "drift_sqnr_db", "quantization_sqnr_db", "max_abs_error", "bit_exact")
		if got["ok"] != true || got["first_failure"] != nil || got["scheme"] == nil {
			t.Errorf("%q gave %v", args, got)
		}
	}
	html, err := os.ReadFile(page)
	must(t, err)
	if _, err := os.Stat(unused); err == nil || !strings.Contains(string(html), "layers.1.mlp.down") {
		t.Errorf("a case was saved, or the page lacks its nodes")
	}
}

func TestCompareNamesAWrongShaderAndReplaysIt(t *testing.T) {
	saved, wrong := filepath.Join(t.TempDir(), "case"), []string{"--tier", "portable", "--shader-dir", wrongShader(t, "rope")}
	for _, args := range [][]string{{"llama", "-q", "int4", "--save-case", saved}, {saved}} {
		r := onGPU(t, slices.Concat([]string{"compare"}, args, wrong)...)
		lines := strings.Split(r.stdout, "\n")
		if r.status != exitDiffers || !strings.HasPrefix(lines[0], "FAIL") || lines[1] != "first failure: layers.0.attn.q_rope, in kernel rope" {
			t.Fatalf("%q gave %+v", args, r)
		}
	}
	if r := onGPU(t, "compare", saved); r.status != 0 || !strings.HasPrefix(r.stdout, "PASS") {
		t.Errorf("the right shader gave %+v", r)
	}
	r := onGPU(t, "bench", "op:linear,m=1,n=64,k=256", "-d", "gpu", "--tier", "portable", "--shader-dir", wrongShader(t, "matvec"))
	if r.status != exitDiffers || !strings.Contains(r.stdout, "WRONG") {
		t.Errorf("timing a wrong shader gave %+v", r)
	}
}

func TestProfileWritesItsFiles(t *testing.T) {
	dir := t.TempDir()
	trace, pprof, page := filepath.Join(dir, "trace.json"), filepath.Join(dir, "pprof"), filepath.Join(dir, "page.html")
	got := decode[object](t, "", "profile", "llama", "-q", "int4", "-p", "20", "-n", "2", "--trace", trace, "--pprof", pprof, "--html", page)
	hasFields(t, got, "dispatches_per_token", "ceilings", "phases", "layers")
	hasFields(t, got["kernels"].([]any)[0], "name", "calls", "seconds", "bytes", "flops")

	data, err := os.ReadFile(trace)
	must(t, err)
	top, err := exec.CommandContext(t.Context(), "go", "tool", "pprof", "-top", pprof).CombinedOutput()
	if err != nil || !strings.Contains(string(top), "kernel linear.") || !json.Valid(data) {
		t.Errorf("the trace is not JSON, or pprof gave %v: %s", err, top)
	}
	if html, err := os.ReadFile(page); err != nil || !strings.Contains(string(html), "layers.1.attn.q") {
		t.Errorf("the page lacks its layers (%v)", err)
	}
	if text := succeed(t, "", "profile", "op:embedding,m=4,n=9,k=8", "-d", "reference").stdout; !strings.Contains(text, "embedding") {
		t.Errorf("got %s", text)
	}
}

func TestAnOutputThatIsALinkStaysOne(t *testing.T) {
	dir := t.TempDir()
	page, link, folder := filepath.Join(dir, "page"), filepath.Join(dir, "link"), filepath.Join(dir, "folder")
	if err := errors.Join(os.Symlink("page", link), os.Symlink(".", folder)); err != nil {
		t.Skip(err)
	}
	args := []string{"compare", "op:linear,n=2,k=2", "-d", "cpu", "--html", link}
	for range 2 { // the first time, it dangles
		succeed(t, "", args...)
		html, _ := os.ReadFile(page)
		if target, _ := os.Readlink(link); target != "page" || !strings.Contains(string(html), "PASS") {
			t.Fatalf("the link leads to %q, and the page has %d bytes", target, len(html))
		}
	}
	checkFailure(t, finish(t, command(t, append(args, "--save-case", filepath.Join(folder, "page"))...), ""), "named twice")
	checkFailure(t, finish(t, command(t, "compare", link, "--html", page), ""), "named twice")
}

func TestBenchAnOp(t *testing.T) {
	got := decode[object](t, "", "bench", "op:linear,m=2,n=64,k=128", "-q", "int8", "-r", "1")
	hasFields(t, got, "prefill_tokens_per_s", "decode_tokens_per_s", "ceiling_share", "seconds")
	if got["ok"] != true || got["device"] != "cpu" || got["weight_bytes"] != 64*(128+2.0) || got["flops"] != 2*2*64*128.0 {
		t.Errorf("got %v", got)
	}
}

func TestDiagnosticsFailInOneLine(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	for name, c := range map[string]struct{ args, want []string }{
		"compare wants a GPU": {[]string{"compare", "llama"}, []string{"Vulkan"}},
		"against a GPU":       {[]string{"compare", "llama", "--against", "gpu"}, []string{"--against", `"gpu"`}},
		"two prompts":         {[]string{"compare", "llama", "-p", "a", "-i", "b"}, []string{"--prompt", "--input"}},
		"empty prompt":        {[]string{"compare", "llama", "-p", ""}, []string{"empty"}},
		"a prompt for an op":  {[]string{"compare", "op:linear", "-p", "a"}, []string{"-p"}},
		"two schemes":         {[]string{"compare", "llama", "-q", "int4", "-q", "int8"}, []string{"one scheme"}},
		"weights, not a case": {[]string{"compare", "llama/model.safetensors"}, []string{"not a saved case", "folder"}},
		"no folder":           {[]string{"compare", "llama", "--html", "none/page"}, []string{"cannot write none/page"}},
		"over the input":      {[]string{"compare", "llama", "-i", out, "--html", out}, []string{"named twice"}},
		"one file twice":      {[]string{"profile", "llama", "--trace", out, "--pprof", out}, []string{"named twice"}},
		"nothing to profile":  {[]string{"profile", "llama", "-p", "0", "-n", "0"}, []string{"-p 0 -n 0"}},
		"a method for an op":  {[]string{"bench", "op:linear", "--method", "minmax"}, []string{"--method"}},
		"a table for an op":   {[]string{"bench", "op:linear", "-q", "int4,embed=int8"}, []string{"embed="}},
		"unknown op":          {[]string{"profile", "op:conv"}, []string{`"conv"`, "op:linear"}},
		"a vast op":           {[]string{"bench", "op:linear,n=9999999,k=9999999"}, []string{"needs about", "free"}},
		"misspelt scheme":     {[]string{"bench-kernels", "-q", "in4"}, []string{"in4"}},
	} {
		t.Run(name, func(t *testing.T) { checkFailure(t, finish(t, command(t, c.args...), ""), c.want...) })
	}
}

func TestANameCannotDriveTheTerminal(t *testing.T) {
	if got := printable("é\x1b[2J\u202e\u2028\n"); got != "é\ufffd[2J\ufffd\ufffd\ufffd" {
		t.Errorf("got %q", got)
	}
}
