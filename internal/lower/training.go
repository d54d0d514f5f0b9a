package lower

import (
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// The operators that exist only inside a trainer.
const (
	// Narrow (x) rounds floats to the type "to", but they keep their own. It leaves integers and quantized values alone.
	Narrow = "vkquant.Narrow"
	// BatchStatistics is BatchNormalization as PyTorch trains it. It updates its mean and variance, which are mutable.
	BatchStatistics = "vkquant.BatchStatistics"
)

func lowerNarrow(l *lowering) *value {
	x, to := l.in(0), network.Elem(attr(l, "to", 0))
	quantized := func(n *ir.Node) bool { return n != nil && n.Type.Format.Quantized() }
	if !x.elem.IsFloat() || x.packed != nil || quantized(x.node) || quantized(x.stored) {
		return x
	}
	return l.apply(x.elem, ir.Arg(0).As(to.DType()), x)
}

func lowerBatchStatistics(l *lowering) *value {
	x, epsilon, momentum := l.in(0), l.float("epsilon", 1e-5), l.float("momentum", 0.9)
	axes := without(identity(x.rank()), []int{x.axis(1)})
	count := float32(ir.Count(permuted(x.shape, axes)))
	if l.flag("training_mode"); count < 2 {
		failf("a batch of shape %v has one value for each channel, which gives no variance", x.shape)
	}
	centred, mean := l.centre(x, axes)
	variance := l.mean(l.apply(network.F32, square(ir.Arg(0)), centred), axes)
	follow := func(input int, batch *value, times float32) {
		next := ir.Arg(0).Mul(ir.Num(momentum)).Add(ir.Arg(1).Mul(ir.Num((1 - momentum) * times)))
		l.update(l.in(input), l.apply(network.F32, next, l.channel(input, x), batch))
	}
	follow(3, mean, 1)
	follow(4, variance, count/(count-1))
	gain := l.apply(network.F32, ir.Num(1).Div(ir.Arg(0).Add(ir.Num(epsilon)).Do(ir.Sqrt)), variance)
	return l.normalized(x.elem, centred, gain, l.channel(1, x), l.channel(2, x))
}
