// Package glob matches patterns against the names of layers and tensors.
package glob

import (
	"path"
	"strings"
)

// Match matches a glob against each run of a name's parts, which dots or slashes divide, so that layers.1 does not take in layers.10.
func Match(pattern, name string) bool {
	dotted := func(s string) string { return strings.ReplaceAll(s, "/", ".") }
	pattern, parts := dotted(strings.TrimSpace(pattern)), strings.Split(dotted(name), ".")
	for first := range parts {
		for last := first; last < len(parts); last++ {
			if ok, _ := path.Match(pattern, strings.Join(parts[first:last+1], ".")); ok {
				return true
			}
		}
	}
	return false
}
