package bound

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/tensor"
)

// boundAttention turns the error of a score into the relative error of its weight, which applies to each value's
// magnitude. Rows that a token does not see may hold anything, and play no part.
func (e *Expected) boundAttention(op ir.Attention, in []*tensor.Tensor) error {
	keys, err := in[1].Float32()
	if err != nil {
		return err
	}
	values, err := in[2].Float32()
	if err != nil {
		return err
	}
	for i, v := range values {
		values[i] = float32(abs(v))
	}
	sizes, err := reference.Eval(op, slices.Replace(slices.Clone(in), 2, 3, tensor.FromFloat32(values, in[2].Shape...)))
	if err != nil {
		return err
	}
	q, cols, steps := floats(in[0]), width(in[1]), float64(op.HeadDim+8)
	worst := make([]float64, len(q))
	e.Limit, e.typical = func(i int) float64 { return worst[i] }, make([]float64, len(q))
	return parallel.Ranges(len(q)/op.HeadDim, len(keys)/op.KVHeads, func(lo, hi int) error {
		for head := lo; head < hi; head++ {
			rows, at := rowsSeen(op, in, head/op.Heads), head*op.HeadDim
			var score, value float64
			for _, row := range rows {
				kv, sum := row*cols+head%op.Heads/(op.Heads/op.KVHeads)*op.HeadDim, 0.0
				for i, k := range keys[kv:][:op.HeadDim] {
					sum += abs(q[at+i]) * abs(k)
				}
				// A key that is not finite may only lose its own weight.
				score, value = max(score, largest([]float64{sum * abs(op.Scale)})), max(value, largest(values[kv:][:op.HeadDim]))
			}
			sums := float64(2*len(rows) + 64)
			for i := at; i < at+op.HeadDim; i++ {
				size, lost := unit*float64(floats(sizes)[i]), flushed*(1+value)
				worst[i], e.typical[i] = (2*steps*score+sums)*size+lost, (4*math.Sqrt(steps)*score+sums)*size+lost
			}
		}
		return nil
	})
}

func rowsSeen(op ir.Attention, in []*tensor.Tensor, token int) (rows []int) {
	pages, length := ints(in[3])[ints(in[4])[token]:], int(ints(in[5])[token])
	for p := length - 1; p >= 0 && (op.Window == 0 || p >= length-op.Window); p-- {
		rows = append(rows, int(pages[p/ir.PageSize])*ir.PageSize+p%ir.PageSize)
	}
	return rows
}

// VisibleRows returns the rows of an Attention's pools that some token sees, in order.
func VisibleRows(op ir.Attention, in []*tensor.Tensor) (rows []int) {
	seen := make([]bool, in[1].Shape[0])
	for token := range ints(in[5]) {
		for _, row := range rowsSeen(op, in, token) {
			seen[row] = true
		}
	}
	for row, visible := range seen {
		if visible {
			rows = append(rows, row)
		}
	}
	return rows
}
