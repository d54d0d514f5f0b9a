package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// reduce combines axes, which keep a size of 1. The result is a float, whatever x is.
func (l *lowering) reduce(r ir.Reduction, x *value, axes []int) *value {
	if !x.elem.IsFloat() {
		x = l.cast(x, network.F32)
	}
	n := l.laid(x, x.order)
	for hi := x.rank(); hi > 0; hi-- {
		lo := hi
		for lo > 0 && slices.Contains(axes, x.order[lo-1]) {
			lo--
		}
		if lo < hi {
			n, hi = l.emit(ir.Reduce{Reduction: r, Lo: lo, Hi: hi}, n), lo
		}
	}
	return held(x.elem, n, x.order)
}

func countOf(x *value, axes []int) expr { return ir.Num(float32(ir.Count(permuted(x.shape, axes)))) }

func (l *lowering) mean(x *value, axes []int) *value {
	return l.apply(x.elem, ir.Arg(0).Div(countOf(x, axes)), l.reduce(ir.Sum, x, axes))
}

// reduction returns the operator that reduces before(x), and gives after of that and the count. Either may be nil.
func reduction(r ir.Reduction, before func(x expr) expr, after func(result, count expr) expr) func(*lowering) *value {
	return func(l *lowering) *value {
		x, keeps, idles := l.in(0), attr(l, "keepdims", 1) != 0, l.flag("noop_with_empty_axes")
		axes, y := distinct(l.list("axes", 1), x.rank()), x
		if len(axes) == 0 && !idles {
			axes = identity(x.rank())
		}
		if before != nil {
			y = l.apply(network.F32, before(ir.Arg(0)), x)
		}
		if y = l.reduce(r, y, axes); after != nil {
			y = l.apply(x.elem, after(ir.Arg(0), countOf(x, axes)), y)
		}
		if y = l.cast(y, x.elem); keeps {
			return y
		}
		return l.reshape(y, without(x.shape, axes))
	}
}

// toEnd returns the order of axes that moves one to the end.
func toEnd(axis, rank int) []int { return append(slices.Delete(identity(rank), axis, axis+1), axis) }

func lowerArgMax(l *lowering) *value {
	x := l.cast(l.in(0), network.F32)
	axis, fromEnd := x.axis(attr(l, "axis", 0)), l.flag("select_last_index")
	length, shape := x.shape[axis], without(x.shape, []int{axis})
	if fromEnd {
		x = l.rearranged(x, 0, func(axes []ir.Axis) { axes[axis].Start, axes[axis].Step = length-1, -1 })
	}
	if attr(l, "keepdims", 1) != 0 {
		shape = slices.Insert(shape, axis, 1)
	}
	rows := l.matrix(transposed(x, toEnd(axis, x.rank())...), x.rank()-1)
	y := l.shaped(network.Int64, l.emit(ir.ArgMax{}, l.plain(rows)), shape...)
	if fromEnd {
		return l.apply(y.elem, ir.Num(float32(length-1)).Sub(ir.Arg(0)), y)
	}
	return y
}

// lowerCumSum multiplies by a triangle of ones.
func lowerCumSum(l *lowering) *value {
	x := l.in(0)
	axis := x.axis(only(l.ints(l.in(1))))
	from, to, counts := ir.Arg(0), ir.Arg(1), atMost
	if l.flag("reverse") {
		from, to = to, from
	}
	if l.flag("exclusive") {
		counts = func(a, b expr) expr { return a.Do(ir.Below, b) }
	}
	triangle := l.apply(x.elem, counts(from, to), l.indices(x.shape[axis], 0, 2), l.indices(x.shape[axis], 1, 2))
	order := toEnd(axis, x.rank())
	return transposed(l.matMul(transposed(x, order...), triangle), inverse(order)...)
}

func lowerSoftmax(l *lowering, log bool) *value {
	x := l.in(0)
	axes := []int{x.axis(attr(l, "axis", -1))}
	if l.net.Opset < 13 {
		axes = identity(x.rank())[x.axis(attr(l, "axis", 1)):]
	}
	// The result does not depend on the shift, so it takes no gradient.
	peak, shifted := l.reduce(ir.Greatest, x, axes), ir.Arg(0).Sub(ir.Arg(1).Do(ir.Through, ir.Num(0)))
	powers := l.apply(x.elem, shifted.Do(ir.Exp), x, peak)
	total := l.reduce(ir.Sum, powers, axes)
	if log {
		return l.apply(x.elem, shifted.Sub(ir.Arg(2).Do(ir.Log)), x, peak, total)
	}
	return l.apply(x.elem, ir.Arg(0).Div(ir.Arg(1)), powers, total)
}
