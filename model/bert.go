package model

import (
	"fmt"
	"math"
	"strings"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/tensor"
)

// bert is the config of a BERT encoder, such as MiniLM, E5 and BGE.
type bert struct {
	Vocab          int      `json:"vocab_size"`
	Hidden         int      `json:"hidden_size"`
	Inner          int      `json:"intermediate_size"`
	Layers         int      `json:"num_hidden_layers"`
	Heads          int      `json:"num_attention_heads"`
	Positions      int      `json:"max_position_embeddings"`
	Types          int      `json:"type_vocab_size"`
	Activation     string   `json:"hidden_act"`
	Epsilon        float32  `json:"layer_norm_eps"`
	PositionKind   string   `json:"position_embedding_type"`
	Decoder        bool     `json:"is_decoder"`
	CrossAttention bool     `json:"add_cross_attention"`
	Architectures  []string `json:"architectures"`
}

func newBERT() *bert {
	return &bert{Vocab: 30522, Hidden: 768, Inner: 3072, Layers: 12, Heads: 12, Positions: 512, Types: 2, Activation: "gelu", Epsilon: 1e-12, PositionKind: "absolute"}
}

func (c *bert) outline(k *checker) outline {
	o := outline{
		encoder: true, prefix: "bert.", buffers: []string{"embeddings.position_ids", "embeddings.token_type_ids"},
		unread: []string{"pooler.", "bert.pooler.", "cls."}, // the heads of pretraining
		vocab:  k.axis("vocab_size", c.Vocab), hidden: k.axis("hidden_size", c.Hidden), inner: k.axis("intermediate_size", c.Inner),
		layers: k.axis("num_hidden_layers", c.Layers), heads: k.axis("num_attention_heads", c.Heads),
		positions: k.axis("max_position_embeddings", c.Positions), tokenTypes: k.axis("type_vocab_size", c.Types),
		activation: k.activation("hidden_act", c.Activation),
	}
	o.kvHeads, o.headDim = k.heads(o.hidden, o.heads, nil, nil)
	k.positive("layer_norm_eps", float64(c.Epsilon))
	if c.PositionKind != "absolute" {
		k.failf("position_embedding_type is %q, and only absolute is supported", c.PositionKind)
	}
	if c.Decoder || c.CrossAttention {
		k.failf("is_decoder or add_cross_attention is true, and BERT is supported only as an encoder")
	}
	for _, name := range c.Architectures {
		if strings.HasSuffix(name, "Classification") || strings.HasSuffix(name, "QuestionAnswering") {
			k.failf("architectures has %s, and BERT is supported only as an encoder, with no head for a task", name)
		}
	}
	return o
}

func (c *bert) build(n *net) {
	at := layer{"", "bert.embeddings."}
	scale, shift := ".weight", ".bias"
	if n.has(at.stored+"LayerNorm.gamma", n.hidden) {
		scale, shift = ".gamma", ".beta" // as the first checkpoints have them
	}
	norm := func(l layer, x *ir.Node) *ir.Node {
		vector := func(suffix, stored string) *ir.Node {
			n.skips.match(l, suffix)
			spec := weights.Spec{Name: l.stored + stored, Shape: []weights.Axis{n.hidden}}
			return n.param(l.name+suffix, spec, func(tensor.Format) tensor.Format { return ir.Float })
		}
		return n.Add(l.name, ir.LayerNorm{Epsilon: c.Epsilon}, x, vector(".weight", scale), vector(".bias", shift))
	}
	x := n.Add("embed", ir.Embedding{}, n.embedding(at.sub("embed", "word_embeddings"), false), n.IDs)
	types := n.Add("type", ir.Embedding{}, n.smallTable(at.sub("type", "token_type_embeddings"), n.tokenTypes), engine.DeclareTypes(&n.Builder))
	positions := n.Add("position", ir.Embedding{}, n.smallTable(at.sub("position", "position_embeddings"), n.positions), n.Positions)
	x = norm(at.sub("input.norm", "LayerNorm"), n.Add("input", ir.Add{}, n.Add("typed", ir.Add{}, x, types), positions))

	for i := 0; i < c.Layers && x != nil; i++ {
		at := layer{fmt.Sprintf("layers.%d.", i), fmt.Sprintf("bert.encoder.layer.%d.", i)}

		q := n.linear(at.sub("attn.q", "attention.self.query"), x, n.hidden, n.hidden, true)
		k := n.linear(at.sub("attn.k", "attention.self.key"), x, n.hidden, n.hidden, true)
		v := n.linear(at.sub("attn.v", "attention.self.value"), x, n.hidden, n.hidden, true)
		h := n.attention(at.name+"attn", q, k, v, 1/math.Sqrt(float64(n.headDim.Size)), 0)
		h = n.linear(at.sub("attn.out", "attention.output.dense"), h, n.hidden, n.hidden, true)
		x = norm(at.sub("attn.out_norm", "attention.output.LayerNorm"), n.Add(at.name+"attn.residual", ir.Add{}, x, h))

		h = n.linear(at.sub("mlp.up", "intermediate.dense"), x, n.inner, n.hidden, true)
		h = n.Add(at.name+"mlp.activation", n.activation, h)
		h = n.linear(at.sub("mlp.down", "output.dense"), h, n.hidden, n.inner, true)
		x = norm(at.sub("mlp.out_norm", "output.LayerNorm"), n.Add(at.name+"mlp.residual", ir.Add{}, x, h))
	}
	n.outputs = []*ir.Node{n.Add(engine.Hidden, ir.Gather{}, x, n.Rows)}
}
