package lower

import (
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// Narrow (x) exists only inside a trainer. It rounds floats to the type "to", but they keep their own.
// It leaves integers and quantized values alone.
const Narrow = "vkquant.Narrow"

func lowerNarrow(l *lowering) *value {
	x, to := l.in(0), network.Elem(attr(l, "to", 0))
	quantized := func(n *ir.Node) bool { return n != nil && n.Type.Format.Quantized() }
	if !x.elem.IsFloat() || x.packed != nil || quantized(x.node) || quantized(x.stored) {
		return x
	}
	return l.apply(x.elem, ir.Arg(0).As(to.DType()), x)
}
