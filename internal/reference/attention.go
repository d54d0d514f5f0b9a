package reference

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func attention(op ir.Attention, in []*tensor.Tensor) (*tensor.Tensor, error) {
	q, err := slab.Exact(nil, in[0])
	if err != nil {
		return nil, err
	}
	pages, firsts, lengths := slab.Ints(in[3]), slab.Ints(in[4]), slab.Ints(in[5])
	out, d, kvWidth := make([]float32, len(q)), op.HeadDim, width(in[1])
	err = parallel.Ranges(len(lengths), len(pages)*ir.PageSize*kvWidth, func(lo, hi int) (err error) {
		var keys, values []float64
		for t := lo; t < hi; t++ {
			first, end := 0, int(lengths[t])
			if op.Window > 0 {
				first = max(end-op.Window, 0)
			}
			if keys, err = visible(keys[:0], in[1], pages[firsts[t]:], first, end); err != nil {
				return err
			}
			if values, err = visible(values[:0], in[2], pages[firsts[t]:], first, end); err != nil {
				return err
			}
			weights := make([]float64, end-first)
			for h := range op.Heads {
				at, kv := (t*op.Heads+h)*d, h/(op.Heads/op.KVHeads)*d
				for p := range weights {
					weights[p] = float64(op.Scale) * dot(q[at:at+d], keys[p*kvWidth+kv:])
				}
				softmax(weights)
				for i := range d {
					var sum float64
					for p, w := range weights {
						sum += w * values[p*kvWidth+kv+i]
					}
					out[at+i] = float32(sum)
				}
			}
		}
		return nil
	})
	return tensor.FromFloat32(out, in[0].Shape...), err
}

// visible appends positions first to end−1 of the sequence whose pages are listed.
func visible(dst []float64, pool *tensor.Tensor, pages []int32, first, end int) ([]float64, error) {
	for p := first; p < end; {
		slot, count := int(pages[p/ir.PageSize])*ir.PageSize+p%ir.PageSize, min(end-p, ir.PageSize-p%ir.PageSize)
		rows, err := pool.ReadRows(slot, slot+count)
		if err != nil {
			return nil, err
		}
		if dst, err = slab.Exact(dst, rows); err != nil {
			return nil, err
		}
		p += count
	}
	return dst, nil
}

func softmax(scores []float64) {
	peak, total := slices.Max(scores), 0.0
	for i, s := range scores {
		scores[i] = math.Exp(s - peak)
		total += scores[i]
	}
	for i := range scores {
		scores[i] /= total
	}
}
