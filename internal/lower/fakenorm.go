package lower

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// lowerTrainBatchNorm keeps the unbiased variance, as PyTorch does. Statistics that are not finite leave the stored ones as they were.
func lowerTrainBatchNorm(l *lowering) *value {
	const stepInput = 5
	x, epsilon, momentum := l.cast(l.in(0), network.F32), l.float("epsilon", 1e-5), l.float("momentum", 0.9)
	channel := func(i int) *value { return l.along(l.in(i), x.axis(1), x.rank()) }
	training := l.floats([]float32{1})
	if l.optional(stepInput) != nil {
		training = l.during(stepInput, 0, attr(l, "freeze", math.MaxInt))
	}
	axes := slices.Delete(identity(x.rank()), x.axis(1), 2)
	count := float32(ir.Count(permuted(x.shape, axes)))
	if l.flag("training_mode"); count < 2 {
		failf("a batch of shape %v has one value for each channel, which gives no variance", x.shape)
	}
	mean := l.mean(x, axes)
	variance := l.mean(l.apply(network.F32, square(ir.Arg(0).Sub(ir.Arg(1))), x, mean), axes)
	track := func(input int, now *value, correction float32) *value {
		operands := []*value{channel(input), now, training}
		moved := ir.Arg(0).Mul(ir.Num(momentum)).Add(ir.Arg(1).Mul(ir.Num(correction * (1 - momentum))))
		l.update(l.in(input), l.apply(network.F32, ir.Arg(2).Mul(isFinite(moved)).Do(ir.Choose, moved, ir.Arg(0)), operands...))
		return l.apply(network.F32, ir.Arg(2).Do(ir.Choose, ir.Arg(1), ir.Arg(0)), operands...)
	}
	mean, variance = track(3, mean, 1), track(4, variance, count/(count-1))
	gain := l.apply(network.F32, ir.Arg(0).Div(ir.Arg(1).Add(ir.Num(epsilon)).Do(ir.Sqrt)), channel(1), variance)
	return l.apply(l.in(0).elem, ir.Arg(0).Sub(ir.Arg(1)).Mul(ir.Arg(2)).Add(ir.Arg(3)), x, mean, gain, channel(2))
}
