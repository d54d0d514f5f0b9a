package cpu

import (
	"math"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// A reduction combines parts of its axis, and then those results, until one is left. The sizes of a part are in
// the order of summation.
const (
	partElements = 8192 // of a contiguous axis
	partRows     = 64   // of any other
	// stripe is how many columns of those rows make a piece of work.
	stripe = 256
)

// start returns what a reduction gives for no values.
func start(r ir.Reduction) float32 {
	return float32([...]float64{ir.Greatest: math.Inf(-1), ir.Least: math.Inf(1)}[r])
}

func buildReduce(n node) func() {
	op, shape := n.step.Op.(ir.Reduce), n.in[0].Shape
	outer, length, inner := ir.Count(shape[:op.Lo]), ir.Count(shape[op.Lo:op.Hi]), ir.Count(shape[op.Hi:])
	part := partRows
	if inner == 1 {
		part = partElements
	}
	var steps []func()
	for src := n.in[0].floats; steps == nil || length > 1; length = codec.CeilDiv(length, part) {
		dst := n.out.floats
		if length > part {
			slot := n.plan.Reserve(n.step, 4*outer*codec.CeilDiv(length, part)*inner)
			dst = func() []float32 { return codec.View[float32](n.slot(slot)) }
		}
		steps, src = append(steps, n.reduceParts(op.Reduction, dst, src, outer, length, inner, part)), dst
	}
	return inTurn(steps...)
}

// reduceParts returns a step that takes [outer, length, inner] to [outer, parts, inner].
func (n node) reduceParts(r ir.Reduction, dst, src func() []float32, outer, length, inner, part int) func() {
	parts, stripes, fill := codec.CeilDiv(length, part), codec.CeilDiv(inner, stripe), n.filler(n.out, start(r))
	whole := [...]func([]float32) float32{ir.Sum: func(x []float32) float32 { return float32(n.Sum(x)) }, ir.Greatest: n.Max, ir.Least: n.Min}[r]
	return n.loopEach(outer*parts*stripes, min(part, length)*min(stripe, inner), func(_, i int) {
		row, col := i/stripes, i%stripes*stripe
		first := row % parts * part
		x, y := src()[(row/parts*length+first)*inner+col:], dst()[row*inner+col:][:min(stripe, inner-col)]
		if rows := min(part, length-first); inner == 1 {
			y[0] = whole(x[:rows])
		} else {
			fill(y)
			n.Combine[r](y, x, kernel.Grid{Rows: rows, Cols: len(y), SrcStride: inner})
		}
	})
}

// buildScatter gives each worker columns of its own, since indices may repeat.
func buildScatter(n node) func() {
	op := n.step.Op.(ir.Scatter)
	inner, count := ir.Count(n.out.Shape[op.Axis+1:]), ir.Count(n.in[1].Shape)
	stripes := codec.CeilDiv(inner, stripe)
	return n.loopEach(ir.Count(n.out.Shape[:op.Axis])*stripes, (count+op.Size)*min(stripe, inner), func(_, i int) {
		outer, col := i/stripes, i%stripes*stripe
		dst, x, cols := n.out.floats()[outer*op.Size*inner+col:], n.in[0].floats()[outer*count*inner+col:], min(stripe, inner-col)
		for row := range op.Size {
			clear(dst[row*inner:][:cols])
		}
		for j, index := range n.in[1].ints() {
			if at, ok := resolve(index, op.Size); ok {
				sums := dst[at*inner:][:cols]
				n.Add(sums, sums, x[j*inner:])
			}
		}
	})
}
