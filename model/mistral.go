package model

// mistral is Llama with a sliding window, in every layer unless layer_types says otherwise, as Ministral's does.
type mistral struct {
	decoder
	windowKeys
}

func newMistral() *mistral {
	return &mistral{
		decoder{Vocab: 32000, Hidden: 4096, Inner: 14336, Layers: 32, Heads: 32, KVHeads: new(8), Positions: 131072, Activation: "silu", Epsilon: 1e-6},
		windowKeys{Window: new(4096)},
	}
}

func (c *mistral) outline(k *checker) outline {
	c.variant = variant{windows: c.check(k, c.Layers, everyLayer)}
	return c.decoder.outline(k)
}
