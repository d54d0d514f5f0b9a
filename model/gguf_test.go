package model

import (
	"bytes"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	container "github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func ggufPath(t testing.TB, name string) string {
	if name == "mistral-split" {
		name += "-00002-of-00003"
	}
	return testenv.Data(t, "gguf/models/"+name+".gguf")
}

// ggufResults returns what the scripts tools/oracles/gguf_*.py left in a file.
func ggufResults(t *testing.T, name string) map[string][]byte {
	f, err := safetensors.Open(testenv.Data(t, "gguf/"+name+".safetensors"))
	must(t, err)
	defer f.Close()
	all := map[string][]byte{}
	for _, name := range f.Names() {
		entry, _ := f.Tensor(name)
		all[name] = slices.Clone(entry.Data)
	}
	return all
}

// ggufSQNR compares a model's logits with transformers' for the checkpoint that was converted.
func ggufSQNR(t *testing.T, m *Model, name string) float64 {
	results := ggufResults(t, "models/results")
	var ids []int
	for _, id := range codec.View[int32](results["ids"]) {
		ids = append(ids, int(id))
	}
	var got []float32
	for run := range slices.Chunk(allLogits(t, m, ids), 7) {
		got = append(got, run[0])
	}
	return sqnr(t, got, codec.View[float32](results[name]))
}

func TestGGUFTypesOnEachDevice(t *testing.T) {
	f, err := container.Open(testenv.Data(t, "gguf/types.gguf"))
	must(t, err)
	defer f.Close()
	expected := ggufResults(t, "types")
	onEachDevice(t, func(t *testing.T, device string) {
		load(t, "random:tiny", Options{Device: device}) // which says what is missing if there is no such device
		d, err := runtime.Open(runtime.Options{Device: device})
		must(t, err)
		defer d.Close()
		for name, want := range expected {
			stored, _ := f.Tensor(name)
			table, err := stored.ReadRows(0, 3)
			must(t, err)
			if name == "F8_E4M3" {
				table.Format.Scale, table.Format.Model, table.Scales = tensor.F32, tensor.F32, codec.Bytes([]float32{1})
			}
			var b graph.Builder
			g, err := b.Build(b.Embedding("rows", b.Param("table", table), b.Input("ids", tensor.Int32, graph.Size(3))))
			must(t, err)
			s, err := d.Load(t.Context(), g)
			must(t, err)
			out, err := s.Run(t.Context(), map[string]*tensor.Tensor{"ids": tensor.FromInt32([]int32{0, 1, 2})})
			if must(t, err); !bytes.Equal(out["rows"].Data, want) {
				t.Errorf("%s: the values are not the gguf package's bits", name)
			}
		}
	})
}

// The llama files have 8 heads and 2 KV heads, and biases, all of which the converter permutes.
func TestGGUFModelsAgreeWithTransformers(t *testing.T) {
	names := []string{"llama", "llama-packed", "llama-f8", "llama3-joined", "mistral-split", "qwen2", "qwen3", "gemma3", "phi3", "phi3-long", "gpt2"}
	onEachDevice(t, func(t *testing.T, device string) {
		for _, name := range names {
			if device == "gpu" && name != "llama-packed" && !testenv.Full() {
				continue // the families' own tests cover their kernels
			}
			t.Run(name, func(t *testing.T) {
				m := load(t, ggufPath(t, name), Options{Device: device, Scheme: exact})
				atLeast(t, ggufSQNR(t, m, name), smallFloor)
			})
		}
	})
}

func TestGGUFWeightsStayPacked(t *testing.T) {
	for name, formats := range map[string]map[string]string{
		"llama-f8": {"layers.1.attn.k.weight": "e4m3,tensor,scale=f32"},
		"llama-packed": {
			"embed.weight": "int8,group=32,sym,scale=f16", "layers.1.attn.q.weight": "int4,group=32,offset,scale=f16",
			"layers.1.attn.k.weight": "int5,group=32,sym,scale=f16", "layers.1.mlp.up.weight": "int4,group=32,sym,scale=f16",
		},
	} {
		onEachDeviceIfLong(t, func(t *testing.T, device string) {
			m := load(t, ggufPath(t, name), Options{Device: device, FloatActivations: true})
			got := map[string]string{}
			for _, w := range m.Info().Weights {
				if formats[w.Name] != "" {
					got[w.Name] = w.Format
				}
			}
			if !maps.Equal(got, formats) {
				t.Errorf("%s has %v", name, got)
			}
			atLeast(t, ggufSQNR(t, m, name), 50) // the KV cache is f16
		})
	}
}

func TestGGUFHasItsOwnText(t *testing.T) {
	m, chat := load(t, ggufPath(t, "llama"), Options{}), oracle(t).Chat
	equal(t, generate(t, m, Request{Messages: chat.Messages, MaxTokens: 1}).PromptTokens, chat.IDs)
	equal(t, m.text.ends, []int{257, 258})

	// Neither a type nor an architecture that cannot run stands in a tokenizer's way.
	tokenizer, err := LoadTokenizer(t.Context(), editGGUF(t, "llama", keys{"general.architecture": "mamba"}), Options{})
	must(t, err)
	equal(t, tokenizer.Encode("a<|end|>"), []int{256, 64, 258})

	got := load(t, ggufPath(t, "qwen3"), Options{}).text.generation.settings(Sampling{})
	if got.Temperature != 0.5 || got.TopK != 20 || got.TopP != 0.75 || m.text.generation.settings(Sampling{}).Temperature != 0 {
		t.Errorf("qwen3 samples with %+v, and llama with %+v", got, m.text.generation)
	}
}

// editGGUF copies a file with keys set, or removed if their value is nil. A tensor can be removed too.
func editGGUF(t testing.TB, name string, changes keys) string {
	data, err := os.ReadFile(ggufPath(t, name))
	must(t, err)
	le := binary.LittleEndian
	text := func(s string) []byte { return append(le.AppendUint64(nil, uint64(len(s))), s...) }
	var added []byte
	count := le.Uint64(data[16:])
	add := func(key string, kind uint32, value []byte) {
		added, count = slices.Concat(added, text(key), le.AppendUint32(nil, kind), value), count+1
	}
	for key, value := range changes {
		data = bytes.Replace(data, text(key), text("_"+key[1:]), 1)
		switch v := value.(type) {
		case int:
			add(key, 11, le.AppendUint64(nil, uint64(v)))
		case float32:
			add(key, 6, codec.Bytes([]float32{v}))
		case bool:
			add(key, 7, map[bool][]byte{false: {0}, true: {1}}[v])
		case string:
			add(key, 8, text(v))
		}
	}
	add("pads", 8, text(strings.Repeat(" ", 32-(len(added)+24)%32))) // keeps the data aligned
	le.PutUint64(data[16:], count)
	path := filepath.Join(t.TempDir(), "m.gguf")
	must(t, os.WriteFile(path, slices.Insert(data, 24, added...), 0o600))
	return path
}

func TestGGUFSpellingsOfTheSameModel(t *testing.T) {
	for name, changes := range map[string]keys{
		"llama": {
			"llama.rope.freq_base": nil, "llama.attention.key_length": nil, "llama.rope.dimension_count": nil, "llama.expert_count": 0,
			"llama.rope.scaling.type": "none", "llama.rope.scaling.factor": float32(4), "general.anything": true, "tokenizer.ggml.model": "no_vocab",
		},
		"llama3-joined": {"llama.rope.freq_base": 500},
		"gemma3": {
			"gemma3.attention.sliding_window_pattern": 6, "gemma3.rope.scaling.type": nil, "gemma3.mm.tokens_per_image": 256, "gemma3.vision.block_count": 27,
		},
		"qwen2": {"qwen2.rope.scaling.yarn_attn_factor": float32(1)},
	} {
		atLeast(t, ggufSQNR(t, load(t, editGGUF(t, name, changes), Options{Scheme: exact}), name), smallFloor)
	}
}

func TestBadGGUFModels(t *testing.T) {
	for _, c := range []struct {
		name, key string
		value     any
		want      string
	}{
		{"llama", "general.architecture", "mamba", `general.architecture is "mamba", and only`},
		{"llama", "general.type", "adapter", `general.type is "adapter"`},
		{"llama", "llama.logit_scale", float32(2), `"llama.logit_scale" is not supported`},
		{"llama", "llama.expert_count", 8, "llama.expert_count is 8"},
		{"llama", "llama.attention.causal", false, "llama.attention.causal is false"},
		{"llama", "llama.attention.value_length", 4, "llama.attention.value_length is 4"},
		{"llama", "llama.rope.dimension_count", 4, "llama.rope.dimension_count is 4"},
		{"llama", "llama.rope.scaling.type", "new", `llama.rope.scaling.type is "new"`},
		{"llama", "llama.rope.scaling.attn_factor", float32(2), "attn_factor is 2"},
		{"llama", "llama.rope.freq_base", float32(-1), "llama.rope.freq_base must be a positive"},
		{"llama", "llama.block_count", nil, "llama.block_count is missing"},
		{"llama", "llama.block_count", "2", "llama.block_count should be an integer, not text"},
		{"llama", "llama.block_count", 1 << 30, `"blk.2.attn_norm.weight" is missing`},
		{"llama", "llama.block_count", 1, `"blk.1.attn_k.bias" has no place`},
		{"llama", "llama.attention.head_count", 0, "llama.attention.head_count must be from 1"},
		{"llama", "llama.attention.head_count_kv", 3, "llama.attention.head_count (8) must be a multiple of llama.attention.head_count_kv (3)"},
		{"llama", "llama.feed_forward_length", 40, `"blk.0.ffn_gate.weight": it has shape [32 64], but the metadata implies [40 64] (llama.feed_forward_length,`},
		{"llama", "blk.1.attn_v.bias", nil, `"blk.1.attn_v.bias" is missing`},
		{"llama", "output.weight", nil, `"_utput.weight" has no place`},
		{"llama", "token_embd.weight", nil, `no matrix "token_embd.weight"`},
		{"llama-f8", "blk.1.attn_v.scale", nil, `blk.1.attn_v.scale`},
		{"phi3-long", "rope_factors_short.weight", nil, `"rope_factors_short.weight" is missing`},
		{"phi3-long", "phi3.rope.dimension_count", 8, "but a head has 4 rotary pairs"},
		{"gpt2", "gpt2.attention.head_count_kv", 2, "gpt2.attention.head_count_kv is 2"},
	} {
		path := editGGUF(t, c.name, keys{c.key: c.value})
		_, err := Describe(t.Context(), path, Options{})
		if wantError(t, err, path, c.want); strings.Contains(err.Error(), "config.json") {
			t.Errorf("%q speaks of a file that there is not", err)
		}
	}

	// The type follows a descriptor's name and two axes.
	path := editGGUF(t, "llama", nil)
	data, err := os.ReadFile(path)
	must(t, err)
	const name = "blk.1.ffn_up.weight"
	data[bytes.Index(data, []byte(name))+len(name)+4+16] = 23
	must(t, os.WriteFile(path, data, 0o600))
	_, err = Describe(t.Context(), path, Options{})
	wantError(t, err, path, name, "IQ4_XS")
}

// FuzzGGUFModel overwrites a few bytes of a real header, which reaches further than random files do.
func FuzzGGUFModel(f *testing.F) {
	var files [][]byte
	for i, name := range []string{"llama-packed", "llama-f8", "llama3-joined", "qwen2", "gemma3", "phi3-long", "gpt2"} {
		data, err := os.ReadFile(ggufPath(f, name))
		must(f, err)
		files = append(files, data)
		f.Add(uint8(i), uint16(300), []byte{1}, uint16(500), []byte{0xFF})
	}
	path := filepath.Join(f.TempDir(), "m.gguf")
	f.Fuzz(func(t *testing.T, file uint8, at uint16, patch []byte, at2 uint16, patch2 []byte) {
		data := slices.Clone(files[int(file)%len(files)])
		copy(data[at%(1<<14):], patch)
		copy(data[at2%(1<<10):], patch2)
		must(t, os.WriteFile(path, data, 0o600))
		m, err := Load(t.Context(), path, Options{Device: "reference", Context: 8})
		if err != nil {
			wantError(t, err)
			return
		}
		must(t, m.Close())
	})
}
