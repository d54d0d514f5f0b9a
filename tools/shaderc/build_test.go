package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// bench is a folder of sources, and a compiler whose output is its inputs and which notes what it was asked for.
type bench struct {
	*testing.T
	dir      string
	mu       sync.Mutex
	compiled []string
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, dir: t.TempDir()}
	b.write("a.comp", "// variant base:\r\n// variant wide: -DWIDE=1 --target-env=vulkan1.3\r\n#include \"outer.glsl\"\r\n")
	b.write("b.comp", "plain")
	b.write("outer.glsl", "#include \"inner.glsl\"")
	b.write("inner.glsl", "one")
	b.update("spv/a.spv", "spv/a_wide.spv", "spv/b.spv")
	return b
}

func (b *bench) write(name, text string) {
	if err := os.WriteFile(filepath.Join(b.dir, name), []byte(text), 0o600); err != nil {
		b.Fatal(err)
	}
}

func (b *bench) run(action func(*folder, compiler) error) error {
	b.compiled = nil
	f, err := readFolder(b.dir)
	if err != nil {
		return err
	}
	return action(f, func(_ string, v variant) ([]byte, error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.compiled = append(b.compiled, v.output)
		code := fmt.Append(nil, v.target, v.flags)
		for _, name := range v.inputs {
			code = append(code, f.sources[name]...)
		}
		if strings.Contains(string(code), "broken") {
			return nil, errors.New("syntax error")
		}
		return code, nil
	})
}

// update also checks which outputs it compiled, and that the folder is then fresh.
func (b *bench) update(want ...string) {
	b.Helper()
	err := b.run((*folder).update)
	if slices.Sort(b.compiled); err != nil || !slices.Equal(b.compiled, want) {
		b.Fatalf("compiled %v with error %v, want %v", b.compiled, err, want)
	}
	if err := b.run((*folder).check); err != nil {
		b.Fatal(err)
	}
}

func (b *bench) fails(action func(*folder, compiler) error, want string) {
	b.Helper()
	if err := b.run(action); err == nil || !strings.Contains(err.Error(), want) {
		b.Errorf("got error %v, want one with %q", err, want)
	}
}

func TestVariantFlags(t *testing.T) {
	b := newBench(t)
	for name, want := range map[string]string{"a.spv": "vulkan1.1[]", "a_wide.spv": "vulkan1.3[-DWIDE=1]"} {
		if got, _ := os.ReadFile(filepath.Join(b.dir, "spv", name)); !strings.HasPrefix(string(got), want) {
			t.Errorf("%s was built as %q, want %q", name, got, want)
		}
	}
}

func TestOnlyChangesAreCompiled(t *testing.T) {
	b := newBench(t)
	b.update()
	b.write("inner.glsl", "two")
	b.fails((*folder).check, "spv/a_wide.spv")
	b.update("spv/a.spv", "spv/a_wide.spv")
	b.write("spv/b.spv", "damaged")
	b.fails((*folder).check, "spv/b.spv")
	b.update("spv/b.spv")
}

func TestStaleOutputsAreRemoved(t *testing.T) {
	b := newBench(t)
	b.write("a.comp", "no variants")
	b.fails((*folder).check, "spv/a_wide.spv")
	b.update("spv/a.spv")
	if _, err := os.Stat(filepath.Join(b.dir, "spv/a_wide.spv")); err == nil {
		t.Error("a_wide.spv is still there")
	}
}

func TestSubgroupVariantsAreAlsoEmulated(t *testing.T) {
	b := newBench(t)
	b.write("emulation.glsl", "")
	b.write("c.comp", "// variant base: -DMATRIXLESS\n// variant fast: -DSUBGROUP\n#include \"emulation.glsl\"")
	b.write("d.comp", "// variant base: -DMATRIX")
	b.update("spv/c.spv", "spv/c_fast.spv", "spv/d.spv", "spv/emulated/c_fast.spv")
	if got, _ := os.ReadFile(filepath.Join(b.dir, "spv/emulated/c_fast.spv")); !strings.Contains(string(got), "[-DSUBGROUP -DEMULATE]") {
		t.Errorf("it was built as %q", got)
	}
	b.write("c.comp", "no variants")
	b.fails((*folder).check, "spv/emulated/c_fast.spv")
	b.update("spv/c.spv")
}

func TestAFailureChangesNothing(t *testing.T) {
	b := newBench(t)
	b.write("inner.glsl", "two")
	b.write("b.comp", "broken")
	b.fails((*folder).update, "syntax error")
	b.write("inner.glsl", "one")
	b.write("b.comp", "plain")
	b.update()
}

func TestBadSources(t *testing.T) {
	b := newBench(t)
	b.write("a_wide.comp", "")
	b.fails((*folder).update, "a.comp already gives")
	b.write("a_wide.comp", "// variant ../x:")
	b.fails((*folder).update, `variant "../x"`)
	b.write("a_wide.comp", `#include "../elsewhere.glsl"`)
	b.fails((*folder).update, "elsewhere.glsl")
}
