package model

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
)

const exact = "f32,act=none"

// Rounding in f32 alone leaves about 120 dB, and the subtlest change to a config in these cases costs far more.
const smallFloor = 95

func TestSmallModelsAgreeWithTransformers(t *testing.T) {
	onEachDevice(t, func(t *testing.T, device string) {
		for _, c := range oracle(t).Small {
			if device == "gpu" && len(c.Changes) > 0 && !testenv.Full() {
				continue // a changed config changes no kernel
			}
			t.Run(c.Name, func(t *testing.T) {
				m := load(t, folder(t, c.Base, c.Changes), Options{Device: device, Scheme: exact})
				atLeast(t, againstOracle(t, m, c), smallFloor)
			})
		}
	})
}

func TestOtherLayoutsOfTheSameModel(t *testing.T) {
	rename := func(all tensors, rename func(string) string) {
		old := maps.Clone(all)
		clear(all)
		for name, entry := range old {
			all[rename(name)] = entry
		}
	}
	buffer := safetensors.Tensor{DType: "U8", Shape: []int{1}, Data: []byte{1}}
	for name, c := range map[string]struct {
		base    string
		changes keys
		edit    func(tensors)
	}{
		"no prefix, and masks": {"gpt2", nil, func(all tensors) {
			rename(all, func(name string) string { return strings.TrimPrefix(name, "transformer.") })
			all["h.0.attn.bias"], all["h.1.attn.masked_bias"] = buffer, buffer
		}},
		"rotary buffers":  {"llama", nil, func(all tensors) { all["model.layers.0.self_attn.rotary_emb.inv_freq"] = buffer }},
		"tied head twice": {"llama", nil, func(all tensors) { all["lm_head.weight"] = all["model.embed_tokens.weight"] }},
		"tied head alone": {"llama", nil, func(all tensors) {
			rename(all, func(name string) string { return strings.Replace(name, "model.embed_tokens", "lm_head", 1) })
		}},
		"untied":             {"gpt2", keys{"tie_word_embeddings": false}, func(all tensors) { all["lm_head.weight"] = all["transformer.wte.weight"] }},
		"rope by layer type": {"llama", keys{"rope_parameters": keys{"full_attention": keys{"rope_theta": 1e6}}, "rope_theta": 5}, func(tensors) {}},
	} {
		t.Run(name, func(t *testing.T) {
			dir, cases := folder(t, c.base, c.changes), oracle(t).Small
			editTensors(t, dir, c.edit)
			want := cases[slices.IndexFunc(cases, func(o oracleCase) bool { return o.Name == c.base })]
			atLeast(t, againstOracle(t, load(t, dir, Options{Scheme: exact}), want), smallFloor)
		})
	}
}

// Each scheme must stay near the float model, and each device near the reference on the same resolved scheme.
func TestSchemesOnEachDevice(t *testing.T) {
	c := oracle(t).Small[0]
	for _, s := range []struct {
		scheme             string
		toFloat, toDevices float64 // a code that flips at a rounding tie costs one step of that format
	}{
		{"", 50, 50},
		{"int8,act=int8,act-group=32", 22, 35},
		{"e4m3,row,act=e4m3,kv=e4m3", 6, 20},
		{"int6,group=16,act=none,embed=int6,kv=f32", 15, 50},
	} {
		t.Run(s.scheme, func(t *testing.T) {
			dir := testenv.Data(t, "models/llama")
			want := allLogits(t, load(t, dir, Options{Device: "reference", Scheme: s.scheme}), c.IDs)
			onEachDeviceIfLong(t, func(t *testing.T, device string) {
				m := load(t, dir, Options{Device: device, Scheme: s.scheme})
				atLeast(t, againstOracle(t, m, c), s.toFloat)
				atLeast(t, sqnr(t, allLogits(t, m, c.IDs), want), s.toDevices)
			})
		})
	}
}

func TestRealModelsAgreeWithTransformers(t *testing.T) {
	for _, c := range oracle(t).Real {
		t.Run(c.Name, func(t *testing.T) {
			on := onEachDeviceIfLong
			if c.Name == smolLM2 {
				on = onEachDevice
			}
			on(t, func(t *testing.T, device string) {
				m := load(t, c.Name, Options{Device: device, Scheme: exact, Context: 64})
				atLeast(t, againstOracle(t, m, c), 70)
				count := map[string]int{"cpu": len(c.Greedy), "gpu": 4}[device]
				if testenv.Full() {
					count = len(c.Greedy)
				}
				if count > 0 {
					reply := generate(t, m, Request{Prompt: c.Prompt, MaxTokens: count})
					equal(t, reply.PromptTokens, c.IDs)
					equal(t, reply.Tokens, c.Greedy[:count])
				}
			})
		})
	}
}

func TestQuantizedRealModelAnswers(t *testing.T) {
	schemes := []string{"fp8", "int4"}
	if testenv.Full() {
		schemes = append(schemes, "int8", "int6", "int5", "e5m2", "e4m3,row,act=e4m3", "int8,row,sym,act=int8", "")
	}
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) {
			m := load(t, smolLM2, Options{Scheme: scheme})
			reply := generate(t, m, Request{Messages: []Message{{"user", "What is the capital of France?"}}, MaxTokens: 10})
			if !strings.Contains(reply.Text, "Paris") {
				t.Errorf("the reply is %q", reply.Text)
			}
		})
	}
}

func TestScaledMatMulGeneratesOnTheGPU(t *testing.T) {
	m := load(t, smolLM2, Options{Device: "gpu", Scheme: "e4m3,row,act=e4m3"})
	if reply := generate(t, m, Request{Prompt: "One, two, three,", MaxTokens: 3}); reply.Text != " four, five" {
		t.Errorf("the reply is %q", reply.Text)
	}
}

func TestBatchSizeChangesNoBitOnTheCPU(t *testing.T) {
	ids := oracle(t).Small[0].IDs[:33]
	for _, name := range []string{"random:tiny", testenv.Data(t, "models/gpt2")} {
		for _, scheme := range []string{"", "f32", "int4", "int8", "int3,act=none", "fp8", "e4m3,act=e4m3", "int8,act=int8"} {
			m := load(t, name, Options{Scheme: scheme})
			whole := allLogits(t, m, ids)
			for _, size := range []int{1, 7} {
				var got []float32
				s := m.engine.Start(len(ids))
				for chunk := range slices.Chunk(ids, size) {
					must(t, s.Score(t.Context(), chunk, func(_ int, row []float32) error {
						got = append(got, row...)
						return nil
					}))
				}
				if s.Close(); !slices.Equal(got, whole) {
					t.Errorf("%s as %q, %d at a time, differs from all at once: %.1f dB", name, scheme, size, sqnr(t, got, whole))
				}
			}
		}
	}
}
