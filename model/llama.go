package model

// llama is the config of Llama 2 and 3, and of SmolLM2.
type llama struct {
	decoder
	Window        int  `json:"sliding_window"`
	AttentionBias bool `json:"attention_bias"`
	MLPBias       bool `json:"mlp_bias"`
}

func newLlama() *llama {
	return &llama{decoder: decoder{Vocab: 32000, Hidden: 4096, Inner: 11008, Layers: 32, Heads: 32, Positions: 2048, Activation: "silu", Epsilon: 1e-6}}
}

func (c *llama) outline(k *checker) outline {
	c.variant = variant{qkvBias: c.AttentionBias, outBias: c.AttentionBias, mlpBias: c.MLPBias}
	o := c.decoder.outline(k)
	if c.Window > 0 && c.Window < o.positions.Size {
		// Llama has no window, so the config is at odds with itself from there on.
		o.positions = k.axis("sliding_window", c.Window)
	}
	return o
}
