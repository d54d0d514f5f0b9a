package cpu

import (
	"math"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/tensor"
)

// wholeGroups holds for dynamic, symmetric int8 in groups of one block, with none cut short.
func wholeGroups(n node) bool {
	f, l := n.out.Format, n.out.Layout
	return n.step.Op.(ir.Quantize).Scale == 0 && f.Code.IsInt() && f.Shift == tensor.Symmetric && l.Block.Cols == kernel.Block && l.Cols%kernel.Block == 0
}

func buildQuantizeGroups(n node) func() {
	const size = kernel.Block
	body := func(_, lo, hi int) {
		n.QuantizeGroups(n.out.data[lo*size:hi*size], codec.View[float32](n.out.scales)[lo:hi], n.in[0].floats()[lo*size:hi*size])
	}
	groups := n.out.Layout.Cols / size
	n.forms.row, n.forms.over = func(r int) { body(0, r*groups, (r+1)*groups) }, n.out
	return func() { n.each(n.out.elements()/size, perPiece(size), body) }
}

func buildQuantizeBlocks(n node) func() {
	l := n.out.Layout
	body := func(_, lo, hi int) {
		for block := lo; block < hi; block++ {
			top, left := block/l.Grid.Cols*l.Block.Rows, block%l.Grid.Cols*l.Block.Cols
			n.quantizeBlock(block, top, min(top+l.Block.Rows, n.out.rows()), left, min(left+l.Block.Cols, l.Cols))
		}
	}
	if l.Block.Rows == 1 {
		n.forms.row, n.forms.over = func(r int) { body(0, r*l.Grid.Cols, (r+1)*l.Grid.Cols) }, n.out
	}
	return func() {
		n.each(codec.CeilDiv(n.out.rows(), l.Block.Rows)*l.Grid.Cols, perPiece(l.Block.Rows*l.Block.Cols), body)
	}
}

func (n node) quantizeBlock(block, top, bottom, left, right int) {
	var below, above float32
	for r := top; r < bottom; r++ {
		lo, hi := n.Range(n.in[0].row(r)[left:right])
		below, above = max(below, lo), max(above, hi)
	}
	f := n.out.Format
	scale, multiplier, zero, least := activationRule(n.step.Op.(ir.Quantize), below, above)
	finite := minmax.Finite(scale)
	if !finite {
		scale, zero = kernel.NaN(), 0
	}
	if codec.View[float32](n.out.scales)[block] = scale; f.Shift == tensor.ZeroPoint {
		n.out.zeros[block] = byte(int8(zero))
	}
	for r := top; r < bottom; r++ {
		switch dst, x := n.out.data[r*n.out.Layout.Cols:][left:right], n.in[0].row(r)[left:right]; {
		case !finite:
			clear(dst)
		case f.Code.IsInt():
			n.EncodeInt8(dst, x, multiplier, zero, least)
		default:
			n.Encode[f.Code](dst, x, multiplier)
		}
	}
}

// activationRule is op's minmax.Rule for a block that reaches from −below to above.
func activationRule(op ir.Quantize, below, above float32) (scale, multiplier, zero, least float32) {
	switch f := op.Format; {
	case op.Scale != 0 && !minmax.Finite(max(below, above)):
		return kernel.NaN(), 0, 0, 0
	case op.Scale != 0:
		return op.Scale, 1 / op.Scale, float32(op.Zero), -128
	case f.Code.IsFloat8():
		format := float8.E4M3
		if f.Code == tensor.E5M2 {
			format = float8.E5M2
		}
		if multiplier = format.Scale(max(below, above)); op.PowerOfTwo {
			multiplier = float8.PowerOfTwo(multiplier)
		}
		return 1 / multiplier, multiplier, 0, 0
	case f.Shift == tensor.ZeroPoint:
		scale = max((above+below)/255, kernel.LeastScale)
		return scale, 1 / scale, min(float32(math.RoundToEven(float64(below/scale)))-128, 127), -128
	}
	scale = max(max(below, above)/127, kernel.LeastScale)
	return scale, 1 / scale, 0, -127
}
