package weights

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/internal/testenv"
)

// eachPublished visits the checkpoints of testdata, and the keys of their configs that concern quantization.
func eachPublished(f *testing.F, visit func(dir, config string)) {
	dirs, err := filepath.Glob(filepath.Join(testenv.Data(f, "checkpoints"), "*"))
	must(f, err)
	for _, dir := range dirs {
		var keys struct {
			Method json.RawMessage `json:"quantization_config,omitempty"`
			MLX    json.RawMessage `json:"quantization,omitempty"`
		}
		data, err := os.ReadFile(filepath.Join(dir, "config.json"))
		must(f, err)
		must(f, json.Unmarshal(data, &keys))
		data, err = json.Marshal(keys)
		must(f, err)
		visit(dir, string(data))
	}
}

func FuzzSettings(f *testing.F) {
	eachPublished(f, func(_, config string) { f.Add(config) })
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, config string) {
		if _, err := settingsOf(t, dir, config); err != nil {
			wantError(t, err, "config.json")
		}
	})
}

// FuzzImporters changes the settings, a layer's tensors and the shape that is asked of them.
// Whatever opens must read as a well-formed tensor.
func FuzzImporters(f *testing.F) {
	const module = "model.layers.0.self_attn.k_proj"
	eachPublished(f, func(dir, config string) {
		file, err := safetensors.OpenDir(dir)
		must(f, err)
		defer file.Close()
		var tensors []safetensors.Tensor
		for _, name := range slices.DeleteFunc(file.Names(), func(name string) bool { return moduleOf(name) != module }) {
			entry, _ := file.Tensor(name)
			tensors = append(tensors, entry)
		}
		path := filepath.Join(f.TempDir(), "seed")
		must(f, safetensors.Write(path, tensors, map[string]string{module + ".weight": file.Metadata()[module+".weight"]}))
		data, err := os.ReadFile(path)
		must(f, err)
		f.Add(config, data, int32(16), int32(64), uint8(1))
		f.Add(config, data, int32(16), int32(64), uint8(2))
	})
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, config string, data []byte, rows, cols int32, parts uint8) {
		settings, err := settingsOf(t, dir, config)
		if err != nil || rows < 1 || cols < 1 {
			return
		}
		must(t, os.WriteFile(filepath.Join(dir, safetensors.SingleName), data, 0o600))
		set, err := OpenDir(dir, "", settings)
		if err != nil {
			return
		}
		defer set.Close()
		spec := specOf(int(rows), int(cols))
		spec.Name, spec.Parts, spec.Part = module+".weight", int(parts), max(int(parts)-1, 0)
		_, _ = InputOf(set, spec)
		for _, spec.Sorted = range []bool{false, true} {
			src, err := set.Open(spec)
			if err != nil {
				wantError(t, err, module)
			} else if _, err = slab.All(t.Context(), src); err != nil && !strings.HasPrefix(err.Error(), "rows ") {
				t.Fatal(err)
			}
		}
	})
}
