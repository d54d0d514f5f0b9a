package split

import (
	"context"
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// A table that is cut by rows is looked up on every rank. Each gives zeros for the rows of the others, and they sum.

// tableCut returns the cut of the rows that a node's indices choose, or the zero cut if it has no such indices.
func tableCut(n *ir.Node, chosen choice) cut {
	switch {
	case looksUp(n):
		return chosen.input(0)
	case is[ir.Scatter](n):
		return chosen.out
	}
	return cut{}
}

// rowOf counts a negative index from the end, as Take does.
func rowOf(index int32, rows int) int {
	if index < 0 {
		return int(index) + rows
	}
	return int(index)
}

// localRows returns a node's indices as rows of the rank's own part. For another's row a look-up takes the first,
// and a Scatter one that is out of range, which adds nothing.
func (b *builder) localRows(n *ir.Node, table cut) *value {
	indices, rows := b.onHost(key{node: n.Inputs[1]}), n.Type.Shape[0].Size
	if looksUp(n) {
		rows = n.Inputs[0].Type.Shape[0].Size
	}
	v, other := b.newValue(indices.typ), 0
	lo, hi := table.span(b.rank, rows)
	if !looksUp(n) {
		other = hi - lo
	}
	b.onEachRun(func(_ context.Context, _ *rank, call *ir.Call) error {
		local := codec.View[int32](v.live(call))
		for i, index := range codec.View[int32](indices.live(call)) {
			if local[i] = int32(other); rowOf(index, rows) >= lo && rowOf(index, rows) < hi {
				local[i] = int32(rowOf(index, rows) - lo)
			}
		}
		return nil
	}, indices, v)
	return v
}

// dropOthersRows zeroes what a look-up found in place of another rank's rows. An index that is no rank's gives NaN.
func (b *builder) dropOthersRows(n *ir.Node, table cut, found *value) {
	indices, shape := b.onHost(key{node: n.Inputs[1]}), n.Inputs[0].Type.Sizes()
	lo, hi := table.span(b.rank, shape[0])
	width := ir.Count(shape[1:])
	b.onEachRun(func(_ context.Context, _ *rank, call *ir.Call) error {
		values := codec.View[float32](found.live(call))
		for i, index := range codec.View[int32](indices.live(call)) {
			switch row, one := rowOf(index, shape[0]), values[i*width:][:width]; {
			case row < 0 || row >= shape[0]:
				fill(one, math.NaN())
			case row < lo || row >= hi:
				clear(one)
			}
		}
		return nil
	}, indices, found)
}
