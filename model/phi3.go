package model

// phi3 is Llama with joined matrices, a sliding window, and heads that may turn only in part. It includes Phi-3.5 and Phi-4.
type phi3 struct {
	decoder
	Window *int `json:"sliding_window"`
}

func newPhi3() *phi3 {
	return &phi3{decoder: decoder{
		Vocab: 32064, Hidden: 3072, Inner: 8192, Layers: 32, Heads: 32, Positions: 4096, Activation: "silu", Epsilon: 1e-5,
		ropeKeys: ropeKeys{OriginalPositions: 4096},
	}}
}

func (c *phi3) outline(k *checker) outline {
	c.variant = variant{joined: true, windows: windowKeys{Window: c.Window}.check(k, c.Layers, everyLayer)}
	o, r := c.sizes(k), c.settings(k)
	if kind := r.kind(); kind == "su" || kind == "yarn" { // LongRoPE's names in the first checkpoints
		r.Type = "longrope"
	}
	o.rope = c.rotary(k, r, &o, true)
	return o
}
