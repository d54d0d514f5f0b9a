package slab

import (
	"context"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/tensor"
)

// Row returns one row of src as a matrix of its own.
func Row(src tensor.Source, r int) (*tensor.Tensor, error) {
	_, l, err := Layout(src)
	if err != nil {
		return nil, err
	}
	start := r - r%Step(l, 1)
	band, err := src.ReadRows(start, r+1)
	if err != nil || start == r {
		return band, err
	}
	return band.ReadRows(r-start, r-start+1)
}

// Exact appends t's values to dst without rounding them: float64 holds any scale × (code − zero).
// Only an offset of a very different size from its scale makes a sum round, at 2⁻⁵³.
func Exact(dst []float64, t *tensor.Tensor) ([]float64, error) {
	codes, scales, zeros, err := t.Unpack()
	if err != nil {
		return nil, err
	}
	dst = slices.Grow(dst, len(codes))
	if !t.Format.Quantized() {
		for _, v := range codes {
			dst = append(dst, float64(v))
		}
		return dst, nil
	}
	l, _ := t.Layout()
	for r := range l.Rows {
		for g := range l.Grid.Cols {
			block := r/l.Block.Rows*l.Grid.Cols + g
			zero, scale, offset := zeros[block], float64(scales[block]), math.Copysign(0, -1) // −0 changes no sign
			if t.Format.Shift == tensor.Offset {
				zero, offset = 0, float64(zero)
			}
			for _, code := range codes[r*l.Cols:][g*l.Block.Cols : min((g+1)*l.Block.Cols, l.Cols)] {
				dst = append(dst, float64(code-zero)*scale+offset)
			}
		}
	}
	return dst, nil
}

// ExactRows visits each row of src, packed and as Exact gives it, from several goroutines. Visit may change the values,
// and does about cost elements of work.
func ExactRows(ctx context.Context, src tensor.Source, cost int, visit func(r int, packed *tensor.Tensor, values []float64)) error {
	_, l, err := Layout(src)
	if err != nil {
		return err
	}
	return Each(ctx, src, 0, l.Rows, 1, func(first int, part *tensor.Tensor) error {
		return parallel.Ranges(part.Shape[0], cost, func(lo, hi int) error {
			var values []float64
			for r := lo; r < hi; r++ {
				packed, err := Row(part, r)
				if err != nil {
					return err
				}
				if values, err = Exact(values[:0], packed); err != nil {
					return err
				}
				visit(first+r, packed, values)
			}
			return nil
		})
	})
}

// Whole returns src itself if it is a tensor, and otherwise reads All of it.
func Whole(ctx context.Context, src tensor.Source) (*tensor.Tensor, error) {
	if t, ok := src.(*tensor.Tensor); ok {
		return t, nil
	}
	return All(ctx, src)
}

// Sources returns tensors as the sources that they are.
func Sources(tensors []*tensor.Tensor) []tensor.Source {
	sources := make([]tensor.Source, len(tensors))
	for i, t := range tensors {
		sources[i] = t
	}
	return sources
}
