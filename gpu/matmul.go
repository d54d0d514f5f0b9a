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
func (h *hardware) squareTilings(batch, m, k, n int) (all []squareTiling) {
	for _, t := range []squareTiling{{side: 32, down: 8}, {side: 64, down: 8}, {side: 128, down: 16}} {
		if t.threads() > h.widest() || t.side*t.side/t.threads() > h.mostHeld(false) || 2*t.side*(squareSlice+4)*word > h.Limits.SharedBytes {
			break
		}
		tiles := batch * t.tiles(m, n)
		t.splits = max(min(2*h.cores()/tiles, k/leastStretch), 1)
		t.splits = codec.CeilDiv(k, t.stretch(k))
		if all = append(all, t); 4*min(m, n) >= 3*t.side && tiles*t.splits >= h.cores() {
			all = slices.Insert(all[:len(all)-1], 0, t)
		}
	}
	return all
}

func (c *compiler) matMul(plan *ir.Plan, s *ir.Step, op ir.MatMul) kernel {
	batch, m, k, n := op.Sides(s.Inputs[0].Shape, s.Inputs[1].Shape)
	integer := s.Output.Format == ir.Index
	t := pick(c.device, s, fmt.Sprintf("matmul %v %dx%dx%dx%d %v", s.Output.Format, batch, m, n, k, op), c.squareTilings(batch, m, k, n))
	var parts *ir.Slot
	if t.splits > 1 {
		parts = plan.Reserve(s, batch*t.splits*m*n*word)
	}
	// An operand's steps along the stack, its own side of the result, and k.
	stepsIn := func(v *ir.Value, kFirst bool) (matrix, side, along int) {
		if matrix = v.Shape[1] * v.Shape[2] * flag(v.Shape[0] > 1); kFirst {
			return matrix, 1, v.Shape[2]
		}
		return matrix, k, 1
	}
	return kernel{"matmul", func() (launches []launch) {
		aMatrix, aRow, aAlong := stepsIn(s.Inputs[0], op.TransposeA)
		bMatrix, bColumn, bAlong := stepsIn(s.Inputs[1], !op.TransposeB)
		y := c.rows(s.Output)
		if parts != nil {
			y = c.scratch(parts)
		}
		for _, b := range c.pieces([]int{batch, m, n},
			walk{view: c.rows(s.Inputs[0]), steps: []int{aMatrix, aRow, 0}, beyond: (k - 1) * aAlong},
			walk{view: c.rows(s.Inputs[1]), steps: []int{bMatrix, 0, bColumn}, beyond: (k - 1) * bAlong},
			walk{view: y, steps: []int{t.splits * m * n, n, 1}, beyond: (t.splits - 1) * m * n},
		) {
			launches = append(launches, launch{
				shader: "matmul", threads: t.threads(), constants: words(flag(integer), t.side, t.down),
				push: words(b.sizes[1], b.sizes[2], k, t.splits, t.stretch(k),
					b.walks[0].start, aMatrix, aRow, aAlong, b.walks[1].start, bMatrix, bColumn, bAlong, b.walks[2].start, t.splits*m*n, m*n, n),
				views: []view{b.walks[0].view, b.walks[1].view, b.walks[2].written()},
				rows:  fixedRows(b.sizes[0] * t.splits * t.tiles(b.sizes[1], b.sizes[2])), groups: func(rows int) int { return rows },
				cost: float64(t.side*t.side) * float64(2*t.stretch(k)+word*operationsPerByte),
			})
		}
		if parts == nil {
			return launches
		}
		join := collapse{ir.Sum, batch, t.splits, m * n, t.splits}
		if integer {
			join.reduction = integerSum
		}
		return append(launches, c.collapse(join, y, c.rows(s.Output))...)
	}}
}
