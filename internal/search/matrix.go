package search

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Weights returns how much the error of each column counts, from the mean squares of its inputs, or equally if there are none.
// No column counts for nothing, since other inputs may reach it.
func Weights(squares []float32, cols int) []float32 {
	const floor = 0.01 // of the median
	weights := slices.Repeat([]float32{1}, cols)
	if len(squares) != cols || cols == 0 {
		return weights
	}
	sorted := slices.Sorted(slices.Values(squares))
	greatest := sorted[cols-1]
	if !(sorted[0] >= 0 && greatest > 0 && greatest < 0x1p127) {
		return weights
	}
	for i, s := range squares {
		weights[i] = s/greatest + max(floor*(sorted[cols/2]/greatest), 1e-10)
	}
	return weights
}

// Grids fits each block of a row-major matrix.
func Grids(format tensor.Format, l tensor.Layout, values, weights []float32, rounds int) []Grid {
	fit := NewFit(format, rounds)
	grids := make([]Grid, 0, l.Grid.Rows*l.Grid.Cols)
	for top := 0; top < l.Rows; top += l.Block.Rows {
		for left := 0; left < l.Cols; left += l.Block.Cols {
			w := weights[left:min(left+l.Block.Cols, l.Cols)]
			for range Passes {
				for row := top; row < min(top+l.Block.Rows, l.Rows); row++ {
					fit.Add(values[row*l.Cols+left:][:len(w)], w)
				}
				fit.Next()
			}
			grids = append(grids, fit.Best())
		}
	}
	return grids
}

// Loss returns the weighted squared error of the codes that Encode would give.
func Loss(format tensor.Format, l tensor.Layout, values, weights []float32, grids []Grid) (loss float64) {
	top := float32(int(1)<<format.Code.Bits() - 1)
	for row := range l.Rows {
		for g, grid := range grids[row/l.Block.Rows*l.Grid.Cols:][:l.Grid.Cols] {
			mul, add := grid.Line()
			var sum float32
			for i, w := range weights[g*l.Block.Cols : min((g+1)*l.Block.Cols, l.Cols)] {
				t := float32(values[row*l.Cols+g*l.Block.Cols+i]*mul) + add
				miss := t - Nearest(t, top)
				sum += float32(w * miss * miss)
			}
			loss += float64(float64(sum) * float64(grid.Scale) * float64(grid.Scale))
		}
	}
	return loss
}

// Encode returns the matrix whose blocks have the given grids, with the nearest code for each value.
func Encode(format tensor.Format, l tensor.Layout, values []float32, grids []Grid) (*tensor.Tensor, error) {
	out, err := tensor.New(format, l.Rows, l.Cols)
	if err != nil {
		return nil, err
	}
	bits := format.Code.Bits()
	half, top, codes := int32(1)<<(bits-1), float32(int(1)<<bits-1), make([]int8, l.Cols)
	for row := range l.Rows {
		for g, grid := range grids[row/l.Block.Rows*l.Grid.Cols:][:l.Grid.Cols] {
			mul, add := grid.Line()
			run := codes[g*l.Block.Cols : min((g+1)*l.Block.Cols, l.Cols)]
			round(run, values[row*l.Cols+g*l.Block.Cols:][:len(run)], mul, add, top)
		}
		codec.Pack(out.Data[row*l.RowBytes:], codes, bits)
	}
	plane := func(field func(Grid) float32) []byte {
		factors := make([]float32, len(grids))
		for i, g := range grids {
			factors[i] = field(g)
		}
		stored, _ := tensor.FromFloat32(factors).Cast(format.Scale) // a float type, since the format is valid
		return stored.Data
	}
	out.Scales = plane(func(g Grid) float32 { return g.Scale })
	switch format.Shift {
	case tensor.ZeroPoint:
		for i, g := range grids {
			out.Zeros[i] = byte(int32(g.Zero) - half)
		}
	case tensor.Offset:
		out.Zeros = plane(func(g Grid) float32 { return g.Offset })
	}
	return out, nil
}
