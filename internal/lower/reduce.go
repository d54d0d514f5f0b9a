package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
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

// product multiplies over axes, which keep a size of 1. Devices have no such reduction, so it multiplies halves.
func (l *lowering) product(x *value, axes []int) *value {
	for _, axis := range axes {
		if x.shape[axis] == 0 { // as the leading sizes of a shape may be
			return l.expand(l.cast(l.floats([]float32{1}), x.elem), kept(x.shape, axes))
		}
		for x.shape[axis] > 1 {
			half := codec.CeilDiv(x.shape[axis], 2)
			x = l.arithmetic(ir.Product, l.slice(x, axis, 0, half), l.rearranged(x, 1, func(axes []ir.Axis) { axes[axis].Start, axes[axis].Size = half, half }))
		}
	}
	return x
}

// kept returns a shape with sizes of 1 on some axes.
func kept(shape, axes []int) []int {
	shape = slices.Clone(shape)
	for _, axis := range axes {
		shape[axis] = 1
	}
	return shape
}

// reducing returns the operator that reads which axes to combine, and whether they stay.
func reducing(combine func(l *lowering, x *value, axes []int) *value) func(*lowering) *value {
	return func(l *lowering) *value {
		x, keeps, idles := l.in(0), attr(l, "keepdims", 1) != 0, l.flag("noop_with_empty_axes")
		axes := distinct(l.list("axes"), x.rank())
		if len(axes) == 0 && !idles {
			axes = identity(x.rank())
		}
		y := l.cast(combine(l, x, axes), x.elem)
		if keeps {
			return y
		}
		return l.reshape(y, without(x.shape, axes))
	}
}

// reduction returns the operator that reduces before(x), and gives after of that and the count. Either may be nil.
func reduction(r ir.Reduction, before func(x expr) expr, after func(result, count expr) expr) func(*lowering) *value {
	return reducing(func(l *lowering, x *value, axes []int) *value {
		y := x
		if before != nil {
			y = l.apply(network.F32, before(ir.Arg(0)), x)
		}
		if y = l.reduce(r, y, axes); after != nil {
			y = l.apply(x.elem, after(ir.Arg(0), countOf(x, axes)), y)
		}
		return y
	})
}

// toEnd returns the order of axes that moves one to the end.
func toEnd(axis, rank int) []int { return append(slices.Delete(identity(rank), axis, axis+1), axis) }

// argMax returns where on an axis, which keeps a size of 1, the first greatest value is.
func (l *lowering) argMax(x *value, axis int) *value {
	rows := l.matrix(transposed(l.cast(x, network.F32), toEnd(axis, x.rank())...), x.rank()-1)
	return l.shaped(network.Int64, l.emit(ir.ArgMax{}, l.plain(rows)), kept(x.shape, []int{axis})...)
}

// flipped reverses an axis.
func (l *lowering) flipped(x *value, axis int) *value {
	return l.rearranged(x, 0, func(axes []ir.Axis) { axes[axis].Start, axes[axis].Step = x.shape[axis]-1, -1 })
}

func lowerArgMax(l *lowering, x *value) (y *value) {
	axis := x.axis(attr(l, "axis", 0))
	if l.flag("select_last_index") {
		y = l.apply(network.Int64, ir.Num(float32(x.shape[axis]-1)).Sub(ir.Arg(0)), l.argMax(l.flipped(x, axis), axis))
	} else {
		y = l.argMax(x, axis)
	}
	if attr(l, "keepdims", 1) != 0 {
		return y
	}
	return l.reshape(y, without(x.shape, []int{axis}))
}

func lowerHardmax(l *lowering) *value {
	x := l.in(0)
	axes := l.softmaxAxes(x)
	rows := l.reshape(x, []int{ir.Count(x.shape[:axes[0]]), ir.Count(permuted(x.shape, axes)), ir.Count(x.shape[axes[0]+len(axes):])})
	return l.reshape(l.apply(x.elem, ir.Arg(0).Do(ir.Equal, ir.Arg(1)), l.argMax(rows, 1), l.indices(rows.shape[1], 1, 3)), x.shape)
}

// lowerCumSum adds copies that are shifted by each power of two.
func lowerCumSum(l *lowering) *value {
	x, direction := l.in(0), -1
	axis := x.axis(only(l.ints(l.in(1))))
	if l.flag("reverse") {
		direction = 1
	}
	shifted := func(by int) *value {
		return l.rearranged(x, 0, func(axes []ir.Axis) { axes[axis].Start = direction * by })
	}
	if l.flag("exclusive") {
		x = shifted(1)
	}
	for by := 1; by < x.shape[axis]; by *= 2 {
		x = l.arithmetic(ir.Plus, x, shifted(by))
	}
	return x
}

func (l *lowering) softmaxAxes(x *value) []int {
	if l.net.Opset < 13 {
		return identity(x.rank())[x.axis(attr(l, "axis", 1)):]
	}
	return []int{x.axis(attr(l, "axis", -1))}
}

func lowerSoftmax(l *lowering, log bool) *value {
	x := l.in(0)
	axes := l.softmaxAxes(x)
	// The result does not depend on the shift, so it takes no gradient.
	peak, shifted := l.reduce(ir.Greatest, x, axes), ir.Arg(0).Sub(ir.Arg(1).Do(ir.Through, ir.Num(0)))
	powers := l.apply(x.elem, shifted.Do(ir.Exp), x, peak)
	total := l.reduce(ir.Sum, powers, axes)
	if log {
		return l.apply(x.elem, shifted.Sub(ir.Arg(2).Do(ir.Log)), x, peak, total)
	}
	return l.apply(x.elem, ir.Arg(0).Div(ir.Arg(1)), powers, total)
}
