package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
)

func said(r result, text string) bool {
	return slices.ContainsFunc(r.stderr, func(line string) bool { return strings.Contains(line, text) })
}

func tuneOnGPU(t *testing.T, status int, args ...string) (r result, got runtime.Tuning) {
	t.Helper()
	r = onGPU(t, append([]string{"tune", "-d", "gpu", "--tier", "portable", "--json"}, args...)...)
	if r.status != status {
		t.Fatalf("got %+v", r)
	}
	must(t, json.Unmarshal([]byte(r.stdout), &got))
	return r, got
}

func TestTuneWithoutAGPU(t *testing.T) {
	if r := succeed(t, "", "tune"); r.stdout != "" || !said(r, "nothing to tune") {
		t.Errorf("got %+v", r)
	}
	if got := decode[runtime.Tuning](t, "", "tune", "llama", "--reset"); got.Device != "cpu" || !got.OK || got.Shapes == nil {
		t.Errorf("got %+v", got)
	}
	for _, args := range [][]string{
		{"--budget", "0"}, {"--budget", "-1s"}, {"--budget", "soon"}, {"-d", "gpu"},
		{"nosuch/x.gguf"}, {"llama", "-q", "bogus"}, {"-q", "bogus"}, {"op:conv"}, {"op:matmul", "-q", "int4"},
	} {
		if r := finish(t, command(t, append([]string{"tune"}, args...)...), ""); r.status != exitFailure || len(r.stderr) != 1 {
			t.Errorf("%q gave %+v", args, r)
		}
	}
}

func TestTuneKeepsToItsBudgetAndResets(t *testing.T) {
	testenv.OwnCache(t)
	if r, got := tuneOnGPU(t, 0, "random:tiny", "--budget", "1ns"); got.Complete || !got.OK || !said(r, "--budget") ||
		said(r, "mean nothing") != (got.DeviceKind == "software") {
		t.Errorf("got %+v", r)
	}
	if r, _ := tuneOnGPU(t, 0, "--reset"); !said(r, "forgot") || said(r, "loading") {
		t.Errorf("got %+v", r)
	}
}

func TestTuneChecksBeforeItResets(t *testing.T) {
	testenv.OwnCache(t)
	const op = "op:linear,m=1,n=64,k=256"
	t.Setenv("HF_HUB_OFFLINE", "1")
	kept := func() bool {
		cache, err := os.UserCacheDir()
		must(t, err)
		files, _ := os.ReadDir(filepath.Join(cache, "vkquant", "tuning"))
		return len(files) > 0
	}
	budget := "1ns"
	if testenv.Full() {
		budget = "5m" // it compiles every variant
	}
	r, got := tuneOnGPU(t, 0, op, "-q", "f32", "--budget", budget)
	if whole := got.Complete && len(got.Shapes) == 1; !got.OK || whole != testenv.Full() || !kept() || !strings.Contains(r.stdout, op) {
		t.Fatalf("got %+v", r)
	}
	for _, args := range [][]string{{"nosuch/x.gguf"}, {"random:tiny", "-q", "bogus"}, {"-q", "bogus"}, {op, "-q", "bogus"}} {
		if r := onGPU(t, append([]string{"tune", "--reset", "-d", "gpu", "--tier", "portable"}, args...)...); r.status != exitFailure || !kept() {
			t.Errorf("%q gave %+v, or lost the tuning", args, r)
		}
	}
	// Auto passes over a software driver.
	r = onGPU(t, "tune", "--reset")
	if r.status != 0 || said(r, "-d gpu") != kept() {
		t.Errorf("got %+v", r)
	}
}

func TestTuneAModel(t *testing.T) {
	if !testenv.Full() {
		return // it compiles every variant
	}
	testenv.OwnCache(t)
	args := []string{"random:tiny", "-q", "int4", "--context", "2"}
	if _, got := tuneOnGPU(t, 0, args...); !got.OK || !got.Complete || len(got.Shapes) == 0 {
		t.Errorf("got %+v", got)
	}
	const opFAdd, opFSub = 129, 131
	dir := editedShader(t, "attention", func(opcode uint32, words []uint32) []uint32 {
		if opcode == opFAdd {
			words[0] += opFSub - opFAdd
		}
		return words
	})
	if r, got := tuneOnGPU(t, exitDiffers, append(args, "--shader-dir", dir)...); got.OK || !strings.Contains(r.stdout, `"wrong":"node layers.0.attn`) {
		t.Errorf("got %+v", r)
	}
}

func TestTuneTables(t *testing.T) {
	got := fmt.Sprint(new(tuneCommand).tables(&runtime.Tuning{Shapes: []runtime.TunedShape{
		{Name: "up", Winner: "b", Variants: []runtime.TunedVariant{{Name: "a", Seconds: 4}, {Name: "b", Seconds: 3}, {Name: "c", Skipped: "too large"}}},
		{Name: "down", Winner: "b", Variants: []runtime.TunedVariant{{Name: "a", Wrong: "element 3"}, {Name: "b"}}},
		{Name: "head", Winner: "a", Variants: []runtime.TunedVariant{{Name: "a", Seconds: 1}, {Name: "b", Seconds: 2}}},
	}}))
	for _, want := range []string{
		"25.0%", "[a WRONG b untimed  down]", "the default", "skipped: c for up: too large", "WRONG: a for down: element 3", "3 shapes", "2 of them", "report",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
