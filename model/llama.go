package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
)

// llama is the config of the Llama family, which includes SmolLM2.
type llama struct {
	Vocab         int     `json:"vocab_size"`
	Hidden        int     `json:"hidden_size"`
	Inner         int     `json:"intermediate_size"`
	Layers        int     `json:"num_hidden_layers"`
	Heads         int     `json:"num_attention_heads"`
	KVHeads       *int    `json:"num_key_value_heads"`
	HeadDim       *int    `json:"head_dim"`
	Positions     int     `json:"max_position_embeddings"`
	Window        int     `json:"sliding_window"`
	Activation    string  `json:"hidden_act"`
	Epsilon       float32 `json:"rms_norm_eps"`
	AttentionBias bool    `json:"attention_bias"`
	MLPBias       bool    `json:"mlp_bias"`
	Tied          bool    `json:"tie_word_embeddings"`
	ropeKeys
}

// newLlama returns what transformers assumes for a key that is left out.
func newLlama() *llama {
	return &llama{Vocab: 32000, Hidden: 4096, Inner: 11008, Layers: 32, Heads: 32, Positions: 2048, Activation: "silu", Epsilon: 1e-6}
}

func (c *llama) outline(k *checker) outline {
	o := outline{
		prefix: "model.", buffers: []string{".rotary_emb.inv_freq"},
		vocab: k.axis("vocab_size", c.Vocab), hidden: k.axis("hidden_size", c.Hidden), inner: k.axis("intermediate_size", c.Inner),
		layers: k.axis("num_hidden_layers", c.Layers), heads: k.axis("num_attention_heads", c.Heads),
		positions: k.axis("max_position_embeddings", c.Positions), activation: k.activation("hidden_act", c.Activation),
	}
	o.kvHeads, o.headDim = k.heads(o.hidden, o.heads, c.KVHeads, c.HeadDim)
	if c.Window > 0 && c.Window < c.Positions {
		o.positions = k.axis("sliding_window", c.Window) // until then the window hides nothing
	}
	k.positive("rms_norm_eps", float64(c.Epsilon))
	o.frequencies = c.frequencies(k, o.headDim.Size, cmp.Or(c.OriginalPositions, float32(c.Positions)))
	return o
}

func (c *llama) build(n *net) {
	embed := n.embedding(layer{"embed", "model.embed_tokens"}, c.Tied)
	x := n.Add("embed", ir.Embedding{}, embed, n.IDs)
	angles := n.angles("rope")
	queries, keys := n.heads.Times(n.headDim), n.kvHeads.Times(n.headDim)
	scale := 1 / math.Sqrt(float64(n.headDim.Size))

	for i := 0; i < c.Layers && x != nil; i++ {
		at := layer{fmt.Sprintf("layers.%d.", i), fmt.Sprintf("model.layers.%d.", i)}

		h := n.rmsNorm(at.sub("attn.norm", "input_layernorm"), x, c.Epsilon)
		q := n.linear(at.sub("attn.q", "self_attn.q_proj"), h, queries, n.hidden, c.AttentionBias)
		k := n.linear(at.sub("attn.k", "self_attn.k_proj"), h, keys, n.hidden, c.AttentionBias)
		v := n.linear(at.sub("attn.v", "self_attn.v_proj"), h, keys, n.hidden, c.AttentionBias)
		q = n.Add(at.name+"attn.q_rope", ir.RoPE{}, q, angles)
		k = n.Add(at.name+"attn.k_rope", ir.RoPE{}, k, angles)
		h = n.attention(at.name+"attn", q, k, v, scale)
		h = n.linear(at.sub("attn.out", "self_attn.o_proj"), h, n.hidden, queries, c.AttentionBias)
		x = n.Add(at.name+"attn.residual", ir.Add{}, x, h)

		h = n.rmsNorm(at.sub("mlp.norm", "post_attention_layernorm"), x, c.Epsilon)
		gate := n.linear(at.sub("mlp.gate", "mlp.gate_proj"), h, n.inner, n.hidden, c.MLPBias)
		up := n.linear(at.sub("mlp.up", "mlp.up_proj"), h, n.inner, n.hidden, c.MLPBias)
		gate = n.Add(at.name+"mlp.activation", n.activation, gate)
		h = n.Add(at.name+"mlp.product", ir.Mul{}, gate, up)
		h = n.linear(at.sub("mlp.down", "mlp.down_proj"), h, n.hidden, n.inner, c.MLPBias)
		x = n.Add(at.name+"mlp.residual", ir.Add{}, x, h)
	}

	x = n.Add("scored", ir.Gather{}, x, n.Rows)
	n.head(n.rmsNorm(layer{"norm", "model.norm"}, x, c.Epsilon), embed, c.Tied)
}
