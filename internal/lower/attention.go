package lower

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// heads returns an input of an Attention as [batch, heads, length, size], in f32.
func (l *lowering) heads(input int, attribute string) *value {
	x, count := l.cast(l.in(input), network.F32), attr(l, attribute, 0)
	switch {
	case x.rank() == 4:
		return x
	case x.rank() != 3 || count < 1:
		failf("the shape %v needs four axes, or three and %s", x.shape, attribute)
	}
	return transposed(l.reshape(x, []int{x.shape[0], x.shape[1], count, x.shape[2] / count}), 0, 2, 1, 3)
}

func lowerAttention(l *lowering) *value {
	if slices.ContainsFunc(l.node.Inputs[min(len(l.node.Inputs), 4):], func(name string) bool { return name != "" }) {
		failf("a cache of past keys is not supported")
	}
	// Softmax is f32 whatever is asked, and the scores are no output.
	attr(l, "softmax_precision", 0)
	attr(l, "qk_matmul_output_mode", 0)
	q, k, v := l.heads(0, "q_num_heads"), l.heads(1, "kv_num_heads"), l.heads(2, "kv_num_heads")
	if k.node == nil || q.shape[1]%k.shape[1] != 0 || !slices.Equal(k.shape[:3], v.shape[:3]) {
		failf("the queries %v, keys %v and values %v do not fit", q.shape, k.shape, v.shape)
	}
	shared := func(x *value) *value { return l.repeated(x, 1, q.shape[1]/k.shape[1], true) }
	score := ir.Arg(0).Mul(ir.Num(l.float("scale", float32(1/math.Sqrt(float64(q.shape[3]))))))
	if limit := l.float("softcap", 0); limit > 0 {
		score = score.Div(ir.Num(limit)).Do(ir.Tanh).Mul(ir.Num(limit))
	}
	scores := l.masked(l.apply(network.F32, score, l.matMul(q, transposed(shared(k), 0, 1, 3, 2))))

	// A query that sees no key gives zeros.
	peak := l.reduce(ir.Greatest, scores, []int{3})
	shift := ir.Arg(1).Do(ir.Greater, ir.Num(-math.MaxFloat32)).Do(ir.Through, ir.Num(0))
	powers := l.apply(network.F32, ir.Arg(0).Sub(shift).Do(ir.Exp), scores, peak)
	shares := l.apply(network.F32, ir.Arg(0).Div(ir.Arg(1).Do(ir.Choose, ir.Arg(1), ir.Num(1))), powers, l.reduce(ir.Sum, powers, []int{3}))
	y := l.matMul(shares, shared(v))
	if l.in(0).rank() == 3 {
		y = l.reshape(transposed(y, 0, 2, 1, 3), []int{y.shape[0], y.shape[2], y.shape[1] * y.shape[3]})
	}
	return l.cast(y, l.in(0).elem)
}

// masked hides the keys that an Attention's mask and is_causal hide.
func (l *lowering) masked(scores *value) *value {
	hidden, shape := ir.Num(float32(math.Inf(-1))), scores.shape
	if mask := l.optional(3); mask != nil {
		if mask.elem == network.Bool {
			mask = l.apply(network.F32, ir.Arg(0).Do(ir.Choose, ir.Num(0), hidden), mask)
		}
		if mask = l.raised(l.cast(mask, network.F32), 4); mask.shape[3] > 1 && mask.shape[3] < shape[3] {
			mask = l.rearranged(mask, float32(math.Inf(-1)), func(axes []ir.Axis) { axes[3].Size = shape[3] })
		}
		if scores = l.arithmetic(ir.Plus, scores, mask); !slices.Equal(scores.shape, shape) {
			failf("the mask %v does not broadcast to the scores %v", mask.shape, shape)
		}
	}
	if !l.flag("is_causal") {
		return scores
	}
	return l.apply(network.F32, ir.Arg(1).Do(ir.Below, ir.Arg(2)).Do(ir.Choose, hidden, ir.Arg(0)), scores, l.indices(shape[2], 2, 4), l.indices(shape[3], 3, 4))
}
