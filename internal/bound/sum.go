package bound

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// lines returns the vectors along the middle axis of an f32 value seen as [outer, length, inner].
func lines(t *tensor.Tensor, length, inner int, staging ir.Staging) []factor {
	x := slab.Floats(t)
	list, all := make([]factor, len(x)/length), make([]float64, len(x))
	for i := range list {
		values := all[i*length:][:length]
		for j := range values {
			values[j] = float64(x[(i/inner*length+j)*inner+i%inner])
		}
		list[i] = stageRow(t, values, staging)
	}
	return list
}

// matMul bounds a product of f32 matrices as a Linear's, with both sides staged as its x is.
func matMul(op ir.MatMul, staging ir.Staging, a, b *tensor.Tensor) *Expected {
	batch, m, k, n := op.Sides(a.Shape, b.Shape)
	aStep, bStep := 1, n
	if op.TransposeA {
		aStep = m
	}
	if op.TransposeB {
		bStep = 1
	}
	rows, cols, out := lines(a, k, aStep, staging), lines(b, k, bStep, staging), newSums(staging, batch, m, n)
	for i := range out.want {
		out.set(i, rows[i/n%len(rows)], cols[(i/(m*n)*n+i%n)%len(cols)], 0, 0)
	}
	return out.expected()
}

// reduceSum bounds a sum over axes as a product with ones, since it too may be long.
func reduceSum(op ir.Reduce, x *tensor.Tensor) *Expected {
	length := ir.Count(x.Shape[op.Lo:op.Hi])
	ones := factor{values: slices.Repeat([]float64{1}, length)}
	out := newSums(ir.Staging{}, slices.Concat(x.Shape[:op.Lo], slices.Repeat([]int{1}, op.Hi-op.Lo), x.Shape[op.Hi:])...)
	for i, line := range lines(x, length, ir.Count(x.Shape[op.Hi:]), ir.Staging{}) {
		out.set(i, line, ones, 0, 0)
	}
	return out.expected()
}

// gathered bounds an op that sums elements of its first input, in any order. The op itself counts and weighs the terms.
func gathered(op ir.Op, in []*tensor.Tensor) func(i int) float64 {
	over := func(term func(float32) float32) []float32 {
		values := slices.Clone(slab.Floats(in[0]))
		for i, v := range values {
			values[i] = term(v)
		}
		out, _ := reference.Eval(op, append([]*tensor.Tensor{tensor.FromFloat32(values, in[0].Shape...)}, in[1:]...))
		return slab.Floats(out)
	}
	// The sizes are scaled down so that their sum cannot overflow.
	counts, roundings := over(func(float32) float32 { return 1 }), over(func(v float32) float32 { return max(v, -v) * unit })
	return func(i int) float64 {
		n := float64(counts[i])
		if n <= 2 {
			return butForFlushing(i) // one addition has one order
		}
		return n * (float64(roundings[i]) + 2*leastNormal)
	}
}
