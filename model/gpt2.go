package model

import (
	"cmp"
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/weights"
)

// gpt2 is the config of the GPT-2 family.
type gpt2 struct {
	Vocab          int     `json:"vocab_size"`
	Hidden         int     `json:"n_embd"`
	Inner          *int    `json:"n_inner"`
	Layers         int     `json:"n_layer"`
	Heads          int     `json:"n_head"`
	Positions      int     `json:"n_positions"`
	Activation     string  `json:"activation_function"`
	Epsilon        float32 `json:"layer_norm_epsilon"`
	ScaleByWidth   bool    `json:"scale_attn_weights"`
	ScaleByDepth   bool    `json:"scale_attn_by_inverse_layer_idx"`
	CrossAttention bool    `json:"add_cross_attention"`
	Tied           bool    `json:"tie_word_embeddings"`

	// transformers lets Llama's names for these sizes override GPT-2's.
	HiddenSize            int `json:"hidden_size"`
	NumHiddenLayers       int `json:"num_hidden_layers"`
	NumAttentionHeads     int `json:"num_attention_heads"`
	MaxPositionEmbeddings int `json:"max_position_embeddings"`
}

func newGPT2() *gpt2 {
	return &gpt2{
		Vocab: 50257, Hidden: 768, Layers: 12, Heads: 12, Positions: 1024,
		Activation: "gelu_new", Epsilon: 1e-5, ScaleByWidth: true, Tied: true,
	}
}

func (c *gpt2) outline(k *checker) outline {
	o := outline{
		prefix: "transformer.", buffers: []string{".attn.bias", ".attn.masked_bias"},
		vocab: k.axis("vocab_size", c.Vocab), hidden: k.axis("n_embd", cmp.Or(c.HiddenSize, c.Hidden)),
		layers: k.axis("n_layer", cmp.Or(c.NumHiddenLayers, c.Layers)), heads: k.axis("n_head", cmp.Or(c.NumAttentionHeads, c.Heads)),
		positions:  k.axis("n_positions", cmp.Or(c.MaxPositionEmbeddings, c.Positions)),
		activation: k.activation("activation_function", c.Activation),
	}
	o.inner = k.axis("n_inner", *cmp.Or(c.Inner, new(4*o.hidden.Size)))
	o.kvHeads, o.headDim = k.heads(o.hidden, o.heads, nil, nil)
	k.positive("layer_norm_epsilon", float64(c.Epsilon))
	if c.CrossAttention {
		k.failf("add_cross_attention is true, and decoders that read an encoder are not supported")
	}
	return o
}

func (c *gpt2) build(n *net) {
	// A Conv1D holds [inputs, outputs], and c_attn has q, k and v side by side.
	conv := func(l layer, x *ir.Node, outputs, inputs weights.Axis, part, parts int) *ir.Node {
		return n.project(l, x, weights.Spec{Shape: []weights.Axis{outputs, inputs}, Transposed: true, Part: part, Parts: parts}, true)
	}
	embed := n.embedding(layer{"embed", "transformer.wte"}, c.Tied)
	tokens := n.Add("embed", ir.Embedding{}, embed, n.IDs)
	positions := n.Add("position", ir.Embedding{}, n.smallTable(layer{"position", "transformer.wpe"}, n.positions), n.Positions)
	x := n.Add("input", ir.Add{}, tokens, positions)

	for i := 0; i < n.layers.Size && x != nil; i++ {
		at := layer{fmt.Sprintf("layers.%d.", i), fmt.Sprintf("transformer.h.%d.", i)}
		scale := 1.0
		if c.ScaleByWidth {
			scale /= math.Sqrt(float64(n.headDim.Size))
		}
		if c.ScaleByDepth {
			scale /= float64(i + 1)
		}

		h := n.layerNorm(at.sub("attn.norm", "ln_1"), x, c.Epsilon)
		q := conv(at.sub("attn.q", "attn.c_attn"), h, n.hidden, n.hidden, 0, 3)
		k := conv(at.sub("attn.k", "attn.c_attn"), h, n.hidden, n.hidden, 1, 3)
		v := conv(at.sub("attn.v", "attn.c_attn"), h, n.hidden, n.hidden, 2, 3)
		h = n.attention(at.name+"attn", q, k, v, scale, 0)
		h = conv(at.sub("attn.out", "attn.c_proj"), h, n.hidden, n.hidden, 0, 1)
		x = n.Add(at.name+"attn.residual", ir.Add{}, x, h)

		h = n.layerNorm(at.sub("mlp.norm", "ln_2"), x, c.Epsilon)
		h = conv(at.sub("mlp.up", "mlp.c_fc"), h, n.inner, n.hidden, 0, 1)
		h = n.Add(at.name+"mlp.activation", n.activation, h)
		h = conv(at.sub("mlp.down", "mlp.c_proj"), h, n.hidden, n.inner, 0, 1)
		x = n.Add(at.name+"mlp.residual", ir.Add{}, x, h)
	}

	x = n.Add("scored", ir.Gather{}, x, n.Rows)
	n.head(n.layerNorm(layer{"norm", "transformer.ln_f"}, x, c.Epsilon), embed, c.Tied, 0)
}
