package gpu

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// squareTiling is a way to divide a MatMul: square tiles on down × 16 threads, and splits of k.
type squareTiling struct{ side, down, splits int }

// squareSlice is the columns of k that matmul.comp holds at once.
const squareSlice = 16

func (t squareTiling) String() string {
	return fmt.Sprintf("%dx%d on %dx16, %d splits", t.side, t.side, t.down, t.splits)
}

func (t squareTiling) threads() int { return 16 * t.down }

func (t squareTiling) tiles(m, n int) int { return codec.CeilDiv(m, t.side) * codec.CeilDiv(n, t.side) }

func (t squareTiling) stretch(k int) int {
	return codec.RoundUp(codec.CeilDiv(k, t.splits), squareSlice)
}

// squareTilings puts first the largest tile that the matrices fill and that leaves no core idle.
func (h *hardware) squareTilings(batch, m, k, n, leastSplits int) (all []squareTiling) {
	for _, t := range []squareTiling{{side: 32, down: 8}, {side: 64, down: 8}, {side: 128, down: 16}} {
		if t.threads() > h.widest() || t.side*t.side/t.threads() > h.mostHeld(false) || 2*t.side*(squareSlice+4)*word > h.Limits.SharedBytes {
			break
		}
		tiles := batch * t.tiles(m, n)
		t.splits = max(min(2*h.cores()/tiles, k/leastStretch), leastSplits)
		t.splits = codec.CeilDiv(k, t.stretch(k))
		if all = append(all, t); 4*min(m, n) >= 3*t.side && tiles*t.splits >= h.cores() {
			all = slices.Insert(all[:len(all)-1], 0, t)
		}
	}
	return all
}

// factorSteps is how far an operand of a MatMul steps along the stack, its own side of the result, and k.
type factorSteps struct{ matrix, side, k int }

func factorStepsOf(shape []int, kFirst bool) factorSteps {
	matrix := shape[1] * shape[2] * flag(shape[0] > 1)
	if kFirst {
		return factorSteps{matrix, 1, shape[2]}
	}
	return factorSteps{matrix, shape[2], 1}
}

func (c *compiler) matMul(plan *ir.Plan, s *ir.Step, op ir.MatMul) kernel {
	batch, m, k, n := op.Sides(s.Inputs[0].Shape, s.Inputs[1].Shape)
	a, b := factorStepsOf(s.Inputs[0].Shape, op.TransposeA), factorStepsOf(s.Inputs[1].Shape, !op.TransposeB)
	// All that one split reads must fit a binding.
	longest := max(c.wordsInBinding()/max(a.k, b.k)/squareSlice, 1) * squareSlice
	work := fmt.Sprintf("matmul %v %dx%dx%dx%d %v", s.Output.Format, batch, m, n, k, op)
	t := pick(c.device, s, work, c.squareTilings(batch, m, k, n, codec.CeilDiv(k, longest)))
	integer, stretch := s.Output.Format == ir.Index, t.stretch(k)
	var parts *ir.Slot // [batch × m, splits, n]
	if t.splits > 1 {
		parts = plan.Reserve(s, batch*m*t.splits*n*word)
	}
	return kernel{"matmul", func() (launches []launch) {
		y, yRow := c.rows(s.Output), t.splits*n
		if parts != nil {
			y = c.scratch(parts)
		}
		for _, p := range c.pieces([]int{batch, t.splits, m, n},
			walk{view: c.rows(s.Inputs[0]), steps: []int{a.matrix, stretch * a.k, a.side, 0}, beyond: (min(stretch, k) - 1) * a.k},
			walk{view: c.rows(s.Inputs[1]), steps: []int{b.matrix, stretch * b.k, 0, b.side}, beyond: (min(stretch, k) - 1) * b.k},
			walk{view: y, steps: []int{m * yRow, n, yRow, 1}},
		) {
			splits, rows, columns := p.sizes[1], p.sizes[2], p.sizes[3]
			launches = append(launches, launch{
				shader: "matmul", threads: t.threads(), constants: words(flag(integer), t.side, t.down),
				push: words(rows, columns, k-p.corner[1]*stretch, splits, stretch,
					p.walks[0].start, a.matrix, a.side, a.k, p.walks[1].start, b.matrix, b.side, b.k, p.walks[2].start, m*yRow, n, yRow),
				views: []view{p.walks[0].view, p.walks[1].view, p.walks[2].written()},
				rows:  fixedRows(p.sizes[0] * splits * t.tiles(rows, columns)), groups: func(rows int) int { return rows },
				cost: float64(t.side*t.side) * float64(2*stretch+word*operationsPerByte),
			})
		}
		if parts == nil {
			return launches
		}
		join := collapse{ir.Sum, batch * m, t.splits, n, t.splits}
		if integer {
			join.reduction = integerSum
		}
		return append(launches, c.collapse(join, y, c.rows(s.Output))...)
	}}
}
