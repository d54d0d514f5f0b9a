package model

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/runtime"
)

func TestBadConfigsAreRefusedByName(t *testing.T) {
	for _, c := range []struct {
		base    string
		changes keys
		want    string
	}{
		{"llama", keys{"model_type": "mixtral", "num_local_experts": 8}, "num_local_experts is 8"},
		{"llama", keys{"model_type": "t5"}, `model_type is "t5"`},
		{"llama", keys{"model_type": nil}, "model_type is missing"},
		{"llama", keys{"quantization_config": keys{"quant_method": "gptq"}}, "quantization_config"},
		{"llama", keys{"is_causal": false}, "is_causal"},
		{"llama", keys{"hidden_act": "relu"}, `hidden_act is "relu"`},
		{"llama", keys{"rope_scaling": keys{"type": "proportional"}}, `rope_scaling has the RoPE type "proportional"`},
		{"llama", keys{"rope_parameters": keys{"rope_type": "linear"}}, "rope_parameters.factor"},
		{"llama", keys{"rope_parameters": keys{"rope_type": "llama3", "factor": 8, "low_freq_factor": 1}}, "high_freq_factor"},
		{"llama", keys{"rope_parameters": keys{"rope_theta": 0}}, "rope_theta"},
		{"llama", keys{"rope_parameters": keys{"sliding_attention": keys{}}}, "sliding_attention"},
		{"llama", keys{"partial_rotary_factor": 0.5}, "partial_rotary_factor"},
		{"llama", keys{"rope_interleaved": true}, "rope_interleaved"},
		{"llama", keys{"num_attention_heads": 0}, "num_attention_heads must be from 1"},
		{"llama", keys{"num_key_value_heads": 3}, "num_attention_heads (4) must be a multiple of num_key_value_heads (3)"},
		{"llama", keys{"hidden_size": -64}, "hidden_size must be from 1"},
		{"llama", keys{"hidden_size": "64"}, `"hidden_size" should be a whole number`},
		{"llama", keys{"vocab_size": 1 << 40}, "vocab_size must be from 1"},
		{"llama", keys{"head_dim": 1 << 30}, "head_dim is 1073741824"},
		{"llama", keys{"rms_norm_eps": -1}, "rms_norm_eps"},
		{"llama", keys{"eos_token_id": "</s>"}, "eos_token_id"},
		{"llama", keys{"intermediate_size": 41}, `gate_proj.weight" has shape [40 64], but config.json implies [41 64] (intermediate_size, hidden_size)`},
		{"llama", keys{"head_dim": nil}, "implies [64 64] (num_attention_heads × hidden_size/num_attention_heads, hidden_size)"},
		{"llama", keys{"vocab_size": 1 << 30}, "(vocab_size, hidden_size)"},
		{"llama", keys{"num_hidden_layers": 1 << 30}, `"model.layers.2.input_layernorm.weight" is missing`},
		{"llama", keys{"num_hidden_layers": 1}, `"model.layers.1.input_layernorm.weight" has no place`},
		{"llama", keys{"tie_word_embeddings": nil}, `"lm_head.weight" is missing`},
		{"llama", keys{"attention_bias": true}, `q_proj.bias" is missing`},
		{"llama-sharded", keys{"mlp_bias": false}, `down_proj.bias" has no place`},
		{"llama-sharded", keys{"tie_word_embeddings": true}, "set tie_word_embeddings to false"},
		{"gpt2", keys{"n_head": 5}, "n_embd (32) must be a multiple of n_head (5)"},
		{"gpt2", keys{"n_inner": nil}, "has shape [32 48], but config.json implies [32 128] (n_embd, n_inner)"},
		{"gpt2", keys{"n_positions": 1024}, "(n_positions, n_embd)"},
		{"gpt2", keys{"add_cross_attention": true}, "add_cross_attention"},
		{"gpt2", keys{"activation_function": "relu"}, "activation_function"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := Load(t.Context(), folder(t, c.base, c.changes), Options{Device: "cpu"})
			if wantError(t, err, c.want); !strings.Contains(c.want, "has no place") { // which names the weights' file
				wantError(t, err, "config.json")
			}
		})
	}
}

func TestBadOptions(t *testing.T) {
	for want, opts := range map[string]Options{
		`"int9"`:                          {Scheme: "int9"},
		`"best"`:                          {Method: "best"},
		`"tpu"`:                           {Device: "tpu"},
		"not -1":                          {Context: -1},
		"max_position_embeddings is 1024": {Context: 1025},
		`"lmhead" matches no layer`:       {Skip: []string{"head", "lmhead"}},
	} {
		_, err := Load(t.Context(), testenv.Data(t, "models/llama"), opts)
		wantError(t, err, want)
	}
	_, err := Load(t.Context(), folder(t, "llama", keys{"sliding_window": 64}), Options{Context: 65})
	wantError(t, err, "sliding_window is 64")
	_, err = Load(t.Context(), "random:huge", Options{})
	wantError(t, err, "random:huge", "llama3-8b")
}

func TestDamagedWeights(t *testing.T) {
	const name = "model.layers.1.mlp.up_proj.weight"
	dir := folder(t, "llama", nil)
	editTensors(t, dir, func(all tensors) { copy(all[name].Data[2*(3*64+5):], "\xff\x7f") })
	_, err := Load(t.Context(), dir, Options{Device: "cpu", Scheme: "int4"})
	wantError(t, err, "model.safetensors", name, "row 3, column 5 is NaN")

	onEachDevice(t, func(t *testing.T, device string) {
		m := load(t, dir, Options{Device: device})
		for _, temperature := range []float64{0, 1} {
			_, err = m.Generate(t.Context(), Request{Prompt: "a", Sampling: Sampling{Temperature: &temperature}})
			wantError(t, err, "NaN logits")
		}
	})

	editTensors(t, dir, func(all tensors) {
		entry := all[name]
		entry.DType = "I16"
		all[name] = entry
	})
	_, err = Describe(t.Context(), dir, Options{})
	wantError(t, err, name, "I16")
}

func TestBadTextFilesSpoilOnlyWhatNeedsThem(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{"tokenizer.json", `{"model": `, "not valid JSON"},
		{"tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
		{"chat_template.jinja", "<html>Not found</html>", "leaves out the user's message"},
		{"generation_config.json", `{"top_p": 2}`, "top-p"},
		{"generation_config.json", `{"eos_token_id": [1.5]}`, "eos_token_id"},
		{"chat_template.jinja", "{% if %}", "chat template"},
	} {
		dir := folder(t, "llama", nil)
		must(t, os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o600))
		m := load(t, dir, Options{})
		allLogits(t, m, []int{1, 2})
		_, err := m.Generate(t.Context(), Request{Messages: []Message{{"user", "a"}}})
		wantError(t, err, c.file, c.want)
	}
	_, err := load(t, testenv.Data(t, "models/llama-sharded"), Options{}).Generate(t.Context(), Request{Prompt: "a"})
	wantError(t, err, "has no tokenizer.json")
}

func TestSkip(t *testing.T) {
	for _, c := range []struct {
		model, pattern string
		want           []string
	}{
		{"random:smollm2-135m", "lm_head", []string{"embed"}},
		{"random:smollm2-135m", "model.embed_tokens", []string{"embed"}},
		{"random:llama2-7b", "lm_head", []string{"head"}},
		{"random:llama2-7b", "embed", []string{"embed"}},
		{"random:smollm2-135m", "layers.1.mlp", []string{"layers.1.mlp.gate", "layers.1.mlp.up", "layers.1.mlp.down"}},
		{"random:tiny", "down_proj", []string{"layers.0.mlp.down", "layers.1.mlp.down"}},
		{"random:tiny", "layers.*.attn.[qv]", []string{"layers.0.attn.q", "layers.0.attn.v", "layers.1.attn.q", "layers.1.attn.v"}},
		{"random:gpt2", "h.1.attn.c_attn", []string{"position", "layers.1.attn.q", "layers.1.attn.k", "layers.1.attn.v"}},
	} {
		info, err := Describe(t.Context(), c.model, Options{Scheme: "int4", Skip: []string{c.pattern}})
		must(t, err)
		var kept []string
		for _, w := range info.Weights {
			if w.Format == "bf16" {
				kept = append(kept, strings.TrimSuffix(w.Name, ".weight"))
			}
		}
		equal(t, kept, c.want)
	}
}

func TestDescribeCountsThePublishedParameters(t *testing.T) {
	for name, want := range map[string]int64{
		"llama3-8b": 8_030_261_248, "llama3.2-1b": 1_235_814_400, "llama2-7b": 6_738_415_616, "smollm2-135m": 134_515_008, "gpt2": 124_439_808,
		"mistral-7b": 7_241_732_096, "qwen2.5-0.5b": 494_032_768, "qwen3-0.6b": 596_049_920, "gemma3-1b": 999_885_952, "phi3-mini": 3_821_079_552,
	} {
		info, err := Describe(t.Context(), "random:"+name, Options{})
		must(t, err)
		if info.Parameters != want || info.BitsPerWeight < 16 || info.BitsPerWeight > 16.02 || info.Context != min(4096, info.MaxContext) {
			t.Errorf("%s has %d parameters of %v bits and a context of %d, want %d", name, info.Parameters, info.BitsPerWeight, info.Context, want)
		}
	}
}

func TestGraphSharesTheTableAndQuantizedInputs(t *testing.T) {
	l, err := newLoader(t.Context(), "random:tiny", Options{Scheme: "int4"})
	must(t, err)
	l.recipe.integerGroup = 32
	n, err := newNet(l.config, weights.Random(), l.recipe)
	must(t, err)
	if n.graph.Find("head").Inputs[1] != n.graph.Find("embed").Inputs[0] {
		t.Error("the tied head has a table of its own")
	}
	var readers []string
	for _, node := range n.graph.Nodes {
		if _, ok := node.Op.(ir.Linear); ok && !strings.HasPrefix(node.Name, "layers.0") {
			readers = append(readers, strings.TrimPrefix(node.Inputs[0].Name, "layers.1."))
		}
	}
	equal(t, readers, []string{
		"attn.norm.quantized", "attn.norm.quantized", "attn.norm.quantized", "attn.context.quantized",
		"mlp.norm.quantized", "mlp.norm.quantized", "mlp.product.quantized", "norm.quantized",
	})
}

func TestResolvedSchemeRepeatsTheModel(t *testing.T) {
	ids := []int{5, 1, 400}
	auto := load(t, "random:tiny", Options{Scheme: "int4"})
	again := load(t, "random:tiny", Options{Scheme: auto.Info().Scheme, FloatActivations: true})
	equal(t, allLogits(t, again, ids), allLogits(t, auto, ids))
	if scheme := load(t, "random:tiny", Options{Scheme: "int4", FloatActivations: true}).Info().Scheme; !strings.Contains(scheme, "act=none") {
		t.Errorf("with float activations the scheme is %s", scheme)
	}
}

// loadAs loads a model while the first device opened claims to be gpu, and any later one to have cpuMemory.
func loadAs(t *testing.T, name string, opts Options, gpu runtime.Info, cpuMemory int64) (*Model, error) {
	l, err := newLoader(t.Context(), name, opts)
	must(t, err)
	var first *runtime.Device
	l.describe = func(d *runtime.Device) runtime.Info {
		if first == nil || d == first {
			first = d
			return gpu
		}
		return runtime.Info{ID: "cpu", Memory: cpuMemory}
	}
	return l.load(t.Context())
}

func TestMemoryIsCheckedBeforeLoading(t *testing.T) {
	small := runtime.Info{ID: "gpu:0", Kind: "discrete", Memory: 8e9}
	_, err := loadAs(t, "random:llama3-8b", Options{Device: "cpu"}, small, 1e12)
	wantError(t, err, "needs 16.7 GB", "weights 16.1 GB", "KV cache 537 MB for a context of 4096", "gpu:0 has 8 GB", "the scheme int6")
	if !errors.Is(err, ErrOutOfMemory) {
		t.Errorf("%v is not ErrOutOfMemory", err)
	}
	_, err = loadAs(t, "random:llama3-8b", Options{}, small, 4e9)
	wantError(t, err, "gpu:0 has 8 GB", "CPU's 4 GB")

	// A row of each pool is 64 bytes.
	small.MaxBuffer = 1 << 16
	_, err = loadAs(t, "random:tiny", Options{Device: "cpu"}, small, 0)
	wantError(t, err, "KV buffers of 262 kB", "allows 65.5 kB", "a context of 1024 would fit")
	m, err := loadAs(t, "random:tiny", Options{Device: "cpu", Context: 1024}, small, 0)
	must(t, err)
	must(t, m.Close())
}

func TestAutoFallsBackToTheCPU(t *testing.T) {
	log := &logbook{}
	m, err := loadAs(t, "random:tiny", Options{Logger: slog.New(log)}, runtime.Info{ID: "gpu:0", Memory: 1e5}, 1e9)
	must(t, err)
	defer m.Close()
	allLogits(t, m, []int{1})
	if m.Info().Device != "cpu" || !strings.HasPrefix(log.lines[0], "using cpu") || !strings.Contains(log.lines[0], "gpu:0 has 100 kB") {
		t.Errorf("the model is on %s, and the log is %q", m.Info().Device, log.lines)
	}
}

func TestLoadReportsProgressAndCanBeCancelled(t *testing.T) {
	var done []int64
	m := load(t, "random:tiny", Options{Scheme: "int4", Progress: func(p Progress) { done = append(done, p.Done) }})
	if !slices.IsSorted(done) || done[len(done)-1] != m.Info().WeightBytes {
		t.Errorf("progress was %v, of %d bytes", done, m.Info().WeightBytes)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := Load(ctx, "random:smollm2-135m", Options{Device: "cpu", Progress: func(Progress) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled load gave %v", err)
	}
}

func TestCallersCannotBreakAModel(t *testing.T) {
	m := load(t, "random:tiny", Options{})
	m.Info().Weights[0].Shape[0] = 7
	equal(t, m.Info().Weights[0].Shape, []int{512, 64})
	wantError(t, m.Logits(t.Context(), []int{1}, nil), "no function")
}
