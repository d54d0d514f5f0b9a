package adaround

import (
	"context"
	"slices"

	"gonum.org/v1/gonum/blas/blas32"

	"github.com/vkquant/vkquant/internal/parallel"
)

// damp adds a share of H's diagonal to it. That charges for changes which the sampled rows happen not to show.
func (m *moments) damp(share float32) {
	h := block{m.sums["H"]}
	for g := range m.groups {
		for k := range m.inputs {
			h.row(g, k)[k] *= 1 + share
		}
	}
}

// polish moves single weights to their other code for as long as that lowers the error, which wins back what rounding
// the undecided ones cost. Up marks those that have the upper code.
func (m *moments) polish(ctx context.Context, c choices, up []bool) error {
	return parallel.Ranges(m.groups*m.outputs, m.inputs*m.inputs, func(lo, hi int) error {
		for row := lo; row < hi && ctx.Err() == nil; row++ {
			group, output := row/m.outputs, row%m.outputs
			m.polishRow(group, output, c.down.row(group, output), c.step.row(group, output), up[row*m.inputs:][:m.inputs])
		}
		return ctx.Err()
	})
}

func (m *moments) polishRow(group, output int, down, step []float32, up []bool) {
	const sweeps = 8
	// pull is ΔH + C, half the gradient.
	h, pull := block{m.sums["H"]}, slices.Clone(block{m.sums["C"]}.row(group, output))
	move := func(k int, by float32) { blas32.Implementation().Saxpy(m.inputs, by, h.row(group, k), 1, pull, 1) }
	for k, delta := range down {
		if up[k] {
			delta += step[k]
		}
		move(k, delta)
	}
	for sweep, moved := 0, true; moved && sweep < sweeps; sweep++ {
		moved = false
		for k, by := range step {
			if up[k] {
				by = -by
			}
			if by*(2*pull[k]+by*h.row(group, k)[k]) < 0 {
				move(k, by)
				up[k], moved = !up[k], true
			}
		}
	}
}
