package model

import (
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/weights"
)

// decoder is the network of Llama and its descendants, with the keys that all their configs have.
// A family embeds it, and turns its own keys into a variant before it calls outline.
type decoder struct {
	Vocab      int     `json:"vocab_size"`
	Hidden     int     `json:"hidden_size"`
	Inner      int     `json:"intermediate_size"`
	Layers     int     `json:"num_hidden_layers"`
	Heads      int     `json:"num_attention_heads"`
	KVHeads    *int    `json:"num_key_value_heads"`
	HeadDim    *int    `json:"head_dim"`
	Positions  int     `json:"max_position_embeddings"`
	Activation string  `json:"hidden_act"`
	Epsilon    float32 `json:"rms_norm_eps"`
	Tied       bool    `json:"tie_word_embeddings"`
	ropeKeys
	variant
}

// variant is how a family's network differs from Llama's.
type variant struct {
	qkvBias, outBias, mlpBias bool
	// headNorms normalizes each head of the queries and keys, and outputNorms the result of each half of a layer.
	headNorms, outputNorms bool
	// lessOne says that the norms' weights are stored less 1.
	lessOne bool
	// joined says that q, k and v are stored as one matrix, and gate and up as another.
	joined bool
	// The scales and the cap are 0 where there are none. Scores are then divided by the root of a head's width.
	embedScale, scoreScale, logitCap float32
	windows                          layerWindows
}

func (c *decoder) outline(k *checker) outline {
	o := c.sizes(k)
	o.rope = c.rotary(k, c.settings(k), &o, false)
	return o
}

// sizes is outline without the rotary settings.
func (c *decoder) sizes(k *checker) outline {
	o := outline{
		prefix: "model.", buffers: []string{".rotary_emb.inv_freq"},
		vocab: k.axis("vocab_size", c.Vocab), hidden: k.axis("hidden_size", c.Hidden), inner: k.axis("intermediate_size", c.Inner),
		layers: k.axis("num_hidden_layers", c.Layers), heads: k.axis("num_attention_heads", c.Heads),
		positions: k.axis("max_position_embeddings", c.Positions), activation: k.activation("hidden_act", c.Activation),
	}
	o.kvHeads, o.headDim = k.heads(o.hidden, o.heads, c.KVHeads, c.HeadDim)
	k.positive("rms_norm_eps", float64(c.Epsilon))
	return o
}

func (c *decoder) build(n *net) { c.buildUnder(n, "model.") }

// buildUnder is build for tensors whose names, but for the head's, start with root.
func (c *decoder) buildUnder(n *net, root string) {
	embed := n.embedding(layer{"embed", root + "embed_tokens"}, c.Tied)
	x := n.Add("embed", ir.Embedding{}, embed, n.IDs)
	if c.embedScale != 0 {
		x = n.Add("embed.scaled", ir.Activate{Function: ir.Times, Cap: c.embedScale}, x)
	}
	for i := 0; i < c.Layers && x != nil; i++ {
		at := layer{fmt.Sprintf("layers.%d.", i), fmt.Sprintf("%slayers.%d.", root, i)}
		n.rotary(c.windows.of(i) > 0)

		h := c.attend(n, at, c.norm(n, at.sub("attn.norm", "input_layernorm"), x, n.hidden), c.windows.of(i))
		next := "post_attention_layernorm"
		if c.outputNorms {
			h, next = c.norm(n, at.sub("attn.out_norm", next), h, n.hidden), "pre_feedforward_layernorm"
		}
		x = n.Add(at.name+"attn.residual", ir.Add{}, x, h)

		h = c.mlp(n, at, c.norm(n, at.sub("mlp.norm", next), x, n.hidden))
		if c.outputNorms {
			h = c.norm(n, at.sub("mlp.out_norm", "post_feedforward_layernorm"), h, n.hidden)
		}
		x = n.Add(at.name+"mlp.residual", ir.Add{}, x, h)
	}
	x = n.Add("scored", ir.Gather{}, x, n.Rows)
	n.head(c.norm(n, layer{"norm", root + "norm"}, x, n.hidden), embed, c.Tied, c.logitCap)
}

func (c *decoder) norm(n *net, l layer, x *ir.Node, width weights.Axis) *ir.Node {
	weight := n.vector(l, ".weight", weights.Spec{Shape: []weights.Axis{width}, LessOne: c.lessOne})
	return n.Add(l.name, ir.RMSNorm{Epsilon: c.Epsilon}, x, weight)
}

func (c *decoder) attend(n *net, at layer, x *ir.Node, window int) *ir.Node {
	at = at.sub("attn", "self_attn")
	queries, keys := n.heads.Times(n.headDim), n.kvHeads.Times(n.headDim)
	qkv := c.fanOut(n, at, x, "qkv_proj", c.qkvBias, branch{"q", queries}, branch{"k", keys}, branch{"v", keys})
	q, k, v := qkv[0], qkv[1], qkv[2]
	if c.headNorms {
		q = c.norm(n, at.sub(".q_norm", ".q_norm"), q, n.headDim)
		k = c.norm(n, at.sub(".k_norm", ".k_norm"), k, n.headDim)
	}
	q, k = n.rotate(at.name+".q_rope", q, window > 0), n.rotate(at.name+".k_rope", k, window > 0)
	scale := float64(c.scoreScale)
	if scale == 0 {
		scale = 1 / math.Sqrt(float64(n.headDim.Size))
	}
	return n.linear(at.sub(".out", ".o_proj"), n.attention(at.name, q, k, v, scale, window), n.hidden, queries, c.outBias)
}

func (c *decoder) mlp(n *net, at layer, x *ir.Node) *ir.Node {
	at = at.sub("mlp", "mlp")
	both := c.fanOut(n, at, x, "gate_up_proj", c.mlpBias, branch{"gate", n.inner}, branch{"up", n.inner})
	h := n.Add(at.name+".product", ir.Mul{}, n.Add(at.name+".activation", n.activation, both[0]), both[1])
	return n.linear(at.sub(".down", ".down_proj"), h, n.hidden, n.inner, c.mlpBias)
}

// branch is one of the layers that read the same input.
type branch struct {
	name    string
	outputs weights.Axis
}

// fanOut applies each branch to x. A family that joins their weights stores them under the name whole.
func (c *decoder) fanOut(n *net, at layer, x *ir.Node, whole string, bias bool, branches ...branch) (results []*ir.Node) {
	if c.joined {
		return n.joinedLinears(at.sub(".", "."+whole), x, branches)
	}
	for _, b := range branches {
		results = append(results, n.linear(at.sub("."+b.name, "."+b.name+"_proj"), x, b.outputs, n.hidden, bias))
	}
	return results
}
