package gguf

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/format/gguf"
)

// architecture is how one general.architecture maps to a family.
type architecture struct {
	name string
	// configure fills in the keys of config.json that the file implies.
	configure func(*configurer)
	// outer and inner give the file's names for transformers' modules: outside the layers, and inside one,
	// whose names start with layers and then its number.
	outer, inner map[string]string
	layers       string
	// interleaved says that each head of q and k has its rotary pairs side by side.
	interleaved bool
}

func architectures() map[string]architecture {
	decoder := func(configure func(*configurer), changes map[string]string) architecture {
		inner := map[string]string{
			"input_layernorm": "attn_norm", "self_attn.q_proj": "attn_q", "self_attn.k_proj": "attn_k", "self_attn.v_proj": "attn_v",
			"self_attn.q_norm": "attn_q_norm", "self_attn.k_norm": "attn_k_norm", "self_attn.o_proj": "attn_output",
			"post_attention_layernorm": "ffn_norm", "mlp.gate_proj": "ffn_gate", "mlp.up_proj": "ffn_up", "mlp.down_proj": "ffn_down",
		}
		maps.Copy(inner, changes)
		outer := map[string]string{"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
		return architecture{configure: configure, outer: outer, inner: inner, layers: "model.layers."}
	}
	llama := decoder((*configurer).llama, nil)
	llama.interleaved = true
	return map[string]architecture{
		"llama": llama,
		"qwen2": decoder((*configurer).qwen, nil),
		"qwen3": decoder((*configurer).qwen, nil),
		"phi3":  decoder((*configurer).phi3, map[string]string{"self_attn.qkv_proj": "attn_qkv", "mlp.gate_up_proj": "ffn_up"}),
		"gemma3": decoder((*configurer).gemma3, map[string]string{
			"post_attention_layernorm": "post_attention_norm", "pre_feedforward_layernorm": "ffn_norm", "post_feedforward_layernorm": "post_ffw_norm",
		}),
		"bert": {
			configure: (*configurer).bert, layers: "bert.encoder.layer.",
			outer: map[string]string{
				"bert.embeddings.word_embeddings": "token_embd", "bert.embeddings.token_type_embeddings": "token_types",
				"bert.embeddings.position_embeddings": "position_embd", "bert.embeddings.LayerNorm": "token_embd_norm",
			},
			inner: map[string]string{
				"attention.self.query": "attn_q", "attention.self.key": "attn_k", "attention.self.value": "attn_v",
				"attention.output.dense": "attn_output", "attention.output.LayerNorm": "attn_output_norm",
				"intermediate.dense": "ffn_up", "output.dense": "ffn_down", "output.LayerNorm": "layer_output_norm",
			},
		},
		"gpt2": {
			configure: (*configurer).gpt2, layers: "transformer.h.",
			outer: map[string]string{"transformer.wte": "token_embd", "transformer.wpe": "position_embd", "transformer.ln_f": "output_norm", "lm_head": "output"},
			inner: map[string]string{
				"ln_1": "attn_norm", "attn.c_attn": "attn_qkv", "attn.c_proj": "attn_output", "ln_2": "ffn_norm", "mlp.c_fc": "ffn_up", "mlp.c_proj": "ffn_down",
			},
		},
	}
}

func architectureOf(m gguf.Metadata) (architecture, error) {
	k, all := newKeys(m, "general."), architectures()
	if kind := get(k, "type", "model"); kind != "model" {
		k.failf("general.type is %q, so this file only accompanies a model: give the model's own file", kind)
	}
	name := need[string](k, "architecture")
	a, ok := all[name]
	if a.name = name; !ok {
		k.failf("general.architecture is %q, and only %s are supported", name, strings.Join(slices.Sorted(maps.Keys(all)), ", "))
	}
	return a, k.err
}

// Check reports what one header already shows to be unsupported, so that the rest need not be downloaded.
func Check(h gguf.Header) error {
	if _, err := architectureOf(h.Metadata); err != nil {
		return err
	}
	tensors := map[string]gguf.Tensor{}
	for _, t := range h.Tensors {
		if _, err := t.Type.Format(); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		tensors[t.Name] = t
	}
	if parts, _ := h.Metadata["split.count"].(int64); parts > 1 { // the keys' meaning depends on tensors in other parts
		return nil
	}
	_, err := configure(h.Metadata, func(name string) (t gguf.Tensor, ok bool) { t, ok = tensors[name]; return t, ok }, true)
	return err
}

// stored returns the file's name for a tensor of transformers, or that name itself if there is none.
func (a architecture) stored(name string) string {
	dot := max(strings.LastIndex(name, "."), 0)
	module, suffix := name[:dot], name[dot:]
	if outer := a.outer[module]; outer != "" {
		return outer + suffix
	}
	rest, inLayer := strings.CutPrefix(module, a.layers)
	if number, part, _ := strings.Cut(rest, "."); inLayer && a.inner[part] != "" {
		return "blk." + number + "." + a.inner[part] + suffix
	}
	return name
}
