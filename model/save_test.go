package model

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

func save(t *testing.T, name string, opts Options) Saved {
	t.Helper()
	saved, err := Quantize(t.Context(), name, filepath.Join(t.TempDir(), "out"), opts)
	must(t, err)
	return saved
}

// numerics returns what decides a model's results: the bits of each weight, and each node's op and format.
func numerics(t *testing.T, name string, opts Options) map[string]string {
	t.Helper()
	l := openLoader(t, name, opts)
	l.recipe.integerGroup = 32 // as on a device where act=auto is int8
	n, err := l.finalNet(t.Context(), l.recipe)
	must(t, err)
	all := map[string]string{}
	for _, node := range n.graph.Nodes {
		p, ok := node.Op.(ir.Param)
		if !ok {
			all[node.Name] = fmt.Sprint(reflect.TypeOf(node.Op), node.Type.Format)
			continue
		}
		weights, err := slab.All(t.Context(), p.Source)
		must(t, err)
		exact, err := slab.Exact(nil, weights)
		must(t, err)
		bits := make([]int64, len(exact))
		for i, v := range exact {
			bits[i] = int64(math.Float64bits(v))
		}
		// A fused tensor may repeat its scales, so the block is left out.
		f := weights.Format
		all[node.Name] = fmt.Sprintf("%v %v %v %v %x %x", f.Code, f.Scale, f.Shift, f.Model, sha256.Sum256(weights.Data), sha256.Sum256(codec.Bytes(bits)))
	}
	return all
}

// results returns the bits of a model's logits.
func results(t *testing.T, m *Model) []uint32 {
	t.Helper()
	return codec.View[uint32](codec.Bytes(allLogits(t, m, []int{5, 1, m.Info().Vocabulary - 2, 23, 8, 8, 30})))
}

// sameAsAtLoad checks a saved model against its source, loaded with the printed scheme and the same other options.
func sameAsAtLoad(t *testing.T, saved Saved, opts Options, device string) {
	t.Helper()
	opts.Scheme, opts.Device, opts.Logger = saved.Scheme, device, nil
	got, want := numerics(t, saved.Dir, Options{}), numerics(t, saved.Name, opts)
	for name := range want {
		if got[name] != want[name] {
			t.Fatalf("%s of %s is %s, want %s", name, saved.Scheme, got[name], want[name])
		}
	}
	loaded, source := load(t, saved.Dir, Options{Device: device}), load(t, saved.Name, opts)
	if len(got) != len(want) || !slices.Equal(results(t, loaded), results(t, source)) {
		t.Errorf("%s gives other results from %d nodes than from %d", saved.Scheme, len(got), len(want))
	}
	scheme := loaded.Info().Scheme
	if scheme != source.Info().Scheme && opts.Bits == 0 && opts.Skip == nil {
		t.Errorf("the scheme is %s, and was saved as %s", scheme, saved.Scheme)
	}
	if !maps.Equal(numerics(t, saved.Dir, Options{Scheme: scheme}), got) && (opts.Bits > 0 || opts.Skip != nil) && saved.QuantMethod != "" {
		t.Errorf("the folder says it is %s, which gives other weights", scheme)
	}
}

func smallCheckpoints(t *testing.T) (dirs []string) {
	for _, pattern := range []string{"models/*/config.json", "families/*/config.json"} {
		configs, _ := filepath.Glob(filepath.Join(testenv.Data(t, "."), pattern))
		for _, config := range configs {
			dirs = append(dirs, filepath.Dir(config))
		}
	}
	return dirs
}

func TestASavedModelHasTheBitsOfQuantizingAtLoad(t *testing.T) {
	schemes := []string{
		"fp8", "int8", "int4", "f16", "f32", "bf16,kv=e4m3", "e5m2,act=e5m2,embed=e5m2", "int4,offset,embed=int4",
		"fp8,tensor,act=e4m3,kv=e4m3", "e4m3,block=24,scale=bf16,embed=e4m3", "int8,act=int8,embed=int8,kv=f32", "int8,asym,tensor,act=int8",
		"int4,group=32,act=e4m3,embed=int8", "int4,act=int8,act-group=32", "int3,group=24,sym,scale=f16,embed=int3", "int5,block=16,embed=int5",
		"int6,row,embed=e5m2", "int7,tensor,embed=int7,act=e5m2", "int2,group=128,embed=int6", "int1", "bf16,embed=int4", "int8,block=16,offset",
	}
	for i, dir := range smallCheckpoints(t) {
		for j, scheme := range schemes {
			// Each family meets the three bare schemes and a third of the others.
			if j > 2 && (i+j)%3 != 0 && !testenv.Full() {
				continue
			}
			t.Run(filepath.Base(dir)+"/"+scheme, func(t *testing.T) {
				opts := Options{Scheme: scheme}
				if (i+j)%4 == 0 {
					opts.Skip = []string{"layers.0"}
				}
				sameAsAtLoad(t, save(t, dir, opts), opts, "cpu")
			})
		}
	}
}

func TestAFolderOfMixedFormatsSaysSo(t *testing.T) {
	saved := save(t, folder(t, "llama", nil), Options{Scheme: "int8", Skip: []string{"layers.0"}})
	if got, want := load(t, saved.Dir, Options{}).Info().Scheme, "stored(bf16 + int8,row,sym,scale=bf16),act=int8,act-group=32,kv=f16"; got != want {
		t.Errorf("the scheme is %s, want %s", got, want)
	}
}

func TestAWeightOnlyFolderLeavesItsInputsToTheDevice(t *testing.T) {
	source := folder(t, "llama", nil)
	for want, dirs := range map[string][]string{
		"act=int8,act-group=32": {
			save(t, source, Options{Scheme: "int4"}).Dir, save(t, source, Options{Scheme: "int8,offset"}).Dir,
			testenv.Data(t, "checkpoints/awq"), testenv.Data(t, "checkpoints/gptq-v1-widths"),
		},
		"act=none": {save(t, source, Options{Scheme: "int4,act=none"}).Dir},
	} {
		for _, dir := range dirs {
			fast, exact := load(t, dir, Options{Device: "cpu"}).Info().Scheme, load(t, dir, Options{FloatActivations: true}).Info().Scheme
			if !strings.Contains(fast, want) || !strings.Contains(exact, "act=none") {
				t.Errorf("%s loads as %s, want %s; and with float activations as %s", dir, fast, want, exact)
			}
		}
	}
}

func TestEachPartOfAFusedTensorMayHaveItsOwnBlock(t *testing.T) {
	source := testenv.Data(t, "checkpoints/ct-fp8-block-phi3")
	saved := save(t, source, Options{Scheme: "fp8"})
	equal(t, results(t, load(t, saved.Dir, Options{})), results(t, load(t, source, Options{Scheme: saved.Scheme})))
}

func TestRepeatedScalesGiveTheSameBitsOnEachDevice(t *testing.T) {
	onEachDeviceIfLong(t, func(t *testing.T, device string) {
		for _, scheme := range []string{"fp8,tensor,act=e4m3", "int4,block=64"} {
			sameAsAtLoad(t, save(t, testenv.Data(t, "families/phi3"), Options{Scheme: scheme}), Options{}, device)
		}
	})
}

// A table of several pieces shows whether scales are cut and joined at the right rows.
func TestLargeTensorsAreSavedInPieces(t *testing.T) {
	const rows = 17000
	dir := folder(t, "llama", keys{"vocab_size": rows})
	editTensors(t, dir, func(all tensors) {
		table := all["model.embed_tokens.weight"]
		table.Shape, table.Data = []int{rows, 64}, slices.Repeat(table.Data, rows/264+1)[:rows*64*2]
		all[table.Name] = table
	})
	for _, scheme := range []string{"int3,tensor,embed=int3", "int3,block=48,embed=int3,act=e5m2", "int3,embed=int3,act=e5m2"} {
		opts := Options{Scheme: scheme, Method: "minmax"}
		sameAsAtLoad(t, save(t, dir, opts), opts, "cpu")
	}
}

// See tools/oracles/saved_cases.py.
func TestTransformersLoadsWhatIsSaved(t *testing.T) {
	var e struct {
		IDs    []int
		Stride int
		Cases  []struct {
			Name, Source, Scheme, SHA256 string
			Skip                         []string
		}
	}
	must(t, textfile.ReadJSON(testenv.Data(t, "saved/transformers.json"), &e))
	logits, err := safetensors.Open(testenv.Data(t, "saved/transformers.safetensors"))
	must(t, err)
	defer logits.Close()
	dirs := map[string]string{}
	for _, c := range e.Cases {
		if dirs[c.Source] == "" {
			dirs[c.Source] = testenv.Data(t, c.Source)
		}
		dir := save(t, dirs[c.Source], Options{Scheme: c.Scheme, Method: "minmax", Skip: c.Skip}).Dir
		dirs[c.Name] = dir
		t.Run(c.Name, func(t *testing.T) {
			files := readFiles(t, dir)
			if got := fmt.Sprintf("%x", sha256.Sum256([]byte(files["config.json"]+files["model.safetensors"]))); got != c.SHA256 {
				t.Error("the folder is not the one that transformers loaded: if that is meant, run tools/oracles/saved_cases.py")
			}
			var got []float32
			for run := range slices.Chunk(allLogits(t, load(t, dir, Options{Device: "reference"}), e.IDs), e.Stride) {
				got = append(got, run[0])
			}
			want, _ := logits.Tensor(c.Name)
			atLeast(t, sqnr(t, got, codec.View[float32](want.Data)), 100)
		})
	}
}

func TestOpenOptionsResolveToWhatTransformersLoads(t *testing.T) {
	for _, c := range []struct{ base, scheme, want, method, notice string }{
		{"llama", "fp8", "e4m3,row,scale=f32,act=auto,embed=bf16,kv=f16", "compressed-tensors", ""},
		{"llama", "int4,act=auto", "int4,group=8,asym,scale=bf16,act=auto,embed=bf16,kv=f16", "compressed-tensors", ""},
		{"llama-sharded", "int4", "int4,row,asym,scale=f16,act=auto,embed=f16,kv=f16", "compressed-tensors", ""},
		{"llama", "int4,group=32,embed=int4", "int4,group=32,asym,scale=bf16,act=auto,embed=int4,kv=f16", "compressed-tensors", ""},
		{"llama", "f16", "f16,act=none,embed=f16,kv=f16", "", ""},
		{"llama", "e5m2", "e5m2,row,scale=f32,act=auto,embed=bf16,kv=f16", "vkquant", "no e5m2"},
		{"llama", "int8,offset", "int8,row,offset,scale=f16,act=auto,embed=bf16,kv=f16", "vkquant", "no float offsets"},
		{"llama", "int8,act=int8,act-group=32", "int8,row,sym,scale=bf16,act=int8,act-group=32,embed=bf16,kv=f16", "vkquant", "the 40 inputs of model.layers.0.mlp.down_proj"},
		{"gpt2", "fp8", "e4m3,row,scale=f32,act=auto,embed=f32,kv=f16", "vkquant", "Conv1D"},
	} {
		log := &logbook{}
		saved := save(t, folder(t, c.base, nil), Options{Scheme: c.scheme, Logger: slog.New(log)})
		var config struct {
			Quantization struct {
				Method string `json:"quant_method"`
			} `json:"quantization_config"`
		}
		must(t, textfile.ReadJSON(filepath.Join(saved.Dir, "config.json"), &config))
		equal(t, []string{saved.Scheme, saved.QuantMethod, config.Quantization.Method}, []string{c.want, c.method, c.method})
		if said := strings.Join(log.warnings, "\n"); !strings.Contains(said, c.notice) || (said == "") != (c.notice == "") || !strings.Contains(log.lines[0], c.want) {
			t.Errorf("%s logged %q", c.scheme, log.lines)
		}
	}
}

func TestWhatIsNotQuantizedIsCopiedAsItWasStored(t *testing.T) {
	for _, dir := range smallCheckpoints(t) {
		saved := save(t, dir, Options{Scheme: "int8", Skip: []string{"layers.1"}})
		from, err := safetensors.OpenDir(dir)
		must(t, err)
		to, err := safetensors.OpenDir(saved.Dir)
		must(t, err)
		for _, name := range from.Names() {
			want, _ := from.Tensor(name)
			got, _ := to.Tensor(name)
			if _, packed := to.Tensor(name + "_packed"); packed && strings.Contains(name, ".1.") || !packed && !reflect.DeepEqual(got, want) {
				t.Errorf("%s: %s %v became %s %v", dir, name, want.Shape, got.DType, got.Shape)
			}
		}
		must(t, from.Close())
		must(t, to.Close())

		files := readFiles(t, saved.Dir)
		for name, want := range readFiles(t, dir) {
			if name != "config.json" && !strings.HasPrefix(name, "model.") && !strings.HasPrefix(name, "model-") && files[name] != want {
				t.Errorf("%s: %s was not copied", dir, name)
			}
		}
	}
}

func TestALargeModelIsSharded(t *testing.T) {
	var steps []int64
	opts := Options{Scheme: "int4", Progress: func(p Progress) {
		if steps = append(steps, p.Done); p.Task != "quantizing" || p.Total != 14 {
			t.Errorf("progress is %+v", p)
		}
	}}
	source, dir := folder(t, "llama", nil), t.TempDir()
	saved, err := saver{shardBytes: 30000, freeSpace: freeSpace}.save(t.Context(), source, dir, opts)
	must(t, err)
	equal(t, steps, []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14})
	var size int64
	files := readFiles(t, dir)
	for _, name := range saved.Files {
		size += int64(len(files[name]))
	}
	if len(files) != len(saved.Files) || size != saved.FileBytes || files["model-00004-of-00004.safetensors"] == "" {
		t.Errorf("%d files of %d bytes were reported as %q, of %d", len(files), size, saved.Files, saved.FileBytes)
	}
	sameAsAtLoad(t, saved, Options{}, "cpu")

	// No shard outlives its model.
	saved, err = Quantize(t.Context(), source, dir, Options{Scheme: "fp8"})
	must(t, err)
	if files = readFiles(t, dir); len(files) != len(saved.Files) || files["model.safetensors"] == "" {
		t.Errorf("%d files are left, want %q", len(files), saved.Files)
	}
}

// readFiles returns the content of everything under dir, which is "/" for a folder that is empty.
func readFiles(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	must(t, filepath.WalkDir(dir, func(path string, e os.DirEntry, err error) error {
		name, _ := filepath.Rel(dir, path)
		if data, _ := os.ReadFile(path); err == nil && !e.IsDir() {
			files[filepath.ToSlash(name)] = string(data)
		} else if inside, _ := os.ReadDir(path); len(inside) == 0 && name != "." {
			files[filepath.ToSlash(name)] = "/"
		}
		return err
	}))
	return files
}

func TestAFailureLeavesEverythingAsItWas(t *testing.T) {
	root, source, broken := t.TempDir(), folder(t, "llama", nil), folder(t, "llama", nil)
	editTensors(t, broken, func(all tensors) { copy(all["model.layers.1.mlp.up_proj.weight"].Data, []byte{0xC0, 0x7F}) })
	at := func(name string) string { return filepath.Join(root, name) }
	for _, name := range []string{"earlier", "annotated", "retrained", "edited"} {
		_, err := Quantize(t.Context(), source, at(name), Options{Scheme: "int8"})
		must(t, err)
	}
	must(t, os.WriteFile(at("annotated/README.md"), []byte("mine"), 0o600))
	editTensors(t, at("retrained"), func(tensors) {})
	must(t, os.CopyFS(at("other"), os.DirFS(source)))
	must(t, os.Symlink("earlier", at("link")))
	editJSON(t, at("edited/config.json"), keys{"eos_token_id": 3})
	linked := t.TempDir()
	for _, name := range []string{"config.json", "model.safetensors"} {
		must(t, os.Symlink(at("earlier/"+name), filepath.Join(linked, name)))
	}
	before := readFiles(t, root)
	refused := func(s saver, ctx context.Context, name, dir string, opts Options, parts ...string) {
		t.Helper()
		_, err := s.save(ctx, name, dir, opts)
		if wantError(t, err, parts...); !reflect.DeepEqual(readFiles(t, root), before) {
			t.Fatalf("%q changed the files", err)
		}
	}

	s, fp8 := saver{shardBytes: 30000, freeSpace: freeSpace}, Options{Scheme: "fp8"}
	refused(s, t.Context(), source, at("other"), fp8, "cannot write "+at("other"), `"chat_template.jinja"`, "did not write")
	refused(s, t.Context(), source, at("annotated"), fp8, `"README.md"`)
	refused(s, t.Context(), source, at("retrained"), fp8, "did not write")
	refused(s, t.Context(), source, root, fp8, `"annotated"`)
	refused(s, t.Context(), at("earlier"), at("link")+"/", fp8, "being read")
	refused(s, t.Context(), linked, at("earlier"), fp8, "being read")
	refused(s, t.Context(), source, at("edited"), fp8, "config.json has changed")
	refused(s, t.Context(), source, at("other/config.json"), fp8, "is a file")
	refused(s, t.Context(), source, at("small.GGUF"), fp8, "as a folder")
	for _, dir := range []string{at("earlier"), at("new/model")} {
		refused(s, t.Context(), source, dir, Options{}, "no scheme")
		refused(s, t.Context(), "random:tiny", dir, fp8, "random:tiny has no files")
		refused(s, t.Context(), broken, dir, fp8, "model.layers.1.mlp.up_proj.weight", "NaN")
		refused(s, t.Context(), testenv.Data(t, "families/phi3"), dir, Options{Scheme: "int8", Skip: []string{"attn.q"}}, "qkv_proj is one tensor")
		refused(saver{5e9, func(string) (int64, bool) { return 1000, true }}, t.Context(), source, dir, fp8, "cannot write "+dir, "103 kB", "1 kB free")

		ctx, cancel := context.WithCancel(t.Context())
		refused(s, ctx, source, dir, Options{Scheme: "fp8", Progress: func(p Progress) {
			if p.Done == 9 {
				cancel()
			}
		}}, "canceled")
		cancel()
	}
}

// A sample of each version of our own quant_method stays in testdata/saved, and must keep giving these weights.
func TestVersion1OfOurOwnMethodOpens(t *testing.T) {
	dir := testenv.Data(t, "saved/v1")
	m := load(t, dir, Options{Device: "reference"})
	if want := "int5,group=32,offset,scale=f16,act=e5m2,embed=e5m2,kv=f16"; m.Info().Scheme != want {
		t.Errorf("the scheme is %s, want %s", m.Info().Scheme, want)
	}
	if got := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, weightsOnly(numerics(t, dir, Options{}))))); got != "afdebc037acef88ebeefd8dd15bbf618e74dad3bcfb0201360ec6c54ece08bbf" {
		t.Errorf("the weights' hash is %s", got)
	}

	later := t.TempDir()
	must(t, os.CopyFS(later, os.DirFS(dir)))
	editJSON(t, filepath.Join(later, "config.json"), keys{"quantization_config": keys{"quant_method": "vkquant", "version": 99}})
	_, err := Load(t.Context(), later, Options{Device: "cpu"})
	wantError(t, err, "version", "99", "upgrade")
}

func weightsOnly(all map[string]string) map[string]string {
	maps.DeleteFunc(all, func(name, _ string) bool { return !strings.HasSuffix(name, ".weight") })
	return all
}
