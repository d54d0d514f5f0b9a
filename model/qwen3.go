package model

// qwen3 is Qwen2 with a norm on each head of the queries and keys, in place of the biases.
type qwen3 struct {
	qwen2
	AttentionBias bool `json:"attention_bias"`
}

func newQwen3() *qwen3 {
	c := &qwen3{qwen2: *newQwen2()}
	c.HeadDim = new(128)
	return c
}

func (c *qwen3) outline(k *checker) outline {
	c.variant = variant{qkvBias: c.AttentionBias, outBias: c.AttentionBias, headNorms: true, windows: c.laterWindows(k)}
	return c.decoder.outline(k)
}
