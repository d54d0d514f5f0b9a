package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// integerBlocks holds if both sides are integers whose scales change only between blocks.
func integerBlocks(n node) bool {
	for _, v := range n.in[:2] {
		if !v.Format.Code.IsInt() || v.Layout.Grid.Cols > 1 && v.Layout.Block.Cols%kernel.Block != 0 {
			return false
		}
	}
	return true
}

func symmetricX(n node) bool { return n.in[0].Format.Shift == tensor.Symmetric }

func narrowCodes(n node) bool { return n.in[1].Format.Code.Bits() <= kernel.NarrowBits }

// intLinear is a product whose x is staged as one record for each token and block.
type intLinear struct {
	*linear
	records *ir.Slot
	// record and stride are the sizes of a block and of a token.
	record, stride int
	// blocks counts those of a row, and group those that share a weight's scale.
	blocks, group int
	stage         func()
}

func newIntLinear(n node, record int) *intLinear {
	n.step.Arithmetic = ir.IntegerArithmetic
	l := &intLinear{linear: newLinear(n), record: record}
	l.blocks, l.group = codec.CeilDiv(l.w.Layout.Cols, kernel.Block), codec.CeilDiv(l.w.Layout.Block.Cols, kernel.Block)
	l.stride = l.blocks * record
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

func (l *intLinear) stageRow(s *linearScratch, r int) {
	x, dst := &l.x.Layout, l.slot(l.records)[r*l.stride:][:l.stride]
	codes, first := l.x.data[r*x.Cols:][:x.Cols], r/x.Block.Rows*x.Grid.Cols
	col, g := 0, first
	if x.Block.Cols == kernel.Block && l.x.Format.Scale == tensor.F32 && len(l.x.zeros) == 0 {
		col = x.Cols &^ (kernel.Block - 1)
		g += col / kernel.Block
		l.stageBlocks(dst, codes[:col], codec.View[float32](l.x.scales)[first:], 1, 0)
	}
	for scale := s.pair[0][0][:1]; col < x.Cols; col, g = col+x.Block.Cols, g+1 {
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
	if l.record == kernel.NarrowRecord {
		l.StageNarrow(dst, codes, scales, step)
	} else {
		l.StageWide(dst, codes, scales, step, int(zero))
	}
}

func buildMatVecInt(n node) func() {
	l := newIntLinear(n, kernel.NarrowRecord)
	w, product := l.w, n.MatVecInt[l.w.Format.Code]
	return l.matVec(l.stage, w.Panels, len(w.Codes(0)), func(worker, lo, hi int) {
		sums, x, tokens := l.scratch(worker).sums[:], l.slot(l.records), l.x.rows()
		for p := lo; p < hi; p++ {
			scales, zeros := w.Affines(p)
			for t := range tokens {
				product(&sums[t*maxRun+p-lo], w.Codes(p), scales, zeros, x[t*l.stride:][:l.stride], uint8(w.Format.Scale), l.group, w.ZeroStep)
			}
		}
		for t := range tokens {
			l.finishRun(sums[t*maxRun:][:hi-lo], lo, t)
		}
	})
}

func buildGemmNarrow(n node) func() {
	l := newIntLinear(n, kernel.NarrowRecord)
	return l.gemmBlocks(tileBytes/kernel.BlockCodes, func(_ *linearScratch, sums []kernel.Vector, w []byte, affines []kernel.Affine, x, next []byte) {
		l.GemmNarrow(sums, w, affines, x, next, l.stride)
	})
}

func buildGemmWide(n node) func() {
	l := newIntLinear(n, kernel.WideRecord)
	return l.gemmBlocks(tileBytes/kernel.BlockCodes/2, func(s *linearScratch, sums []kernel.Vector, w []byte, affines []kernel.Affine, x, next []byte) {
		l.Widen(s.words[:], w, affines)
		l.GemmWide(sums, s.words[:], affines, x, next, l.stride)
	})
}

// gemmBlocks returns a step that gives product unpacked tiles of equal size, of at most limit blocks.
func (l *intLinear) gemmBlocks(limit int, product func(s *linearScratch, sums []kernel.Vector, w []byte, affines []kernel.Affine, x, next []byte)) func() {
	size := codec.CeilDiv(l.blocks, codec.CeilDiv(l.blocks, limit))
	return l.gemm(l.stage, l.stride, size*kernel.Block, func(s *linearScratch, sums []kernel.Vector, panel, chunk, first int, next []byte) {
		lo, hi := chunk*size, min((chunk+1)*size, l.blocks)
		x := l.slot(l.records)[first*l.stride+lo*l.record:]
		product(s, sums, l.unpack(s.codes[0][:], panel, lo, hi), l.affines(s, panel, lo, hi), x, next)
	})
}

// unpack returns blocks lo to hi−1 of a panel at one byte a code.
func (l *linear) unpack(buffer []byte, panel, lo, hi int) []byte {
	code, size := l.w.Format.Code, (hi-lo)*kernel.BlockCodes
	packed := l.w.Codes(panel)[lo*code.Bits()*kernel.Line:]
	if code == tensor.Int8 {
		return packed[:size]
	}
	l.Unpack[code](buffer[:size], packed)
	return buffer[:size]
}

// affines returns the scales and zero points of blocks lo to hi−1 of a panel.
func (l *intLinear) affines(s *linearScratch, panel, lo, hi int) []kernel.Affine {
	w := l.w
	scales, zeros := w.Affines(panel)
	for b := lo; b < hi; {
		// One call either repeats a group over its blocks or, where each block is a group, takes them all.
		g, end, step := b, hi, 1
		if l.group > 1 {
			g = b / l.group
			end, step = min((g+1)*l.group, hi), 0
		}
		dst := flat(s.affines[b-lo : end-lo])
		l.Decode[w.Format.Scale](dst, scales[g*w.ScaleStep:], end-b, kernel.Lanes, 2*kernel.Lanes, step*w.ScaleStep)
		l.Decode[tensor.Int8](dst[kernel.Lanes:], zeros[g*w.ZeroStep:], end-b, kernel.Lanes, 2*kernel.Lanes, step*w.ZeroStep)
		b = end
	}
	return s.affines[:hi-lo]
}
