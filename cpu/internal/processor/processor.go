// Package processor asks the processor what it is.
package processor

import (
	"cmp"
	"runtime"
	"strings"
)

// Name returns the processor's own name, or its architecture where it has none.
func Name() string {
	return cmp.Or(strings.Join(strings.Fields(brand()), " "), runtime.GOARCH+" processor")
}
