package reference

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// evalArray computes the ops on arrays, other than Conv.
func evalArray(op ir.Op, in []*tensor.Tensor) (*tensor.Tensor, error) {
	switch op := op.(type) {
	case ir.Assign:
		copy(in[0].Data, in[1].Data)
		return in[0], nil
	case ir.Map:
		return evaluate(op, in), nil
	case ir.Reshape:
		return arrayLike(in[0], op.Shape, slices.Clone(slab.Ints(in[0]))), nil
	case ir.Rearrange:
		return rearrange(op, in[0]), nil
	case ir.Concat:
		return concat(op, in), nil
	case ir.Reduce:
		return reduce(op, in[0]), nil
	case ir.Take:
		return take(op, in[0], in[1]), nil
	case ir.Scatter:
		return scatter(op, in[0], in[1]), nil
	case ir.MatMul:
		return matMul(op, in[0], in[1]), nil
	case ir.Unfold:
		return unfold(op, in[0]), nil
	case ir.Fold:
		return fold(op, in[0]), nil
	case ir.Pool:
		return pool(op, in[0]), nil
	case ir.Encode:
		return encode(op, in[0]), nil
	case ir.Decode:
		values, err := in[0].Float32()
		return tensor.FromFloat32(values, in[0].Shape...), err
	}
	return nil, fmt.Errorf("the reference has no %s op", ir.Kind(op))
}

// eachIndex visits a shape's indices in row-major order.
func eachIndex(shape []int, visit func(index []int)) {
	index := make([]int, len(shape))
	for range ir.Count(shape) {
		visit(index)
		for axis := len(shape) - 1; axis >= 0; axis-- {
			if index[axis]++; index[axis] < shape[axis] {
				break
			}
			index[axis] = 0
		}
	}
}

// arrayLike returns words as an array in x's format. The ops that only move elements treat both formats alike.
func arrayLike(x *tensor.Tensor, shape []int, words []int32) *tensor.Tensor {
	return &tensor.Tensor{Shape: slices.Clone(shape), Format: x.Format, Data: codec.Bytes(words)}
}

// Word returns the bits that stand for value in an array of the format.
func Word(format tensor.Format, value float32) int32 {
	if format == ir.Index {
		return Truncate(value)
	}
	return int32(math.Float32bits(value))
}

func rearrange(op ir.Rearrange, x *tensor.Tensor) *tensor.Tensor {
	var shape, strides []int
	for _, a := range op.Axes {
		shape, strides = append(shape, a.Size), append(strides, ir.Count(x.Shape[a.From+1:]))
	}
	words, out := slab.Ints(x), make([]int32, 0, ir.Count(shape))
	eachIndex(shape, func(index []int) {
		at := 0
		for axis, a := range op.Axes {
			i := a.Start + index[axis]*a.Step
			if i < 0 || i >= x.Shape[a.From] {
				out = append(out, Word(x.Format, op.Fill))
				return
			}
			at += i * strides[axis]
		}
		out = append(out, words[at])
	})
	return arrayLike(x, shape, out)
}

func concat(op ir.Concat, in []*tensor.Tensor) *tensor.Tensor {
	shape := slices.Clone(in[0].Shape)
	var out []int32
	for outer := range ir.Count(shape[:op.Axis]) {
		shape[op.Axis] = 0
		for _, x := range in {
			size := ir.Count(x.Shape[op.Axis:])
			out, shape[op.Axis] = append(out, slab.Ints(x)[outer*size:][:size]...), shape[op.Axis]+x.Shape[op.Axis]
		}
	}
	return arrayLike(in[0], shape, out)
}

// reducer returns what a reduction starts from and how it takes in a value.
func reducer(r ir.Reduction) (start float64, combine func(a, b float64) float64) {
	switch r {
	case ir.Greatest:
		return math.Inf(-1), func(a, b float64) float64 { return max(a, b) }
	case ir.Least:
		return math.Inf(1), func(a, b float64) float64 { return min(a, b) }
	}
	return 0, func(a, b float64) float64 { return a + b }
}

func reduce(op ir.Reduce, x *tensor.Tensor) *tensor.Tensor {
	length, inner := ir.Count(x.Shape[op.Lo:op.Hi]), ir.Count(x.Shape[op.Hi:])
	start, combine := reducer(op.Reduction)
	return generate(slices.Concat(x.Shape[:op.Lo], slices.Repeat([]int{1}, op.Hi-op.Lo), x.Shape[op.Hi:]), func(i int) float64 {
		result := start
		for j := range length {
			result = combine(result, float64(slab.Floats(x)[(i/inner*length+j)*inner+i%inner]))
		}
		return result
	})
}

// eachTaken pairs each element of a Take's result with the one that it comes from, or −1.
func eachTaken(outer, size, inner int, indices []int32, visit func(taken, source int)) {
	for i := range outer * len(indices) * inner {
		if at := int(indices[i/inner%len(indices)]); at < -size || at >= size {
			visit(i, -1)
		} else {
			visit(i, (i/inner/len(indices)*size+(at+size)%size)*inner+i%inner)
		}
	}
}

func take(op ir.Take, x, indices *tensor.Tensor) *tensor.Tensor {
	before, after := x.Shape[:op.Axis], x.Shape[op.Axis+1:]
	shape := slices.Concat(before, indices.Shape, after)
	out := make([]int32, ir.Count(shape))
	eachTaken(ir.Count(before), x.Shape[op.Axis], ir.Count(after), slab.Ints(indices), func(taken, source int) {
		if out[taken] = Word(x.Format, float32(math.NaN())); source >= 0 {
			out[taken] = slab.Ints(x)[source]
		}
	})
	return arrayLike(x, shape, out)
}

func scatter(op ir.Scatter, x, indices *tensor.Tensor) *tensor.Tensor {
	before, after := x.Shape[:op.Axis], x.Shape[op.Axis+len(indices.Shape):]
	shape := slices.Concat(before, []int{op.Size}, after)
	sums := make([]float64, ir.Count(shape))
	eachTaken(ir.Count(before), op.Size, ir.Count(after), slab.Ints(indices), func(taken, source int) {
		if source >= 0 {
			sums[source] += float64(slab.Floats(x)[taken])
		}
	})
	return generate(shape, func(i int) float64 { return sums[i] })
}

func matMul(op ir.MatMul, a, b *tensor.Tensor) *tensor.Tensor {
	batch, m, k, n := op.Sides(a.Shape, b.Shape)
	aRow, aStep, bCol, bStep := k, 1, 1, n
	if op.TransposeA {
		aRow, aStep = 1, m
	}
	if op.TransposeB {
		bCol, bStep = k, 1
	}
	shape, out := []int{batch, m, n}, make([]int32, 0, batch*m*n)
	aInts, bInts, aFloats, bFloats := slab.Ints(a), slab.Ints(b), slab.Floats(a), slab.Floats(b)
	eachIndex(shape, func(index []int) {
		i, j := index[0]%a.Shape[0]*m*k+index[1]*aRow, index[0]%b.Shape[0]*k*n+index[2]*bCol
		whole, sum := int32(0), 0.0
		for range k {
			whole, sum = whole+aInts[i]*bInts[j], sum+float64(aFloats[i])*float64(bFloats[j])
			i, j = i+aStep, j+bStep
		}
		if a.Format == ir.Float {
			whole = Word(ir.Float, float32(sum))
		}
		out = append(out, whole)
	})
	return arrayLike(a, shape, out)
}

func encode(op ir.Encode, x *tensor.Tensor) *tensor.Tensor {
	codes := make([]byte, len(slab.Floats(x)))
	for i, v := range slab.Floats(x) {
		code := op.Lo
		if q := math.RoundToEven(float64(v/op.Scale)) + float64(op.Zero); q > float64(op.Lo) {
			code = int8(min(q, float64(op.Hi)))
		}
		codes[i] = byte(code)
	}
	return &tensor.Tensor{Shape: slices.Clone(x.Shape), Format: ir.Encoded, Data: codes, Scales: codec.Bytes([]float32{op.Scale}), Zeros: []byte{byte(op.Zero)}}
}
