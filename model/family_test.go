package model

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/textfile"
)

// familyOracle is what tools/oracles/family_cases.py wrote.
type familyOracle struct {
	IDs    []int
	Stride int
	Cases  []struct {
		Name, Base string
		Config     json.RawMessage
	}
	logits map[string][]float32
}

func readFamilyOracle(t *testing.T) (o familyOracle) {
	t.Helper()
	must(t, textfile.ReadJSON(testenv.Data(t, "families/cases.json"), &o))
	o.logits = readFloats(t, testenv.Data(t, "families/logits.safetensors"))
	return o
}

func readFloats(t *testing.T, path string) map[string][]float32 {
	t.Helper()
	f, err := safetensors.Open(path)
	must(t, err)
	defer f.Close()
	all := map[string][]float32{}
	for _, name := range f.Names() {
		entry, _ := f.Tensor(name)
		all[name] = slices.Clone(codec.View[float32](entry.Data))
	}
	return all
}

func (o familyOracle) check(t *testing.T, got []float32, name string) {
	t.Helper()
	var kept []float32
	for run := range slices.Chunk(got, o.Stride) {
		kept = append(kept, run[0])
	}
	atLeast(t, sqnr(t, kept, o.logits[name]), smallFloor)
}

func familyFolder(t *testing.T, base string, changes keys) string {
	t.Helper()
	return folder(t, "../families/"+base, changes)
}

func TestFamiliesAgreeWithTransformers(t *testing.T) {
	o := readFamilyOracle(t)
	onEachDeviceIfLong(t, func(t *testing.T, device string) {
		for _, c := range o.Cases {
			if device == "gpu" && !testenv.Full() && !slices.Contains([]string{c.Base, "gemma3 capped", "phi3 partial"}, c.Name) {
				continue // the others add no kernel
			}
			t.Run(c.Name, func(t *testing.T) {
				dir := familyFolder(t, c.Base, nil)
				must(t, os.WriteFile(filepath.Join(dir, "config.json"), c.Config, 0o600))
				m := load(t, dir, Options{Device: device, Scheme: exact})
				o.check(t, allLogits(t, m, o.IDs), c.Name)

				s := m.engine.Start(len(o.IDs))
				defer s.Close()
				var steps []float32
				for id := range slices.Chunk(o.IDs, 1) {
					_, row, err := s.Next(t.Context(), id, true)
					must(t, err)
					steps = append(steps, row...)
				}
				if name := c.Name + " by steps"; o.logits[name] != nil {
					o.check(t, steps, name)
				} else {
					o.check(t, steps, c.Name)
				}
			})
		}
	})
}

// A chat's cache must not serve a turn on the other side of LongRoPE's switch, at 24 tokens.
func TestChatCacheAcrossTheLongRoPESwitch(t *testing.T) {
	ids := readFamilyOracle(t).IDs
	m := load(t, familyFolder(t, "phi3", nil), Options{Scheme: exact})
	for _, turn := range []struct{ length, cached int }{{20, 0}, {24, 20}, {25, 0}, {40, 25}, {22, 0}} {
		want := allLogits(t, m, ids[:turn.length])
		s := m.engine.Resume(turn.length, ids[:turn.length])
		if s.Len() != turn.cached {
			t.Errorf("a turn of %d tokens found %d in the cache, want %d", turn.length, s.Len(), turn.cached)
		}
		_, got, err := s.Next(t.Context(), ids[s.Len():turn.length], true)
		must(t, err)
		equal(t, got, want[len(want)-len(got):])
		s.Close()
	}
}

func TestMultimodalGemmaUnderItsOtherNames(t *testing.T) {
	o, dir := readFamilyOracle(t), familyFolder(t, "gemma3-multimodal", nil)
	editTensors(t, dir, func(all tensors) {
		old := maps.Clone(all)
		clear(all)
		for name, entry := range old {
			all["model."+strings.Replace(name, "language_model.model.", "language_model.", 1)] = entry
		}
		all["lm_head.weight"] = old["language_model.model.embed_tokens.weight"]
	})
	o.check(t, allLogits(t, load(t, dir, Options{Scheme: exact}), o.IDs), "gemma3 multimodal")
}

func TestFamilyConfigsAreRefusedByName(t *testing.T) {
	for _, c := range []struct {
		base    string
		changes keys
		want    string
	}{
		{"mistral", keys{"sliding_window": 0}, "sliding_window must be from 1"},
		{"mistral", keys{"layer_types": []string{"full_attention"}}, "layer_types has 1 entries"},
		{"mistral", keys{"layer_types": []string{"full_attention", "chunked_attention"}}, `layer_types has "chunked_attention"`},
		{"qwen2", keys{"use_sliding_window": false}, "no sliding_window is in use"},
		{"qwen2", keys{"model_type": "qwen3", "head_dim": 8}, `q_norm.weight" is missing`},
		{"qwen3", keys{"head_dim": nil}, "implies [512 32] (num_attention_heads × head_dim, hidden_size)"},
		{"qwen3", keys{"model_type": "qwen3_moe", "num_experts": 128}, "num_experts is 128"},
		{"qwen3", keys{"rope_scaling": keys{"rope_type": "yarn", "factor": -1}}, "rope_scaling.factor"},
		{"gemma3", keys{"use_bidirectional_attention": true}, "use_bidirectional_attention"},
		{"gemma3", keys{"hidden_activation": "relu"}, "hidden_activation"},
		{"gemma3", keys{"sliding_window_pattern": 0}, "sliding_window_pattern"},
		{"gemma3", keys{"query_pre_attn_scalar": 0}, "query_pre_attn_scalar"},
		{"gemma3", keys{"final_logit_softcapping": 0}, "final_logit_softcapping"},
		{"gemma3", keys{"rope_parameters": keys{"rope_theta": 5}}, "rope_parameters must be keyed"},
		{"gemma3-multimodal", keys{"tie_word_embeddings": false}, `"language_model.lm_head.weight" is missing`},
		{"phi3", keys{"rope_scaling": keys{"type": "longrope", "short_factor": []int{1}}}, "rope_scaling.short_factor must have 8"},
		{"phi3", keys{"rope_parameters": nil, "partial_rotary_factor": 0.2}, "partial_rotary_factor is 0.2"},
		{"phi3", keys{"intermediate_size": 41}, "implies [82 64] (intermediate_size + intermediate_size, hidden_size)"},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := Describe(t.Context(), familyFolder(t, c.base, c.changes), Options{})
			wantError(t, err, "config.json", c.want)
		})
	}
}

func TestYaRNExtendsTheContext(t *testing.T) {
	yarn := keys{"rope_scaling": keys{"type": "yarn", "factor": 4, "original_max_position_embeddings": 64}}
	info, err := Describe(t.Context(), familyFolder(t, "qwen2", yarn), Options{})
	if must(t, err); info.MaxContext != 256 {
		t.Errorf("the longest context is %d, want 256", info.MaxContext)
	}
}
