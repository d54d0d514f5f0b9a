package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// integerBlocks holds if both sides are integers, and x's scales change only between blocks and w's between halves.
func integerBlocks(n node) bool {
	x, w := n.in[0], n.in[1]
	return x.Format.Code.IsInt() && kernel.Integer(w.Format.Code) && wholeRuns(x.Layout, kernel.Block) && wholeRuns(w.Layout, kernel.Half)
}

// wholeRuns reports whether scales change only at multiples of size.
func wholeRuns(l tensor.Layout, size int) bool { return l.Grid.Cols <= 1 || l.Block.Cols%size == 0 }

func symmetricX(n node) bool { return n.in[0].Format.Shift == tensor.Symmetric }

func narrowCodes(n node) bool {
	code := n.in[1].Format.Code
	return n.NarrowBits == 8 || code.IsInt() && code.Bits() <= n.NarrowBits
}

// intLinear is a product whose x is staged as one record for each token and stretch.
type intLinear struct {
	*linear
	walk    kernel.Walk
	wide    bool
	records *ir.Slot
	// record and stride are the sizes of the records of a block and of a token.
	record, stride int
	// blocks and stretches count those of a row, and split the stretches of a block.
	blocks, stretches, split int
	stage                    func()
}

func newIntLinear(n node, wide bool) *intLinear {
	n.step.Arithmetic = ir.IntegerArithmetic
	l := &intLinear{linear: newLinear(n), wide: wide, split: 1}
	f, w := l.w.Format, l.w.Layout
	if !wholeRuns(w, kernel.Block) {
		l.split = 2
	}
	stretch := kernel.Block / l.split
	l.walk = kernel.Walk{
		Group: codec.CeilDiv(w.Block.Cols, stretch), Stretch: uint8(stretch), Scale: uint8(f.Scale), Shift: uint8(f.Shift), Super: uint8(f.Super),
	}
	l.blocks, l.stretches = codec.CeilDiv(w.Cols, kernel.Block), codec.CeilDiv(w.Cols, stretch)
	if l.record = kernel.Block + l.split*kernel.Trailer; wide {
		l.record += kernel.Block
	}
	l.stride = staggered(l.blocks * l.record)
	if l.integer = l; l.reuseRecords() {
		return l
	}
	l.records = n.plan.Reserve(n.step, l.x.Layout.Rows*l.stride)
	body := func(worker, lo, hi int) {
		for r := lo; r < hi; r++ {
			l.stageRow(l.scratch(worker), r)
		}
	}
	grain := 4 * perPiece(l.x.Layout.Cols)
	l.stage = func() { l.each(l.x.rows(), grain, body) }
	return l
}

// reuseRecords takes the records of the step before, if that staged the same x in the same way.
func (l *intLinear) reuseRecords() bool {
	if len(l.steps) == 0 || l.plan.NoFuse {
		return false
	}
	last := l.steps[len(l.steps)-1].product
	if last == nil || last.integer == nil || last.x != l.x || last.integer.record != l.record {
		return false
	}
	l.records, l.stage = last.integer.records, func() {}
	l.records.Keep(l.step)
	return true
}

func (l *intLinear) stageRow(s *linearScratch, r int) {
	x, dst := &l.x.Layout, l.slot(l.records)[r*l.stride:][:l.stride]
	codes, first := l.x.data[r*x.Cols:][:x.Cols], r/x.Block.Rows*x.Grid.Cols
	col, g := 0, first
	if x.Block.Cols == kernel.Block && l.x.Format.Scale == tensor.F32 && len(l.x.zeros) == 0 {
		col = x.Cols &^ (kernel.Block - 1)
		g += col / kernel.Block
		l.stageBlocks(dst, codes[:col], codec.View[float32](l.x.scales)[first:], 1, 0)
	}
	for scale := s.affines[0][0][:1]; col < x.Cols; col, g = col+x.Block.Cols, g+1 {
		zero := int8(0)
		if scale[0] = kernel.Value(l.x.Format.Scale, l.x.scales, g); len(l.x.zeros) > 0 {
			zero = int8(l.x.zeros[g])
		}
		end := min(col+x.Block.Cols, x.Cols)
		whole := end &^ (kernel.Block - 1)
		l.stageBlocks(dst[col/kernel.Block*l.record:], codes[col:whole], scale, 0, zero)
		if edge := s.edge[:kernel.Block]; whole < end {
			for i := copy(edge, codes[whole:]); i < len(edge); i++ {
				edge[i] = byte(zero)
			}
			l.stageBlocks(dst[whole/kernel.Block*l.record:], edge, scale, 0, zero)
		}
	}
}

func (l *intLinear) stageBlocks(dst, codes []byte, scales []float32, step int, zero int8) {
	if l.wide {
		l.StageWide(dst, codes, scales, step, int(l.walk.Stretch), int(zero))
	} else {
		l.StageNarrow(dst, codes, scales, step, int(l.walk.Stretch))
	}
}

func buildMatVecInt(n node) func() {
	l := newIntLinear(n, false)
	w, product, size := l.w, n.MatVecInt[l.w.Format.Code], l.stretches*l.record/l.split
	return l.matVec(l.stage, w.Panels, w.PanelBytes(), func(worker, lo, hi int) {
		sums, x, tokens := l.scratch(worker).sums[:], l.slot(l.records), l.x.rows()
		for p := lo; p < hi; p++ {
			scales, zeros := w.Planes(p)
			for t := range tokens {
				product(&sums[t*maxRun+p-lo], w.Codes(p), scales, zeros, x[t*l.stride:][:size], l.walk)
			}
		}
		for t := range tokens {
			l.finishRun(sums[t*maxRun:][:hi-lo], lo, t)
		}
	})
}

func buildGemmNarrow(n node) func() {
	l := newIntLinear(n, false)
	return l.gemmBlocks(tileBytes/kernel.BlockCodes/l.split, func(_ *linearScratch, sums []kernel.Vector, w []byte, affines []kernel.Affine, x, next []byte) {
		l.GemmNarrow(sums, w, affines, x, next, l.stride, l.walk)
	})
}

func buildGemmWide(n node) func() {
	l := newIntLinear(n, true)
	return l.gemmBlocks(tileBytes/kernel.BlockCodes/2, func(s *linearScratch, sums []kernel.Vector, w []byte, affines []kernel.Affine, x, next []byte) {
		l.Widen(s.words[:], w, affines, l.walk)
		l.GemmWide(sums, s.words[:], affines, x, next, l.stride, l.walk)
	})
}

// gemmBlocks returns a step that gives product unpacked tiles of equal size, of at most limit blocks.
func (l *intLinear) gemmBlocks(limit int, product func(s *linearScratch, sums []kernel.Vector, w []byte, affines []kernel.Affine, x, next []byte)) func() {
	size := codec.CeilDiv(l.blocks, codec.CeilDiv(l.blocks, limit))
	return l.gemm(l.stage, l.stride, size*kernel.Block, func(s *linearScratch, sums []kernel.Vector, panel, chunk, first int, next []byte) {
		lo, hi := chunk*size, min((chunk+1)*size, l.blocks)
		x, affines := l.slot(l.records)[first*l.stride+lo*l.record:], l.affines(s, panel, lo*l.split, min(hi*l.split, l.stretches))
		product(s, sums, l.unpack(s.codes[0][:], panel, lo, hi), affines, x, next)
	})
}

// unpack returns blocks lo to hi−1 of a panel at one byte a code.
func (n *node) unpack(buffer []byte, panel, lo, hi int) []byte {
	code, size := n.w.Format.Code, (hi-lo)*kernel.BlockCodes
	packed := n.w.Codes(panel)[lo*code.Bits()*kernel.Line:]
	if code == tensor.Int8 {
		return packed[:size]
	}
	n.Unpack[code](buffer[:size], packed)
	return buffer[:size]
}

// affines returns the scales, and zero points or offsets, of stretches lo to hi−1 of a panel.
func (l *intLinear) affines(s *linearScratch, panel, lo, hi int) []kernel.Affine {
	for i := lo; i < hi; {
		// One call either repeats a group over its stretches or, where each stretch is a group, takes them all.
		g, end, step := i, hi, 1
		if size := l.walk.Group; size > 1 {
			g = i / size
			end, step = min((g+1)*size, hi), 0
		}
		l.w.Affines(l.Set, kernel.Flat(s.affines[i-lo:]), panel, g, end-i, step, 2*kernel.Lanes)
		i = end
	}
	return s.affines[:hi-lo]
}
