package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// normAxes reads the attributes that both kinds of layer norm have.
func (l *lowering) normAxes(x *value) (axes []int, epsilon float32) {
	attr(l, "stash_type", 1) // statistics are f32 whatever it says
	return identity(x.rank())[x.axis(attr(l, "axis", -1)):], l.float("epsilon", 1e-5)
}

// inverseRoot returns 1 / √(mean(x²) + epsilon).
func (l *lowering) inverseRoot(x *value, axes []int, epsilon float32) *value {
	squares := l.mean(l.apply(network.F32, square(ir.Arg(0)), x), axes)
	return l.apply(network.F32, ir.Num(1).Div(ir.Arg(0).Add(ir.Num(epsilon)).Do(ir.Sqrt)), squares)
}

func lowerLayerNorm(l *lowering) []*value {
	x, weight, bias := l.in(0), l.in(1), l.optional(2)
	axes, epsilon := l.normAxes(x)
	if bias == nil {
		bias = l.expand(l.floats([]float32{0}), weight.shape)
	}
	mean := l.mean(l.cast(x, network.F32), axes)
	centred := l.apply(network.F32, ir.Arg(0).Sub(ir.Arg(1)), x, mean)
	gain := l.inverseRoot(centred, axes, epsilon)
	y := l.apply(x.elem, ir.Arg(0).Mul(ir.Arg(1)).Mul(ir.Arg(2)).Add(ir.Arg(3)), centred, gain, weight, bias)
	if row := x.shape[axes[0]:]; len(row) == 1 && slices.Equal(weight.shape, row) && slices.Equal(bias.shape, row) {
		y = l.shaped(x.elem, l.emit(ir.LayerNorm{Epsilon: epsilon}, l.plain(x), l.plain(weight), l.plain(bias)), x.shape...)
	}
	return []*value{y, mean, gain}
}

func lowerRMSNorm(l *lowering) *value {
	x, weight := l.in(0), l.in(1)
	axes, epsilon := l.normAxes(x)
	if len(axes) == 1 && slices.Equal(weight.shape, x.shape[axes[0]:]) {
		return l.shaped(weight.elem, l.emit(ir.RMSNorm{Epsilon: epsilon}, l.plain(x), l.plain(weight)), x.shape...)
	}
	return l.apply(weight.elem, ir.Arg(0).Mul(ir.Arg(1)).Mul(ir.Arg(2)), x, l.inverseRoot(x, axes, epsilon), weight)
}

func lowerBatchNorm(l *lowering) *value {
	x, epsilon := l.in(0), l.float("epsilon", 1e-5)
	if l.float("momentum", 0.9); l.flag("training_mode") {
		failf("training mode is not supported")
	}
	channel := func(i int) *value { return l.along(l.in(i), min(x.axis(-1), 1), x.rank()) }
	gain := l.apply(network.F32, ir.Arg(0).Div(ir.Arg(1).Add(ir.Num(epsilon)).Do(ir.Sqrt)), channel(1), channel(4))
	return l.apply(x.elem, ir.Arg(0).Sub(ir.Arg(1)).Mul(ir.Arg(2)).Add(ir.Arg(3)), x, channel(3), gain, channel(2))
}
