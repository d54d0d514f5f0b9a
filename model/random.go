package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// randomPrefix starts the name of a model with seeded weights, which needs no download.
const randomPrefix = "random:"

// randomConfig returns the config of a well-known shape.
func randomConfig(name string) (config, error) {
	shape := func(vocab, hidden, inner, layers, heads, kvHeads, positions int, theta float32, tied bool) family {
		c := newLlama()
		c.Vocab, c.Hidden, c.Inner, c.Layers, c.Heads, c.KVHeads = vocab, hidden, inner, layers, heads, &kvHeads
		c.Positions, c.Theta, c.Tied, c.Epsilon = positions, &theta, tied, 1e-5
		return c
	}
	shapes := map[string]family{
		"llama3-8b":    shape(128256, 4096, 14336, 32, 32, 8, 8192, 5e5, false),
		"llama3.2-1b":  shape(128256, 2048, 8192, 16, 32, 8, 131072, 5e5, true),
		"llama2-7b":    shape(32000, 4096, 11008, 32, 32, 32, 4096, 1e4, false),
		"smollm2-135m": shape(49152, 576, 1536, 30, 9, 3, 8192, 1e5, true),
		"tiny":         shape(512, 64, 160, 2, 4, 2, 4096, 1e4, true),
		"gpt2":         newGPT2(),
	}
	f := shapes[strings.ToLower(name)]
	if f == nil {
		return config{}, fmt.Errorf("there is no model %s%s: the shapes are %s", randomPrefix, name, strings.Join(slices.Sorted(maps.Keys(shapes)), ", "))
	}
	c, k := config{family: f, modelType: "llama"}, &checker{}
	if _, ok := f.(*gpt2); ok {
		c.modelType = "gpt2"
	}
	c.outline = f.outline(k)
	return c, k.err
}
