package model

// qwen2 is Llama with biases on q, k and v, and optionally a sliding window in its later layers. It includes Qwen2.5.
type qwen2 struct {
	decoder
	windowKeys
	UseWindow  bool `json:"use_sliding_window"`
	FullLayers int  `json:"max_window_layers"`
}

func newQwen2() *qwen2 {
	return &qwen2{
		decoder:    decoder{Vocab: 151936, Hidden: 4096, Inner: 22016, Layers: 32, Heads: 32, KVHeads: new(32), Positions: 32768, Activation: "silu", Epsilon: 1e-6},
		windowKeys: windowKeys{Window: new(4096)}, FullLayers: 28,
	}
}

func (c *qwen2) outline(k *checker) outline {
	c.variant = variant{qkvBias: true, windows: c.laterWindows(k)}
	return c.decoder.outline(k)
}

func (c *qwen2) laterWindows(k *checker) layerWindows {
	if !c.UseWindow {
		c.Window = nil
	}
	return c.check(k, c.Layers, func(layer int) bool { return layer >= c.FullLayers })
}
