package model

// windowKeys says which layers attend only to the latest tokens.
type windowKeys struct {
	Window     *int     `json:"sliding_window"`
	LayerTypes []string `json:"layer_types"`
}

// layerWindows is a checked windowKeys. The zero value has no window in any layer.
type layerWindows struct {
	size    int
	sliding func(layer int) bool
}

// of returns how many tokens a layer sees, or 0 for all.
func (w layerWindows) of(layer int) int {
	if w.size == 0 || !w.sliding(layer) {
		return 0
	}
	return w.size
}

func everyLayer(int) bool { return true }

// check follows layer_types, or the family's rule if there are none.
func (c windowKeys) check(k *checker, layers int, rule func(layer int) bool) layerWindows {
	w := layerWindows{sliding: rule}
	if c.Window != nil {
		w.size = k.axis("sliding_window", *c.Window).Size
	}
	if c.LayerTypes == nil {
		return w
	}
	if len(c.LayerTypes) != layers {
		k.failf("layer_types has %d entries, but num_hidden_layers is %d", len(c.LayerTypes), layers)
	}
	for i, kind := range c.LayerTypes {
		if kind != "sliding_attention" && kind != "full_attention" {
			k.failf("layer_types has %q, and only full_attention and sliding_attention are supported", kind)
		} else if kind == "sliding_attention" && w.size == 0 {
			k.failf("layer_types gives layer %d sliding_attention, but no sliding_window is in use", i)
		}
	}
	w.sliding = func(layer int) bool { return c.LayerTypes[layer] == "sliding_attention" }
	return w
}
