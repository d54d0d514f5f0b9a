package model

import (
	"cmp"
	"math"
)

// gemma3 is the config of Gemma 3's text model. Most layers have a sliding window, and a RoPE table of their own.
// Its attn_logit_softcapping is left over from Gemma 2, and transformers does not apply it.
type gemma3 struct {
	decoder
	windowKeys
	HiddenActivation string   `json:"hidden_activation"`
	AttentionBias    bool     `json:"attention_bias"`
	QueryScalar      float64  `json:"query_pre_attn_scalar"`
	Pattern          int      `json:"sliding_window_pattern"`
	LocalTheta       float32  `json:"rope_local_base_freq"`
	LogitCap         *float32 `json:"final_logit_softcapping"`
	Bidirectional    bool     `json:"use_bidirectional_attention"`
}

func newGemma3() *gemma3 {
	return &gemma3{
		decoder: decoder{
			Vocab: 262208, Hidden: 2304, Inner: 9216, Layers: 26, Heads: 8, KVHeads: new(4), HeadDim: new(256), Positions: 131072,
			Epsilon: 1e-6, Tied: true, ropeKeys: ropeKeys{Theta: new(float32(1e6))},
		},
		windowKeys: windowKeys{Window: new(4096)}, HiddenActivation: "gelu_pytorch_tanh", QueryScalar: 256, Pattern: 6, LocalTheta: 1e4,
	}
}

func (c *gemma3) outline(k *checker) outline {
	if c.Bidirectional {
		k.failf("use_bidirectional_attention is true, and only causal attention is supported")
	}
	k.activation("hidden_activation", c.HiddenActivation)
	k.positive("query_pre_attn_scalar", c.QueryScalar)
	k.positive("rope_local_base_freq", float64(c.LocalTheta))
	if c.Window == nil {
		k.failf("sliding_window is null, and Gemma 3 needs one")
	}
	pattern := k.axis("sliding_window_pattern", c.Pattern).Size
	c.Activation, c.variant = c.HiddenActivation, variant{
		qkvBias: c.AttentionBias, outBias: c.AttentionBias, headNorms: true, outputNorms: true, lessOne: true,
		embedScale: float32(math.Sqrt(float64(c.Hidden))), scoreScale: float32(1 / math.Sqrt(c.QueryScalar)),
		windows: c.check(k, c.Layers, func(layer int) bool { return (layer+1)%pattern != 0 }),
	}
	if c.LogitCap != nil {
		c.logitCap = *c.LogitCap
		k.positive("final_logit_softcapping", float64(c.logitCap))
	}

	if c.Parameters.kind() != "default" || c.Parameters.Theta != nil {
		k.failf("rope_parameters must be keyed by full_attention and sliding_attention for Gemma 3")
	}
	full, local := *cmp.Or(c.Parameters.Full, &ropeSettings{}), *cmp.Or(c.Parameters.Sliding, &ropeSettings{})
	full.key, local.key, local.Theta = "rope_parameters.full_attention", "rope_parameters.sliding_attention", cmp.Or(local.Theta, &c.LocalTheta)
	if scaling := c.Scaling; !scaling.empty() {
		scaling.key, scaling.Theta = "rope_scaling", cmp.Or(scaling.Theta, full.Theta)
		full = scaling
	}
	if full.kind() == "longrope" || local.kind() == "longrope" {
		k.failf("the rope_type is longrope, which is not supported for Gemma 3")
	}
	o := c.sizes(k)
	o.rope, o.localRope = c.rotary(k, full, &o, false), c.rotary(k, local, &o, false)
	return o
}

// gemma3Multimodal is a Gemma 3 that also reads images, of which only the text model is used.
type gemma3Multimodal struct {
	Text gemma3 `json:"text_config"`
	Tied bool   `json:"tie_word_embeddings"`
}

func newGemma3Multimodal() *gemma3Multimodal {
	return &gemma3Multimodal{Text: *newGemma3(), Tied: true}
}

func (c *gemma3Multimodal) outline(k *checker) outline {
	c.Text.Tied, c.Text.LogitCap = c.Tied, nil // transformers gives this model a head of its own, with no cap
	o := c.Text.outline(k)
	o.unread = []string{"vision_tower.", "multi_modal_projector.", "model.vision_tower.", "model.multi_modal_projector."}
	return o
}

func (c *gemma3Multimodal) build(n *net) {
	// Some versions of transformers save the names that the model has in memory, and not the published ones.
	const inMemory = "model.language_model."
	if n.has(inMemory+"norm.weight", n.hidden) {
		c.Text.buildUnder(n, inMemory)
		return
	}
	n.headAt.stored = "language_model.lm_head"
	c.Text.buildUnder(n, "language_model.model.")
}
