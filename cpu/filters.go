package cpu

import (
	"context"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/cpu/internal/vmem"
	"github.com/vkquant/vkquant/internal/codec"
)

// filterForm tells apart the layouts that convolutions make of one matrix. The zero value is depthwise taps.
type filterForm struct {
	// length is that of a run. Spread says that they are Winograd's points, and bands that they are bytes.
	length        int
	spread, bands bool
}

// filters returns count elements that stay with w's buffer. The first step to ask has fill make them from each panel's
// codes, less their zero points. The weights must be scaledByRow.
func filters[T float32 | int16 | byte](n node, form filterForm, count int, fill func(dst []T, panel int, columns []kernel.Vector)) []T {
	b := n.in[1].buffer
	if b.filters[form] != nil {
		return codec.View[T](b.filters[form].Data)
	}
	memory, err := n.device.heap.Dense(count * sizeOf[T]())
	if n.forms.err = err; err != nil {
		return nil
	}
	if b.filters == nil {
		b.filters = map[filterForm]*vmem.Block{}
	}
	b.filters[form] = &memory
	b.bytes.Add(int64(len(memory.Data)))
	dst, weights := codec.View[T](memory.Data), newFloatWeights(n, 0)
	n.device.pool.Run(context.Background(), n.w.Panels, 4, func(worker, lo, hi int) {
		s, columns := &n.device.scratch[worker].linear, make([]kernel.Vector, n.w.Layout.Cols)
		for p := lo; p < hi; p++ {
			for chunk, segments := range weights.chunks {
				w, _ := weights.columns(s, weights.chunk(s.codes[0][:], p, chunk), p, segments[0])
				copy(kernel.Flat(columns[segments[0].lo:segments[0].hi]), w)
			}
			fill(dst, p, columns)
		}
	})
	return dst
}
