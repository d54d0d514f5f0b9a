package weights

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), "\n") || !strings.Contains(err.Error(), part) {
		t.Errorf("got error %v, want one line with %q", err, part)
	}
}

func equal[T comparable](t testing.TB, got, want []T) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d values, want %d", len(got), len(want))
	}
	for i := range got {
		if got[i] != want[i] {
			t.Fatalf("value %d is %v, want %v", i, got[i], want[i])
		}
	}
}

// settingsOf writes a config.json in dir, and reads its settings.
func settingsOf(t testing.TB, dir, config string) (Settings, error) {
	path := filepath.Join(dir, "config.json")
	must(t, os.WriteFile(path, []byte(config), 0o600))
	return ReadSettings(path, func(name string) (string, error) {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			return "", nil
		}
		return filepath.Join(dir, name), nil
	})
}

// checkpoint opens an f32 model of the quantization_config that has the keys.
func checkpoint(t testing.TB, keys string, tensors ...safetensors.Tensor) Set {
	t.Helper()
	dir := t.TempDir()
	settings, err := settingsOf(t, dir, `{"dtype": "float32", "quantization_config": {`+keys+`}}`)
	must(t, err)
	must(t, safetensors.Write(filepath.Join(dir, safetensors.SingleName), tensors, nil))
	set, err := OpenDir(dir, "", settings)
	must(t, err)
	t.Cleanup(func() { must(t, set.Close()) })
	return set
}

// stored makes a tensor of the module w, repeating values to fill it.
func stored[T codec.Element](suffix, dtype string, shape []int, values ...T) safetensors.Tensor {
	count := 1
	for _, n := range shape {
		count *= n
	}
	return safetensors.Tensor{Name: "w." + suffix, DType: dtype, Shape: shape, Data: codec.Bytes(slices.Repeat(values, count/len(values)))}
}

func specOf(rows, cols int) Spec {
	return Spec{Name: "w.weight", Shape: []Axis{{rows, "rows"}, {cols, "cols"}}}
}

// valuesOf reads a source in pieces that line up with nothing but its blocks.
func valuesOf(t testing.TB, src tensor.Source) (all []float32) {
	t.Helper()
	_, l, err := slab.Layout(src)
	must(t, err)
	for lo, step := 0, slab.Step(l, 75); lo < l.Rows; lo += step {
		part, err := slab.Read(src, lo, min(lo+step, l.Rows))
		must(t, err)
		values, err := part.Float32()
		must(t, err)
		all = append(all, values...)
	}
	return all
}

func read(t testing.TB, set Set, spec Spec) []float32 {
	t.Helper()
	src, err := set.Open(spec)
	must(t, err)
	return valuesOf(t, src)
}
