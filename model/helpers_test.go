package model

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
	"github.com/vkquant/vkquant/runtime"
)

const smolLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

type keys = map[string]any

// oracleCase is a model and what transformers computed for it. See tools/oracles/model_cases.py.
type oracleCase struct {
	Name, Base, Prompt string
	Changes            keys
	IDs, Greedy        []int
	Stride             int
}

type expected struct {
	Small, Real []oracleCase
	Chat        struct {
		Messages               []Message
		IDs, Greedy, Penalized []int
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func oracle(t testing.TB) (e expected) {
	t.Helper()
	must(t, textfile.ReadJSON(testenv.Data(t, "models/expected.json"), &e))
	return e
}

// folder copies a small checkpoint, and changes keys of its config.json.
func folder(t testing.TB, base string, changes keys) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(testenv.Data(t, "models/"+base))))
	editJSON(t, filepath.Join(dir, "config.json"), changes)
	return dir
}

// editJSON sets keys, and removes those whose value is nil.
func editJSON(t testing.TB, path string, changes keys) {
	t.Helper()
	var all keys
	must(t, textfile.ReadJSON(path, &all))
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	data, err := json.Marshal(all)
	must(t, err)
	must(t, os.WriteFile(path, data, 0o600))
}

type tensors = map[string]safetensors.Tensor

// editTensors rewrites a folder's model.safetensors.
func editTensors(t testing.TB, dir string, edit func(tensors)) {
	t.Helper()
	path, all := filepath.Join(dir, "model.safetensors"), tensors{}
	f, err := safetensors.Open(path)
	must(t, err)
	for _, name := range f.Names() {
		entry, _ := f.Tensor(name)
		entry.Data = slices.Clone(entry.Data)
		all[name] = entry
	}
	must(t, f.Close())
	edit(all)
	var list []safetensors.Tensor
	for name, entry := range all {
		entry.Name = name
		list = append(list, entry)
	}
	must(t, safetensors.Write(path, list, nil))
}

func onEachDevice(t *testing.T, test func(t *testing.T, device string)) {
	for _, device := range []string{"reference", "cpu", "gpu"} {
		t.Run(device, func(t *testing.T) { test(t, device) })
	}
}

// onEachDeviceIfLong leaves the GPU to long runs, for a test whose pipelines no other compiles.
func onEachDeviceIfLong(t *testing.T, test func(t *testing.T, device string)) {
	if testenv.Long() {
		onEachDevice(t, test)
		return
	}
	for _, device := range []string{"reference", "cpu"} {
		t.Run(device, func(t *testing.T) { test(t, device) })
	}
}

// logbook is a log handler that keeps the messages.
type logbook struct {
	slog.Handler
	mu              sync.Mutex
	lines, warnings []string
}

func (*logbook) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (l *logbook) Handle(_ context.Context, r slog.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines = append(l.lines, r.Message); r.Level >= slog.LevelWarn {
		l.warnings = append(l.warnings, r.Message)
	}
	return nil
}

// load loads a model for the rest of the test, on the CPU by default. On a GPU any warning fails the test.
func load(t *testing.T, name string, opts Options) *Model {
	t.Helper()
	if opts.Device == "" {
		opts.Device = "cpu"
	}
	if strings.Count(name, "/") == 1 {
		download(t, name)
	}
	if opts.Device == "gpu" {
		devices, err := runtime.Devices(runtime.Options{})
		must(t, err)
		if !strings.HasPrefix(devices[0].ID, "gpu") {
			testenv.Missing(t, "a Vulkan driver", "run it under tools/with-vulkan.sh")
		}
		log := &logbook{}
		// The layer adds half to the time that shaders take to compile, so a quick run keeps it for the random models.
		opts.Validate = testenv.Validate() && (testenv.Full() || strings.HasPrefix(name, randomPrefix))
		opts.Logger = slog.New(log)
		t.Cleanup(func() {
			if len(log.warnings) > 0 {
				t.Errorf("warnings: %q", log.warnings)
			}
		})
	}
	m, err := Load(t.Context(), name, opts)
	must(t, err)
	t.Cleanup(func() {
		if held, _ := m.engine.Pages(); held != 0 {
			t.Errorf("%d pages of the KV cache were never freed", held)
		}
		must(t, m.Close())
	})
	return m
}

// download tells a network that is down, which skips a test, from a model that will not load, which fails it.
func download(t *testing.T, name string) {
	t.Helper()
	repo, err := openRepo(t.Context(), name, Options{})
	if err == nil {
		_, err = repo.Weights(t.Context())
	}
	if err != nil {
		testenv.Missing(t, "the model "+name, "allow its download ("+err.Error()+")")
	}
}

func allLogits(t testing.TB, m *Model, ids []int) (all []float32) {
	t.Helper()
	must(t, m.Logits(t.Context(), ids, func(position int, row []float32) error {
		if len(row) != m.info.Vocabulary || position != len(all)/len(row) {
			t.Fatalf("visited position %d with %d logits after %d", position, len(row), len(all))
		}
		all = append(all, row...)
		return nil
	}))
	return all
}

// againstOracle returns the SQNR, in dB, of the logits of which transformers' were kept.
func againstOracle(t testing.TB, m *Model, c oracleCase) float64 {
	t.Helper()
	f, err := safetensors.Open(testenv.Data(t, "models/logits.safetensors"))
	must(t, err)
	defer f.Close()
	want, _ := f.Tensor(c.Name)
	var got []float32
	for run := range slices.Chunk(allLogits(t, m, c.IDs), c.Stride) {
		got = append(got, run[0])
	}
	return sqnr(t, got, codec.View[float32](want.Data))
}

func sqnr(t testing.TB, got, want []float32) float64 {
	t.Helper()
	if len(got) != len(want) || len(got) == 0 {
		t.Fatalf("got %d values, want %d", len(got), len(want))
	}
	var signal, noise float64
	for i, w := range want {
		signal += float64(w) * float64(w)
		noise += float64(got[i]-w) * float64(got[i]-w)
	}
	return 10 * math.Log10(signal/noise)
}

func atLeast(t testing.TB, dB, floor float64) {
	t.Helper()
	if t.Logf("SQNR %.1f dB", dB); !(dB >= floor) {
		t.Errorf("SQNR is %.1f dB, want at least %.0f", dB, floor)
	}
}

func generate(t testing.TB, m *Model, req Request) Reply {
	t.Helper()
	reply, err := m.Generate(t.Context(), req)
	must(t, err)
	return reply
}

func equal[T comparable](t testing.TB, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// wantError checks for an error of one line that holds each of parts.
func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got error %v, want one line with %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("error %q lacks %q", err, part)
		}
	}
}
