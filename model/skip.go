package model

import (
	"fmt"
	"path"
	"slices"
	"strings"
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
		if matchParts(pattern, l.name+suffix) || matchParts(pattern, l.stored+suffix) {
			s.matched[i], found = true, true
		}
	}
	return found
}

// matchParts matches a glob against each run of a name's dotted parts, so that layers.1 does not take in layers.10.
func matchParts(pattern, name string) bool {
	parts := strings.Split(name, ".")
	for first := range parts {
		for last := first; last < len(parts); last++ {
			if ok, _ := path.Match(strings.TrimSpace(pattern), strings.Join(parts[first:last+1], ".")); ok {
				return true
			}
		}
	}
	return false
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
