package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// matMul stages a chunk of each operand at a time, so neither is ever copied whole.
type matMul struct {
	node
	op      ir.MatMul
	m, k, n int
	// left and right are a worker's staged chunks of a and b.
	left, right func(worker int) []float32
	ones        kernel.Vector
}

// panelStride is the distance between the staged panels of a chunk.
const panelStride = (floatChunk + 1) * kernel.Lanes

func buildMatMul(n node) func() {
	p := &matMul{node: n, op: n.step.Op.(ir.MatMul), ones: ones()}
	var batch int
	batch, p.m, p.k, p.n = p.op.Sides(n.in[0].Shape, n.in[1].Shape)
	panels := codec.CeilDiv(p.n, kernel.Lanes)
	if p.right = own[float32](n, min(panels, maxPanels)*panelStride); p.op.TransposeA {
		p.left = own[float32](n, min(p.m, maxTokens)*chunkStride)
	}
	if n.out.Format == ir.Index {
		n.step.Arithmetic = ir.IntegerArithmetic
	}
	return n.tiled(tiling{batch, p.m, panels, p.k, maxTokens, maxPanels}, p.piece)
}

func (p *matMul) piece(worker int, at piece) {
	a, b := p.in[0].floats()[at.stack%p.in[0].Shape[0]*p.m*p.k:], p.in[1].floats()[at.stack%p.in[1].Shape[0]*p.k*p.n:]
	col, width := at.panel*kernel.Lanes, at.panels*kernel.Lanes
	sums, cols := kernel.Flat(p.device.scratch[worker].linear.sums[:at.rows*at.panels]), min(width, p.n-col)
	clear(sums)
	for lo := 0; lo < p.k && p.ctx.Err() == nil; lo += floatChunk {
		k := min(floatChunk, p.k-lo)
		x, stride := a[at.row*p.k+lo:], p.k
		if p.op.TransposeA {
			x, stride = p.left(worker), chunkStride
			p.Flip(x, a[lo*p.m+at.row:], kernel.Grid{Rows: k, Cols: at.rows, DstStride: stride, SrcStride: p.m})
		}
		w := p.stageRight(p.right(worker), b, lo, k, col, cols)
		for i := range at.panels {
			if c, w := sums[i*kernel.Lanes:], w[i*panelStride:]; p.out.Format == ir.Index {
				p.GemmInt32(c, w, x, at.rows, k, width, stride)
			} else {
				p.GemmFloat(c, w, x, &p.ones, p.ones[:], nil, at.rows, k, width, kernel.Lanes, stride, 0)
			}
		}
	}
	for r := range at.rows {
		copy(p.out.floats()[(at.stack*p.m+at.row+r)*p.n+col:][:cols], sums[r*width:])
	}
}

// stageRight makes panels of k rows of b from lo on, and of cols of its columns from col on.
func (p *matMul) stageRight(dst, b []float32, lo, k, col, cols int) []float32 {
	whole, rest := cols/kernel.Lanes, cols%kernel.Lanes
	if rest > 0 {
		clear(dst[whole*panelStride:][:k*kernel.Lanes])
	}
	if p.op.TransposeB {
		for c := 0; c < cols; c += kernel.Lanes {
			g := kernel.Grid{Rows: min(kernel.Lanes, cols-c), Cols: k, DstStride: kernel.Lanes, SrcStride: p.k}
			p.Flip(dst[c/kernel.Lanes*panelStride:], b[(col+c)*p.k+lo:], g)
		}
		return dst
	}
	for i := range k {
		row := b[(lo+i)*p.n+col:][:cols]
		if p.Decode[tensor.F32](dst[i*kernel.Lanes:], codec.Bytes(row), whole, kernel.Lanes, panelStride, kernel.Line); rest > 0 {
			copy(dst[whole*panelStride+i*kernel.Lanes:], row[cols-rest:])
		}
	}
	return dst
}
