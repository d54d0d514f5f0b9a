package lower

import (
	"maps"
	"slices"
)

func Operators() []string { return slices.Sorted(maps.Keys(operators())) }
