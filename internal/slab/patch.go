package slab

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Patches returns the first, middle and last of the runs of that size that cover [0, n), and those that hold also.
func Patches(n, size int, also ...int) (spans [][2]int) {
	for _, at := range append([]int{0, n / 2, n - 1}, also...) {
		lo := at - at%size
		if span := [2]int{lo, min(lo+size, n)}; !slices.Contains(spans, span) {
			spans = append(spans, span)
		}
	}
	return spans
}

// Cut copies a span of rows and a span of columns from an f32 tensor.
func Cut(t *tensor.Tensor, rows, cols [2]int) *tensor.Tensor {
	var values []float32
	for r := rows[0]; r < rows[1]; r++ {
		values = append(values, codec.View[float32](t.Data)[r*t.Shape[len(t.Shape)-1]:][cols[0]:cols[1]]...)
	}
	return tensor.FromFloat32(values, rows[1]-rows[0], cols[1]-cols[0])
}
