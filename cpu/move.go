package cpu

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// The steps of this file only move elements, so they treat int32 as f32.

// axis is a loop that steps through a result by to, and through its source by from.
type axis struct{ size, to, from int }

// merged drops axes of one index, and joins neighbours that step as one. It leaves at least one.
func merged(axes []axis) (out []axis) {
	for _, a := range axes {
		switch last := len(out) - 1; {
		case a.size == 1:
		case last >= 0 && out[last].to == a.size*a.to && out[last].from == a.size*a.from:
			out[last] = axis{out[last].size * a.size, a.to, a.from}
		default:
			out = append(out, a)
		}
	}
	if out == nil {
		return []axis{{1, 1, 1}}
	}
	return out
}

// locate returns where the axes are after so many turns.
func locate(axes []axis, turn int) (to, from int) {
	for i := len(axes) - 1; i >= 0; i-- {
		a := &axes[i]
		to, from, turn = to+turn%a.size*a.to, from+turn%a.size*a.from, turn/a.size
	}
	return to, from
}

// within returns the run of indices i below size for which start + i × step is from 0 to length−1.
func within(start, step, size, length int) (lo, hi int) {
	if step < 0 {
		start, step = length-1-start, -step
	}
	if step == 0 && start >= 0 && start < length {
		return 0, size
	} else if step == 0 {
		return 0, 0
	}
	hi = min(codec.CeilDiv(max(length-start, 0), step), size)
	return min(codec.CeilDiv(max(-start, 0), step), hi), hi
}

// filler returns what sets words to a value in an array's format.
func (p *program) filler(of *value, fill float32) func(dst []float32) {
	if of.Format == ir.Index {
		fill = kernel.Truncate(fill)
	}
	word := []float32{fill}
	return func(dst []float32) { p.Verbs[ir.Through](dst, word, nil, nil) }
}

// flipSide is the side of a transposed tile, which keeps its source and its result in L1.
const flipSide = 64

// move returns a step that copies along the axes, starting at these elements of the result and of x.
// It takes tiles of two axes: the last, and one along which x is contiguous if there is one.
func (n node) move(x *value, to, from int, axes []axis) func() {
	axes = append([]axis{{size: 1}}, merged(axes)...)
	across, axes := axes[len(axes)-1], axes[:len(axes)-1]
	at, width := slices.IndexFunc(axes, func(a axis) bool { return a.from == 1 }), pieceElements
	flips := at >= 0 && across.to == 1 && across.from > 1
	if flips {
		width = max(flipSide, flipSide*flipSide/axes[at].size&^7)
	} else {
		at = len(axes) - 1
	}
	down, width := axes[at], min(width, across.size)
	height := max(flipSide*flipSide/width, 1)
	tall, wide := codec.CeilDiv(down.size, height), codec.CeilDiv(across.size, width)
	axes, count := slices.Delete(axes, at, at+1), tall*wide
	for _, a := range axes {
		count *= a.size
	}
	return n.loopEach(count, min(height, down.size)*width, func(_, tile int) {
		row, col := tile/wide%tall*height, tile%wide*width
		rows, cols := min(height, down.size-row), min(width, across.size-col)
		i, j := locate(axes, tile/wide/tall)
		i, j = to+i+row*down.to+col*across.to, from+j+row*down.from+col*across.from
		dst, src := n.out.floats(), x.floats()
		if flips {
			n.Flip(dst[i:], src[j:], kernel.Grid{Rows: cols, Cols: rows, DstStride: down.to, SrcStride: across.from})
			return
		}
		for ; rows > 0; rows, i, j = rows-1, i+down.to, j+down.from {
			switch {
			case across.to == 1 && across.from == 1:
				copy(dst[i:][:cols], src[j:])
			case across.to == 1 && across.from == 0:
				n.Verbs[ir.Through](dst[i:][:cols], src[j:][:1], nil, nil)
			default:
				for c := range cols {
					dst[i+c*across.to] = src[j+c*across.from]
				}
			}
		}
	})
}

func buildRearrange(n node) func() {
	op, x := n.step.Op.(ir.Rearrange), n.in[0]
	var axes []axis
	to, from, inside := 0, 0, 1
	for i, a := range op.Axes {
		lo, hi := within(a.Start, a.Step, a.Size, x.Shape[a.From])
		outStride, stride := ir.Count(n.out.Shape[i+1:]), ir.Count(x.Shape[a.From+1:])
		axes = append(axes, axis{hi - lo, outStride, a.Step * stride})
		to, from, inside = to+lo*outStride, from+(a.Start+lo*a.Step)*stride, inside*(hi-lo)
	}
	var steps []func()
	if fill := n.filler(x, op.Fill); inside < ir.Count(n.out.Shape) {
		steps = append(steps, n.loop(ir.Count(n.out.Shape), pieceElements, func(_, lo, hi int) { fill(n.out.floats()[lo:hi]) }))
	}
	if inside > 0 {
		steps = append(steps, n.move(x, to, from, axes))
	}
	return inTurn(steps...)
}

func buildConcat(n node) func() {
	var steps []func()
	along, to := n.step.Op.(ir.Concat).Axis, 0
	for _, x := range n.in {
		size := ir.Count(x.Shape[along:])
		steps = append(steps, n.move(x, to, 0, []axis{{ir.Count(x.Shape[:along]), ir.Count(n.out.Shape[along:]), size}, {size, 1, 1}}))
		to += size
	}
	return inTurn(steps...)
}

// resolve counts a negative index from the end, and reports whether it is in range.
func resolve(index int32, size int) (at int, ok bool) {
	if at = int(index); at < 0 {
		at += size
	}
	return at, at >= 0 && at < size
}

func buildTake(n node) func() {
	x, along := n.in[0], n.step.Op.(ir.Take).Axis
	size, inner, count := x.Shape[along], ir.Count(x.Shape[along+1:]), ir.Count(n.in[1].Shape)
	fill := n.filler(x, float32(math.NaN()))
	return n.loopEach(ir.Count(x.Shape[:along])*count, inner, func(_, i int) {
		dst := n.out.floats()[i*inner:][:inner]
		if at, ok := resolve(n.in[1].ints()[i%count], size); ok {
			copy(dst, x.floats()[(i/count*size+at)*inner:])
		} else {
			fill(dst)
		}
	})
}
