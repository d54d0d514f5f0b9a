package cpu

import (
	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// floatChunk is the most columns in one f32 sum. It is part of the order of summation, and it keeps sums of
// integers exact: 256 × 255 × 255 < 2²⁴.
const floatChunk = 256

// streamsAsFloats holds for float weights without e4m3's NaN, and for integer ones whose segments are whole quads.
func streamsAsFloats(n node) bool {
	x, w := n.in[0].Layout, n.w
	if kernel.Integer(w.Format.Code) {
		return (x.Cols|x.Block.Cols|w.Layout.Block.Cols)%4 == 0
	}
	return !w.HasNaN
}

func ones() (v kernel.Vector) {
	for i := range v {
		v[i] = 1
	}
	return v
}

// segment is a run of columns within one chunk, one group of w and one group of x.
type segment struct{ lo, hi, wGroup, xGroup int }

// floatWeights reads w's codes as f32, less their zero points. Scales multiply the sum of each segment,
// but weights with offsets are taken at their values.
type floatWeights struct {
	of *node
	// chunks lists the segments of each chunk.
	chunks [][]segment
	// colBytes is the size of a column of a chunk.
	colBytes int
	ones     kernel.Vector
}

// floatLinear is a product of codes as f32.
type floatLinear struct {
	*linear
	*floatWeights
	// codes and scales hold a staged x, with xGroups scales for each token, and its rows xStride apart.
	codes, scales    *ir.Slot
	xGroups, xStride int
	stage            func()
}

// newFloatWeights cuts w's columns to suit an x with groups of xWidth, or none if that is 0.
func newFloatWeights(n node, xWidth int) *floatWeights {
	cols := n.w.Layout.Cols
	f := &floatWeights{of: &n, ones: ones(), colBytes: kernel.Lanes * codec.CeilDiv(n.w.Format.Code.Bits(), 8)}
	f.chunks = make([][]segment, codec.CeilDiv(cols, floatChunk))
	for lo := 0; lo < cols; {
		s := segment{lo: lo, hi: min((lo/floatChunk+1)*floatChunk, cols)}
		if width := n.w.Layout.Block.Cols; width > 0 {
			s.wGroup, s.hi = lo/width, min(s.hi, (lo/width+1)*width)
		}
		if xWidth > 0 {
			s.xGroup, s.hi = lo/xWidth, min(s.hi, (lo/xWidth+1)*xWidth)
		}
		f.chunks[lo/floatChunk] = append(f.chunks[lo/floatChunk], s)
		lo = s.hi
	}
	return f
}

func newFloatLinear(n node) *floatLinear {
	x, cols := n.in[0].Layout, n.w.Layout.Cols
	l := &floatLinear{linear: newLinear(n), floatWeights: newFloatWeights(n, x.Block.Cols), stage: func() {}}
	// Rows of f32 that lie a multiple of this apart would evict each other from the few sets that they share.
	const crowded = 512
	if l.xStride = cols; l.x.Format.Quantized() || cols%crowded == 0 && x.Rows > maxFew {
		l.xGroups, l.xStride = x.Grid.Cols, staggered(4*cols)/4
		l.codes, l.scales = n.plan.Reserve(n.step, 4*x.Rows*l.xStride), n.plan.Reserve(n.step, 4*x.Rows*l.xGroups)
		l.stage = n.byRow(l.x, l.stageRow)
	}
	if n.step.Use(1) != ir.Weights {
		l.stage = inTurn(l.stage, n.repack())
	}
	return l
}

// staged returns x's codes and scales.
func (l *floatLinear) staged() (codes, scales []float32) {
	if l.codes == nil {
		return l.x.floats(), l.ones[:]
	}
	if l.xGroups == 0 {
		return codec.View[float32](l.slot(l.codes)), l.ones[:]
	}
	return codec.View[float32](l.slot(l.codes)), codec.View[float32](l.slot(l.scales))
}

func (l *floatLinear) stageRow(r int) {
	x, f := &l.x.Layout, l.x.Format
	codes, scales := l.staged()
	dst := codes[r*l.xStride:][:x.Cols]
	if !f.Quantized() {
		copy(dst, l.x.row(r))
		return
	}
	src, first := l.x.data[r*x.Cols:], r/x.Block.Rows*l.xGroups
	l.Convert(f.Scale, scales[r*l.xGroups:], l.x.scales[first*f.Scale.Bits()/8:], 1, l.xGroups, 0, 0)
	if !f.Code.IsInt() {
		l.Convert(f.Code, dst, src, 1, x.Cols, 0, 0)
		return
	}
	for g := range l.xGroups {
		zero := 0
		if len(l.x.zeros) > 0 {
			zero = int(int8(l.x.zeros[first+g]))
		}
		for c := g * x.Block.Cols; c < min((g+1)*x.Block.Cols, x.Cols); c++ {
			dst[c] = float32(int(int8(src[c])) - zero)
		}
	}
}

// affines sets every other element of dst to the scales, and zero points or offsets, of count groups of a panel.
func (f *floatWeights) affines(dst []kernel.Affine, panel, group, count int) {
	if w := f.of.w; w.Format.Quantized() {
		w.Affines(f.of.Set, kernel.Flat(dst), panel, group, count, 1, 4*kernel.Lanes)
	} else {
		dst[0][0] = f.ones
	}
}

// prefetchScales fetches a panel's first scales, whose plane is too slow a stream for the hardware to follow.
func (l *floatLinear) prefetchScales(panel int) {
	if l.w.Format.Quantized() && panel < l.w.Panels {
		scales, _ := l.w.Planes(panel)
		l.Prefetch(scales[:min(len(scales), kernel.Line)])
	}
}

// chunk returns a chunk of a panel in whole bytes: floats as they are, and integers unpacked.
func (f *floatWeights) chunk(buffer []byte, panel, chunk int) []byte {
	w, start := f.of.w, chunk*floatChunk
	if !kernel.Integer(w.Format.Code) {
		return w.Codes(panel)[start*f.colBytes:]
	}
	return f.of.unpack(buffer, panel, start/kernel.Block, codec.CeilDiv(min(start+floatChunk, w.Layout.Cols), kernel.Block))
}

// columns returns a Vector for each column of a segment of a chunk's codes, and their scales.
func (f *floatWeights) columns(s *linearScratch, codes []byte, panel int, seg segment) (w []float32, scales *kernel.Vector) {
	n, affine, lo, k := f.of, &s.affines[0], seg.lo%floatChunk, seg.hi-seg.lo
	code, toFloat, scales := n.w.Format.Code, n.Float, &affine[0]
	if n.w.Format.Shift == tensor.Offset {
		toFloat, scales = n.Values, &f.ones
	}
	switch f.affines(s.affines[:1], panel, seg.wGroup, 1); {
	case kernel.Integer(code):
		toFloat(s.floats[:], codes[lo/4*kernel.Line:(lo+k+3)/4*kernel.Line], affine)
		return s.floats[lo%4*kernel.Lanes:], scales
	case code == tensor.F32:
		return codec.View[float32](codes[lo*f.colBytes:]), scales
	}
	n.Decode[code](s.floats[:], codes[lo*f.colBytes:], 1, k*kernel.Lanes, 0, 0)
	return s.floats[:], scales
}

// buildMatVecFloat takes two panels at once, because one has too few sums to hide the latency of an addition.
// They come from the two halves of the matrix, so that each stream stays sequential.
func buildMatVecFloat(n node) func() {
	l := newFloatLinear(n)
	panels, product := l.w.Panels, n.MatVecFloat[l.w.Format.Code]
	if l.w.Format.Shift == tensor.Offset {
		product = n.MatVecOffsets
	} else if kernel.Integer(l.w.Format.Code) {
		product = n.MatVecFloat[tensor.Int8]
	}
	half := codec.CeilDiv(panels, 2)
	return l.matVec(l.stage, half, 2*l.w.PanelBytes(), func(worker, lo, hi int) {
		s := l.scratch(worker)
		x, xScales := l.staged()
		sums, low, high := (*[2]kernel.Vector)(s.sums[:]), s.sums[maxRun:][:hi-lo], s.sums[2*maxRun:][:hi-lo]
		for p := lo; p < hi; p++ {
			// The scratch holds a pair of affines for each group from first to end−1.
			q, first, end := min(p+half, panels-1), 0, 0
			clear(sums[:])
			l.prefetchScales(p + 1)
			l.prefetchScales(q + 1)
			for c, segments := range l.chunks {
				w0, w1 := l.chunk(s.codes[0][:], p, c), l.chunk(s.codes[1][:], q, c)
				for _, seg := range segments {
					if seg.wGroup == end {
						first, end = end, min(end+len(s.affines)/2, max(l.w.Layout.Grid.Cols, 1))
						l.affines(s.affines[:], p, first, end-first)
						l.affines(s.affines[1:], q, first, end-first)
					}
					at := seg.lo % floatChunk * l.colBytes
					product(sums, w0[at:], w1[at:], x[seg.lo:seg.hi], (*[2]kernel.Affine)(s.affines[2*(seg.wGroup-first):]), xScales[seg.xGroup])
				}
			}
			low[p-lo], high[p-lo] = sums[0], sums[1]
		}
		if l.finishRun(low, lo, 0); lo+half < panels {
			l.finishRun(high, lo+half, 0)
		}
	})
}

func buildGemmFloat(n node) func() {
	l := newFloatLinear(n)
	return l.gemm(l.stage, 4*l.w.Layout.Cols, floatChunk, l.tile)
}

func (l *floatLinear) tile(s *linearScratch, sums []kernel.Vector, panel, chunk, first int, next []byte) {
	x, xScales := l.staged()
	codes := l.chunk(s.codes[0][:], panel, chunk)
	for _, seg := range l.chunks[chunk] {
		w, wScale := l.columns(s, codes, panel, seg)
		l.GemmFloat(kernel.Flat(sums), w, x[first*l.xStride+seg.lo:], wScale, xScales[first*l.xGroups+seg.xGroup:],
			next[len(next)*(seg.lo%floatChunk)/floatChunk:], len(sums), seg.hi-seg.lo, kernel.Lanes, kernel.Lanes, l.xStride, l.xGroups)
	}
}
