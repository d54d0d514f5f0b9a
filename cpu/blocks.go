package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

const (
	// blockSize is how many elements an elementwise step takes at once, so that a few such blocks stay in L1.
	blockSize = 1024
	// maxChain is the most steps that share a loop over blocks.
	maxChain = 12
)

// block is padded, so that the same element of two falls in different sets of the cache.
type block [blockSize + 5*kernel.Lanes]float32

// blockScratch is a worker's memory for the terms of a formula, and for the results that a chain holds.
type blockScratch struct {
	terms [ir.MaxTerms + 1]block
	held  [maxChain]block
}

// blockFunc computes count elements of a step's result, from lo on.
type blockFunc func(s *blockScratch, lo, count int)

// bytesOf returns count elements of v, from lo on, which are within one block.
func (p *program) bytesOf(s *blockScratch, v *value, lo, count, size int) []byte {
	if v = v.home; v.held > 0 && !p.watched {
		return codec.Bytes(s.held[v.held-1][:])[:count*size]
	}
	return v.data[lo*size:][:count*size]
}

// wordsOf is bytesOf for an array.
func (p *program) wordsOf(s *blockScratch, v *value, lo, count int) []float32 {
	return codec.View[float32](p.bytesOf(s, v, lo, count, 4))
}

// overBlocks returns a step that does each block of v.
func (p *program) overBlocks(v *value, do blockFunc) func() {
	return p.loop(ir.Count(v.Shape), pieceElements, func(worker, lo, hi int) {
		for ; lo < hi; lo += blockSize {
			do(&p.device.scratch[worker].blocks, lo, min(blockSize, hi-lo))
		}
	})
}

// elementwise is overBlocks for a step that may join a chain.
func (n node) elementwise(do blockFunc) func() {
	n.forms.block = do
	return n.overBlocks(n.out, do)
}

// outlet is how a step that is not elementwise hands each block of its result to the chain that follows it, if any.
type outlet struct {
	*node
	then blockFunc
}

func newOutlet(n node) *outlet {
	n.forms.outlet = &outlet{&n, func(*blockScratch, int, int) {}}
	return n.forms.outlet
}

// pour has fill write rows of the result, which start at the element at and are cols wide, a block at a time.
// Fill is told the first row and column of the block, counted from at.
func (o *outlet) pour(worker, at, rows, cols int, fill func(row, col int, block kernel.Grid, dst []float32)) {
	s, most := &o.device.scratch[worker].blocks, 1
	if cols == o.out.Layout.Cols {
		most = max(blockSize/cols, 1)
	}
	for row := 0; row < rows; row += most {
		for col := 0; col < cols; col += blockSize {
			lo, width := at+row*o.out.Layout.Cols+col, min(cols-col, blockSize)
			g := kernel.Grid{Rows: min(most, rows-row), Cols: width, DstStride: width}
			fill(row, col, g, o.wordsOf(s, o.out, lo, g.Rows*width))
			o.then(s, lo, g.Rows*width)
		}
	}
}

func buildEncode(n node) func() {
	op := n.step.Op.(ir.Encode)
	n.forms.begin = func() { codec.View[float32](n.out.scales)[0], n.out.zeros[0] = op.Scale, byte(op.Zero) }
	return inTurn(n.forms.begin, n.elementwise(func(s *blockScratch, lo, count int) {
		n.EncodeSteps(n.bytesOf(s, n.out, lo, count, 1), n.wordsOf(s, n.in[0], lo, count), op.Scale, float32(op.Zero), float32(op.Lo), float32(op.Hi))
	}))
}

// affine returns the scale and the zero point of an encoded value, and 1 and 0 for any other.
func (v *value) affine() (scale, zero float32) {
	if v.Format != ir.Encoded {
		return 1, 0
	}
	return codec.View[float32](v.scales)[0], float32(int8(v.zeros[0]))
}

func buildDecode(n node) func() {
	return n.elementwise(func(s *blockScratch, lo, count int) {
		scale, zero := n.in[0].affine()
		n.DecodeSteps(n.wordsOf(s, n.out, lo, count), n.bytesOf(s, n.in[0], lo, count, 1), scale, zero)
	})
}

func (n node) copyFrom(x *value) blockFunc {
	return func(s *blockScratch, lo, count int) { copy(n.wordsOf(s, n.out, lo, count), n.wordsOf(s, x, lo, count)) }
}

func buildReshape(n node) func() {
	if n.plan.Alias(n.step) {
		n.out.home = n.in[0].home
		return func() {}
	}
	return n.elementwise(n.copyFrom(n.in[0]))
}

// buildAssign joins no chain, whose steps could then not be checked against what they read.
func buildAssign(n node) func() { return n.overBlocks(n.out, n.copyFrom(n.in[1])) }
