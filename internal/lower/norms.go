package lower

import (
	"cmp"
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

func (l *lowering) centre(x *value, axes []int) (centred, mean *value) {
	mean = l.mean(l.cast(x, network.F32), axes)
	return l.apply(network.F32, ir.Arg(0).Sub(ir.Arg(1)), x, mean), mean
}

func (l *lowering) normalized(elem network.Elem, centred, gain, weight, bias *value) *value {
	return l.apply(elem, ir.Arg(0).Mul(ir.Arg(1)).Mul(ir.Arg(2)).Add(ir.Arg(3)), centred, gain, weight, bias)
}

func lowerLayerNorm(l *lowering) []*value {
	x, weight, bias := l.in(0), l.in(1), l.optional(2)
	axes, epsilon := l.normAxes(x)
	if bias == nil {
		bias = l.expand(l.floats([]float32{0}), weight.shape)
	}
	centred, mean := l.centre(x, axes)
	gain := l.inverseRoot(centred, axes, epsilon)
	y := l.normalized(x.elem, centred, gain, weight, bias)
	if len(axes) == 1 {
		y = cmp.Or(l.layerNorm(x, weight, bias, epsilon), y)
	}
	return []*value{y, mean, gain}
}

// layerNorm returns the norm of x's rows as one op, or nil if the weight or the bias is not such a row.
func (l *lowering) layerNorm(x, weight, bias *value, epsilon float32) *value {
	if row := x.shape[x.axis(-1):]; !slices.Equal(weight.shape, row) || !slices.Equal(bias.shape, row) {
		return nil
	}
	return l.shaped(x.elem, l.emit(ir.LayerNorm{Epsilon: epsilon}, l.plain(x), l.plain(weight), l.plain(bias)), x.shape...)
}

func lowerRMSNorm(l *lowering) *value {
	x, weight := l.in(0), l.in(1)
	axes, epsilon := l.normAxes(x)
	if len(axes) == 1 && slices.Equal(weight.shape, x.shape[axes[0]:]) {
		return l.shaped(weight.elem, l.emit(ir.RMSNorm{Epsilon: epsilon}, l.plain(x), l.plain(weight)), x.shape...)
	}
	return l.apply(weight.elem, ir.Arg(0).Mul(ir.Arg(1)).Mul(ir.Arg(2)), x, l.inverseRoot(x, axes, epsilon), weight)
}

// channel returns an input that has one value for each of x's channels, lying along them.
func (l *lowering) channel(i int, x *value) *value {
	v := l.along(l.in(i), min(x.axis(-1), 1), x.rank())
	if ir.Count(v.shape) != ir.Count(x.shape[1:min(x.rank(), 2)]) {
		failf("%s of shape %v does not fit the channels of %v", l.node.Input(i), l.in(i).shape, x.shape)
	}
	return v
}

func lowerBatchNorm(l *lowering) []*value {
	x, epsilon, momentum := l.in(0), l.float("epsilon", 1e-5), l.float("momentum", 0.9)
	mean, variance := l.channel(3, x), l.channel(4, x)
	var running []*value
	if l.flag("training_mode") {
		axes := without(identity(x.rank()), []int{1})
		centred, batchMean := l.centre(x, axes)
		mean, variance = batchMean, l.mean(l.apply(network.F32, square(ir.Arg(0)), centred), axes)
		for i, batch := range []*value{mean, variance} {
			old := l.in(3 + i)
			running = append(running, l.apply(old.elem, ir.Arg(0).Mul(ir.Num(momentum)).Add(ir.Arg(1).Mul(ir.Num(1-momentum))), old, l.reshape(batch, old.shape)))
		}
	}
	gain := l.apply(network.F32, ir.Arg(0).Div(ir.Arg(1).Add(ir.Num(epsilon)).Do(ir.Sqrt)), l.channel(1, x), variance)
	y := l.apply(x.elem, ir.Arg(0).Sub(ir.Arg(1)).Mul(ir.Arg(2)).Add(ir.Arg(3)), x, mean, gain, l.channel(2, x))
	return append([]*value{y}, running...)
}

func lowerInstanceNorm(l *lowering) *value {
	x := l.in(0)
	centred, _ := l.centre(x, spatial(x))
	return l.normalized(x.elem, centred, l.inverseRoot(centred, spatial(x), l.float("epsilon", 1e-5)), l.channel(1, x), l.channel(2, x))
}

func lowerGroupNorm(l *lowering) *value {
	x, groups := l.in(0), attr(l, "num_groups", 0)
	if attr(l, "stash_type", 1); groups < 1 || x.shape[x.axis(1)]%groups != 0 {
		failf("the channels of %v do not divide into %d groups", x.shape, groups)
	}
	size, axes := x.shape[1]/groups, []int{2, 3}
	grouped := func(i int) *value {
		if l.net.Opset < 21 { // where each group has one weight and bias
			return l.reshape(l.in(i), []int{groups, 1, 1})
		}
		return l.reshape(l.in(i), []int{groups, size, 1})
	}
	centred, _ := l.centre(l.reshape(x, []int{x.shape[0], groups, size, ir.Count(x.shape[2:])}), axes)
	return l.reshape(l.normalized(x.elem, centred, l.inverseRoot(centred, axes, l.float("epsilon", 1e-5)), grouped(1), grouped(2)), x.shape)
}

func lowerLpNorm(l *lowering) *value {
	x, p := l.in(0), attr(l, "p", 2)
	if p != 1 && p != 2 {
		failf("p must be 1 or 2, not %d", p)
	}
	norm := l.norm(x, p, func(powers *value) *value { return l.reduce(ir.Sum, powers, []int{x.axis(attr(l, "axis", -1))}) })
	return l.apply(x.elem, ir.Arg(1).Do(ir.Choose, ir.Arg(0).Div(ir.Arg(1)), ir.Num(0)), x, norm)
}

// norm returns the pth root of what sum makes of |x|ᵖ.
func (l *lowering) norm(x *value, p int, sum func(powers *value) *value) *value {
	if p < 1 {
		failf("p must be positive, not %d", p)
	}
	power, root := ir.Arg(0).Do(ir.Magnitude).Do(ir.Power, ir.Num(float32(p))), ir.Arg(0).Do(ir.Power, ir.Num(1/float32(p)))
	if p == 2 {
		power, root = square(ir.Arg(0)), ir.Arg(0).Do(ir.Sqrt)
	}
	return l.apply(x.elem, root, sum(l.apply(network.F32, power, x)))
}

func lowerLRN(l *lowering) *value {
	x, size := l.in(0), attr(l, "size", 0)
	sums := l.poolAlong(l.apply(network.F32, square(ir.Arg(0)), x), x.axis(1), slide{size, 1, 1, (size - 1) / 2, size / 2}, ir.Sum)
	base := ir.Arg(1).Mul(ir.Num(l.float("alpha", 1e-4) / float32(size))).Add(ir.Num(l.float("bias", 1)))
	return l.apply(x.elem, ir.Arg(0).Div(base.Do(ir.Power, ir.Num(l.float("beta", 0.75)))), x, sums)
}
