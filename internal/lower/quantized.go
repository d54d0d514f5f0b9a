package lower

import (
	"cmp"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// affine is the scale and the zero point of a quantization operator, with the rank of its operand.
// Either is one value along an axis, one for each index, or one for each block of indices. The zero point may be nil.
type affine struct {
	scale, zero *value
	block       int
}

// affine shapes a scale and a zero point for x: a vector lies along the axis.
func (l *lowering) affine(x, scale, zero *value, axis, block int) affine {
	fit := func(v *value) *value {
		switch {
		case v == nil:
			return nil
		case ir.Count(v.shape) == 1:
			return l.reshape(v, slices.Repeat([]int{1}, x.rank()))
		case block == 0 && v.rank() == 1 && v.shape[0] == x.shape[x.axis(axis)]:
			return l.along(v, x.axis(axis), x.rank())
		}
		want := slices.Clone(x.shape)
		if want[x.axis(axis)] = codec.CeilDiv(want[x.axis(axis)], max(block, 1)); block < 1 || !slices.Equal(v.shape, want) {
			failf("scales or zero points of shape %v do not fit %v on axis %d with a block size of %d", v.shape, x.shape, axis, block)
		}
		return v
	}
	return affine{fit(scale), fit(zero), block}
}

// operands returns x, and the scale and zero point in shapes that broadcast to it.
func (a affine) operands(l *lowering, x *value) []*value {
	spread := func(v *value) *value {
		for axis, size := range v.shape {
			if a.block > 1 && size != 1 && size != x.shape[axis] {
				v = l.slice(l.repeated(v, axis, a.block, true), axis, 0, x.shape[axis])
			}
		}
		return v
	}
	return []*value{x, spread(a.scale), spread(cmp.Or(a.zero, l.floats([]float32{0})))}
}

func (l *lowering) quantize(x *value, a affine, elem network.Elem) *value {
	steps := ir.Arg(0).Div(ir.Arg(1)).As(a.scale.elem.DType())
	if narrowed := l.narrowed(steps.Add(ir.Arg(2)), elem); elem.IsFloat() {
		return l.apply(elem, narrowed, a.operands(l, x)...)
	}
	lo, hi := span(elem)
	codes := *l.apply(elem, steps.Do(ir.Nearest).Add(ir.Arg(2)).Clamp(ir.Num(float32(lo)), ir.Num(float32(hi))), a.operands(l, x)...)
	if encode, ok := l.encoding(x, a, elem); ok && x.elem.IsFloat() {
		codes.grid = &grid{encode, x}
	}
	return &codes
}

func (l *lowering) dequantize(codes *value, a affine, elem network.Elem) *value {
	if !elem.IsFloat() || a.zero != nil && a.zero.elem != codes.elem {
		failf("it needs a float scale, and a zero point of the codes' type, %v", codes.elem)
	}
	y := l.apply(elem, ir.Arg(0).Sub(ir.Arg(2)).Mul(ir.Arg(1)), a.operands(l, codes)...)
	switch encode, ok := l.encoding(codes, a, codes.elem); {
	case !slices.Equal(y.shape, codes.shape):
		failf("the scales or zero points do not fit the shape %v", codes.shape)
	case y.node == nil:
	case y.isConstant():
		y.packed = &packed{codes, a.scale, cmp.Or(a.zero, l.expand(l.integers(network.Int8, []int{0}), a.scale.shape)), a.block}
	case ok && codes.grid != nil && codes.grid.encode == encode:
		order := codes.grid.from.order
		y = held(elem, l.emit(ir.Decode{}, l.encode(codes.grid, order)), order)
		y.grid = codes.grid
	case ok:
		y.grid = &grid{encode, held(elem, y.node, y.order)}
	}
	return y
}

// nodeAffine reads the scale, zero point and attributes of a QuantizeLinear or a DequantizeLinear.
func (l *lowering) nodeAffine() affine {
	return l.affine(l.in(0), l.in(1), l.optional(2), attr(l, "axis", 1), attr(l, "block_size", 0))
}

func lowerQuantizeLinear(l *lowering) *value {
	a, elem := l.nodeAffine(), network.Elem(attr(l, "output_dtype", 0))
	if a.zero != nil {
		if elem = cmp.Or(elem, a.zero.elem); elem != a.zero.elem {
			failf("the zero point is %v, but output_dtype is %v", a.zero.elem, elem)
		}
	}
	x := l.in(0)
	if precision := network.Elem(attr(l, "precision", 0)); precision != 0 {
		x, a.scale = l.cast(x, precision), l.cast(a.scale, precision)
	}
	return l.quantize(x, a, cmp.Or(elem, network.Uint8))
}

func lowerDequantizeLinear(l *lowering) *value {
	return l.dequantize(l.in(0), l.nodeAffine(), cmp.Or(network.Elem(attr(l, "output_dtype", 0)), l.in(1).elem))
}

func lowerDynamicQuantizeLinear(l *lowering) []*value {
	x, zero := l.in(0), ir.Num(0)
	lo, hi := l.reduce(ir.Least, x, identity(x.rank())), l.reduce(ir.Greatest, x, identity(x.rank()))
	width := ir.Arg(1).Do(ir.Greater, zero).Sub(ir.Arg(0).Do(ir.Lesser, zero))
	scale := l.apply(network.F32, width.Do(ir.Choose, width.Div(ir.Num(255)), ir.Num(1)), lo, hi)
	point := l.apply(network.Uint8, zero.Sub(ir.Arg(0).Div(ir.Arg(1))).Clamp(zero, ir.Num(255)).Do(ir.Nearest), lo, scale)
	return []*value{l.quantize(x, affine{scale: scale, zero: point}, network.Uint8), l.reshape(scale, nil), l.reshape(point, nil)}
}

// operandAt dequantizes the input that is followed by its scale and zero point. A vector of them lies along the axis.
func (l *lowering) operandAt(i, axis int) (*value, affine) {
	codes := l.in(i)
	a := affine{scale: l.spreadOver(codes, l.cast(l.in(i+1), network.F32), axis), zero: l.spreadOver(codes, l.in(i+2), axis)}
	return l.dequantize(codes, a, network.F32), a
}

// spreadOver shapes a scale or a zero point of the older operators, which may also broadcast as it is.
func (l *lowering) spreadOver(x, v *value, axis int) *value {
	if v.rank() > 1 {
		return l.raised(v, x.rank())
	}
	return l.affine(x, v, nil, axis, 0).scale
}

// requantize quantizes the result of a QLinear operator.
func (l *lowering) requantize(y *value) *value {
	return l.quantize(y, l.affine(y, l.cast(l.in(6), network.F32), l.in(7), 1, 0), l.in(7).elem)
}

func lowerQLinearConv(l *lowering) *value {
	x, _ := l.operandAt(0, 1)
	w, a := l.operandAt(3, 0)
	bias := l.optional(8)
	if bias != nil {
		steps := l.reshape(a.scale, []int{ir.Count(a.scale.shape)})
		bias = l.apply(network.F32, ir.Arg(0).Mul(ir.Arg(1).Mul(ir.Arg(2))), bias, l.reshape(l.in(1), nil), steps)
	}
	return l.requantize(l.conv(x, w, bias))
}

func lowerQLinearMatMul(l *lowering) *value {
	a, _ := l.operandAt(0, -2)
	b, _ := l.operandAt(3, -1)
	return l.requantize(l.matMul(a, b))
}

// integerProduct multiplies the first two inputs, less the zero points that follow them. Vectors of those lie along the axes.
func (l *lowering) integerProduct(axes [2]int, product func(a, b *value) *value) *value {
	var ints, floats [2]*value
	for i, axis := range axes {
		codes, zero := l.in(i), l.optional(i+2)
		if zero == nil {
			zero = l.integers(codes.elem, []int{0})
		}
		a := affine{scale: l.raised(l.floats([]float32{1}), codes.rank()), zero: l.spreadOver(codes, zero, axis)}
		ints[i], floats[i] = l.apply(network.Int32, ir.Arg(0).Sub(ir.Arg(1)), codes, a.zero), l.dequantize(codes, a, network.F32)
	}
	y := *product(ints[0], ints[1])
	if floats[1].isConstant() { // so that the weights stay packed
		y.floats = product(floats[0], floats[1])
	}
	return &y
}

func lowerConvInteger(l *lowering) *value {
	return l.integerProduct([2]int{1, 0}, func(x, w *value) *value { return l.conv(x, w, nil) })
}

func lowerMatMulInteger(l *lowering) *value { return l.integerProduct([2]int{-2, -1}, l.matMul) }
