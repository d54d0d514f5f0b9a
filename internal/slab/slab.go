// Package slab reads a tensor source in pieces of bounded size.
package slab

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// elements is the size that a piece aims for: 4 MiB as f32.
const elements = 1 << 20

// Layout returns the format and layout of the tensor that src gives.
func Layout(src tensor.Source) (tensor.Format, tensor.Layout, error) {
	if t, whole := src.(*tensor.Tensor); whole || src == nil {
		format, _ := t.Describe()
		l, err := t.Layout() // which also checks the planes
		return format, l, err
	}
	format, shape := src.Describe()
	l, err := format.Layout(shape...)
	return format, l, err
}

// Step returns the least multiple of align at which a tensor's rows can be cut.
func Step(l tensor.Layout, align int) int {
	step := align
	for l.Grid.Rows > 1 && step%l.Block.Rows != 0 {
		step += align
	}
	return step
}

// Read is src.ReadRows, checked, since a source may be the user's own.
func Read(src tensor.Source, lo, hi int) (*tensor.Tensor, error) {
	format, l, err := Layout(src)
	if err != nil {
		return nil, err
	}
	part, err := src.ReadRows(lo, hi)
	if err != nil {
		return nil, err
	}
	got, err := part.Layout()
	if err != nil {
		return nil, err
	}
	if part.Format != format || got.Rows != hi-lo || got.Cols != l.Cols {
		return nil, fmt.Errorf("source gave %v %v for rows %d to %d of %v [%d %d]", part.Format, part.Shape, lo, hi, format, l.Rows, l.Cols)
	}
	return part, nil
}

// Each visits rows lo to hi−1 of src in order. Pieces start a multiple of align rows after lo.
func Each(ctx context.Context, src tensor.Source, lo, hi, align int, visit func(row int, part *tensor.Tensor) error) error {
	_, l, err := Layout(src)
	if err != nil {
		return err
	}
	rows := codec.RoundUp(max(elements/max(l.Cols, 1), 1), Step(l, align))
	for row := lo; row < hi; row += rows {
		if err := ctx.Err(); err != nil {
			return err
		}
		part, err := Read(src, row, min(row+rows, hi))
		if err != nil {
			return err
		}
		if err := visit(row, part); err != nil {
			return err
		}
	}
	return nil
}

// All returns the whole tensor, in its own shape and in memory of its own.
func All(ctx context.Context, src tensor.Source) (*tensor.Tensor, error) {
	format, shape := src.Describe()
	out, err := tensor.New(format, shape...)
	if err != nil {
		return nil, err
	}
	l, _ := out.Layout()
	if err := Each(ctx, src, 0, l.Rows, 1, func(row int, part *tensor.Tensor) error { return Paste(out, row, part) }); err != nil {
		return nil, err
	}
	return out, nil
}

// Paste copies the matrix part over dst's rows from row on.
func Paste(dst *tensor.Tensor, row int, part *tensor.Tensor) error {
	window, err := dst.ReadRows(row, row+part.Shape[0])
	if err != nil {
		return err
	}
	copy(window.Data, part.Data)
	copy(window.Scales, part.Scales)
	copy(window.Zeros, part.Zeros)
	return nil
}
