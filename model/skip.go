package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/glob"
)

// skips holds the patterns of Options.Skip, and which of them have matched.
type skips struct {
	patterns []string
	matched  []bool
}

func newSkips(patterns []string) skips { return skips{patterns, make([]bool, len(patterns))} }

// match reports whether a pattern matches either name of a layer's tensor.
func (s skips) match(l layer, suffix string) (found bool) {
	for i, pattern := range s.patterns {
		if glob.Match(pattern, l.name+suffix) || glob.Match(pattern, l.stored+suffix) {
			s.matched[i], found = true, true
		}
	}
	return found
}

// check reports a pattern that matched nothing, which is probably misspelt.
func (s skips) check(weights []Weight) error {
	i := slices.Index(s.matched, false)
	if i < 0 {
		return nil
	}
	example := weights[slices.IndexFunc(weights, func(w Weight) bool { return w.Name == "layers.0.mlp.down.weight" })]
	head := "head, lm_head, "
	if slices.ContainsFunc(weights, func(w Weight) bool { return w.Name == "type.weight" }) {
		head = "" // an encoder has none
	}
	return fmt.Errorf("the skip pattern %q matches no layer: names look like %s%s and %s, and * stands for any text",
		s.patterns[i], head, strings.TrimSuffix(example.Name, ".weight"), strings.TrimSuffix(example.Stored, ".weight"))
}
