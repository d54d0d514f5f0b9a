package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/shaders"
)

func TestSelftestNeedsAGPUByDefault(t *testing.T) {
	if r := finish(t, command(t, "selftest"), ""); r.status != exitFailure || !strings.Contains(r.stderr[0], "Vulkan") {
		t.Errorf("got %+v", r)
	}
}

// Nothing is remembered of the portable tier, so this leaves the user's cache alone.
func TestSelftestNamesAWrongShader(t *testing.T) {
	if !testenv.Long() {
		t.Skip("it compiles every shader again: make test-long runs it")
	}
	dir := t.TempDir()
	code, err := shaders.SPIRV("rope")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "rope.spv"), code[:24], 0o600))
	r := onGPU(t, "selftest", "--tier", "portable", "--shader-dir", dir, "--json")
	var got struct {
		Passed, Failed int
		Driver         string
		Failures       []struct{ Tier, Kernel string }
	}
	must(t, json.Unmarshal([]byte(r.stdout), &got))
	if r.status != exitDiffers || got.Passed == 0 || got.Failed != 1 || got.Driver == "" || got.Failures[0].Kernel != "rope" {
		t.Errorf("got %+v", r)
	}
}

func TestSelftestText(t *testing.T) {
	report := &runtime.SelfTestReport{
		Device: runtime.Info{ID: "gpu:0", Name: "card", Tiers: []string{"dot", "portable"}}, Driver: "1.2", Passed: 6, BestTier: "portable",
		Failures: []runtime.SelfTestFailure{
			{Tier: "dot", Kernel: "gemm", Case: "a", Err: errors.New("element 3")}, {Tier: "dot", Kernel: "gemm", Case: "b", Err: errors.New("element 4")},
		},
	}
	const want = `FAILED: 6 passed and 2 failed on gpu:0 (card, driver 1.2)
Use --tier portable, the highest that passed. Please report this, with the output of selftest --json.
  dot       2 failed
    gemm: 2 failed, first a
      element 3
  portable  passed
`
	if got := selftestText(report); got != want {
		t.Errorf("got:\n%s", got)
	}
}
