package reference

import (
	"cmp"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func sample(x, draws, seen *tensor.Tensor) *tensor.Tensor {
	out := make([]int32, x.Shape[0])
	for r := range out {
		out[r] = int32(choose(slab.Floats(x)[r*width(x):][:width(x)], ir.DrawAt(slab.Ints(draws), r), slab.Ints(seen)[r*width(seen):]))
	}
	return tensor.FromInt32(out)
}

func choose(row []float32, d ir.Draw, seen []int32) int {
	logits, order := make([]float32, len(row)), make([]int, len(row))
	for i, v := range row {
		if math.IsNaN(float64(v)) {
			return -1
		}
		logits[i], order[i] = d.Penalize(v, seen[i/32]>>(i%32)&1 != 0 || i == int(d.Last)), i
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(logits[b], logits[a]), a-b) })
	peak := logits[order[0]]
	if d.Scale == 0 || math.IsInf(float64(peak), 0) {
		return order[0]
	}
	running, sum := make([]uint64, len(order)), uint64(0)
	for place, i := range order {
		sum += uint64(d.Weight(logits[i], peak))
		running[place] = sum
	}
	exceeding := func(weight uint64) int { return slices.IndexFunc(running, func(w uint64) bool { return w > weight }) }

	last := len(order) - 1
	if d.TopK > 0 {
		last = min(last, int(d.TopK-1))
	}
	if d.TopP != ir.WholeShare {
		last = exceeding(ir.Share(running[last]-1, d.TopP))
	}
	for d.Weight(logits[order[last]], peak) < d.LeastWeight {
		last--
	}
	return order[exceeding(ir.Share(running[last], d.Random))]
}
