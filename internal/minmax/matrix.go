package minmax

import (
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Widen includes a row-major matrix in the ranges of its blocks. With a grid of one row,
// values may be any run of the matrix's rows.
func Widen(ranges []Range, values []float32, l tensor.Layout) {
	eachRun(len(values), l, func(block, lo, hi int) { ranges[block].Include(values[lo:hi]) })
}

// Quantize returns values, of the given shape, in the rule's format. Blocks take their ranges from ranges,
// or from values if that is nil. A block whose range or scale is not finite gets a NaN scale and codes of 0,
// so that the fault shows in every product that reads it.
func (r Rule) Quantize(values []float32, shape []int, ranges []Range) (*tensor.Tensor, error) {
	out, err := tensor.New(r.Format, shape...)
	if err != nil {
		return nil, err
	}
	l, _ := out.Layout()
	if ranges == nil {
		ranges = make([]Range, l.Grid.Rows*l.Grid.Cols)
		Widen(ranges, values, l)
	}
	blocks, scales := make([]params, len(ranges)), make([]float32, len(ranges))
	for i, span := range ranges {
		blocks[i] = r.choose(span)
		if !Finite(blocks[i].scale) {
			blocks[i] = params{scale: float32(math.NaN())}
		}
		scales[i] = blocks[i].scale
	}
	for i := range out.Zeros {
		out.Zeros[i] = byte(int8(blocks[i].zero))
	}
	stored, err := tensor.FromFloat32(scales).Cast(r.Format.Scale)
	if err != nil {
		return nil, err
	}
	out.Scales = stored.Data

	codes := make([]int8, len(values))
	eachRun(len(values), l, func(block, lo, hi int) {
		if Finite(blocks[block].scale) {
			r.encode(codes[lo:hi], values[lo:hi], blocks[block])
		}
	})
	for row := range l.Rows {
		codec.Pack(out.Data[row*l.RowBytes:], codes[row*l.Cols:][:l.Cols], r.Format.Code.Bits())
	}
	return out, nil
}

// eachRun visits each stretch of a row that lies in one block.
func eachRun(elements int, l tensor.Layout, visit func(block, lo, hi int)) {
	for row := 0; row*l.Cols < elements; row++ {
		first, start := row/l.Block.Rows*l.Grid.Cols, row*l.Cols
		for g := range l.Grid.Cols {
			visit(first+g, start+g*l.Block.Cols, start+min((g+1)*l.Block.Cols, l.Cols))
		}
	}
}
