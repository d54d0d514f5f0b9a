package cpu

import (
	"unsafe"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// floatChunk is the most columns in one f32 sum. It is part of the order of summation, and it keeps sums of
// integers exact: 256 × 255 × 255 < 2²⁴.
const floatChunk = 256

func plainFloatCodes(n node) bool {
	w := n.in[1].buffer.matrix
	return !w.Format.Code.IsInt() && !w.HasNaN
}

// flat returns the values of vectors end to end.
func flat[T kernel.Vector | kernel.Affine](vectors []T) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(&vectors[0])), len(vectors)*int(unsafe.Sizeof(vectors[0]))/4)
}

func ones() (v kernel.Vector) {
	for i := range v {
		v[i] = 1
	}
	return v
}

// segment is a run of columns within one chunk, one group of w and one group of x.
type segment struct{ lo, hi, wGroup, xGroup int }

// floatLinear is a product of codes as f32, less their zero points. Scales multiply the sum of each segment.
type floatLinear struct {
	*linear
	// chunks lists the segments of each chunk.
	chunks [][]segment
	// codes and scales hold a quantized x, with xGroups scales for each token.
	codes, scales *ir.Slot
	xGroups       int
	stage         func()
	ones          kernel.Vector
}

func newFloatLinear(n node) *floatLinear {
	l := &floatLinear{linear: newLinear(n), ones: ones(), stage: func() {}}
	x, cols := l.x.Layout, l.w.Layout.Cols
	l.chunks = make([][]segment, codec.CeilDiv(cols, floatChunk))
	for lo := 0; lo < cols; {
		s := segment{lo: lo, hi: min((lo/floatChunk+1)*floatChunk, cols)}
		if width := l.w.Layout.Block.Cols; width > 0 {
			s.wGroup, s.hi = lo/width, min(s.hi, (lo/width+1)*width)
		}
		if width := x.Block.Cols; width > 0 {
			s.xGroup, s.hi = lo/width, min(s.hi, (lo/width+1)*width)
		}
		l.chunks[lo/floatChunk] = append(l.chunks[lo/floatChunk], s)
		lo = s.hi
	}
	if l.x.Format.Quantized() {
		l.xGroups = x.Grid.Cols
		l.codes, l.scales = n.plan.Reserve(n.step, 4*x.Rows*cols), n.plan.Reserve(n.step, 4*x.Rows*l.xGroups)
		l.stage = n.byRow(l.x, l.stageRow)
	}
	return l
}

// staged returns x's codes and scales.
func (l *floatLinear) staged() (codes, scales []float32) {
	if l.codes == nil {
		return l.x.floats(), l.ones[:]
	}
	return codec.View[float32](l.slot(l.codes)), codec.View[float32](l.slot(l.scales))
}

func (l *floatLinear) stageRow(r int) {
	x, f := &l.x.Layout, l.x.Format
	codes, scales := l.staged()
	dst, src, first := codes[r*x.Cols:][:x.Cols], l.x.data[r*x.Cols:], r/x.Block.Rows*l.xGroups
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

// wScales sets dst to the scales of one group of a panel.
func (l *floatLinear) wScales(dst *kernel.Vector, panel, group int) {
	if !l.w.Format.Quantized() {
		*dst = l.ones
		return
	}
	scales, _ := l.w.Affines(panel)
	l.Decode[l.w.Format.Scale](dst[:], scales[group*l.w.ScaleStep:], 1, kernel.Lanes, 0, 0)
}

// buildMatVecFloat takes two panels at once, because one has too few sums to hide the latency of an addition.
// They come from the two halves of the matrix, so that each stream stays sequential.
func buildMatVecFloat(n node) func() {
	l := newFloatLinear(n)
	w, product := l.w, n.MatVecFloat[l.w.Format.Code]
	half, colBytes := codec.CeilDiv(w.Panels, 2), kernel.Lanes*w.Format.Code.Bits()/8
	return l.matVec(l.stage, half, 2*len(w.Codes(0)), func(worker, lo, hi int) {
		s := l.scratch(worker)
		x, xScales := l.staged()
		for p := lo; p < hi; p++ {
			sums, q, group := (*[2]kernel.Vector)(s.sums[:]), min(p+half, w.Panels-1), -1
			clear(sums[:])
			for _, chunk := range l.chunks {
				for _, seg := range chunk {
					if seg.wGroup != group {
						group = seg.wGroup
						l.wScales(&s.pair[0], p, group)
						l.wScales(&s.pair[1], q, group)
					}
					product(sums, w.Codes(p)[seg.lo*colBytes:], w.Codes(q)[seg.lo*colBytes:], x[seg.lo:seg.hi], &s.pair, xScales[seg.xGroup])
				}
			}
			if l.finish(sums[:1], p, 0); q == p+half {
				l.finish(sums[1:], q, 0)
			}
		}
	})
}

func buildGemmFloat(n node) func() {
	l := newFloatLinear(n)
	return l.gemm(l.stage, 4*l.w.Layout.Cols, len(l.chunks), l.tile)
}

func (l *floatLinear) tile(s *linearScratch, sums []kernel.Vector, panel, chunk, first int) {
	code, cols := l.w.Format.Code, l.w.Layout.Cols
	x, xScales := l.staged()
	start := chunk * floatChunk
	var quads []byte
	if code.IsInt() {
		quads = l.unpack(s, panel, start/kernel.Block, codec.CeilDiv(min(start+floatChunk, cols), kernel.Block))
	}
	for _, seg := range l.chunks[chunk] {
		w := s.floats[:]
		if code.IsInt() {
			_, zeros := l.w.Affines(panel)
			l.Decode[tensor.Int8](s.pair[1][:], zeros[seg.wGroup*l.w.ZeroStep:], 1, kernel.Lanes, 0, 0)
			l.Float(w, quads[(seg.lo-start)/4*kernel.Line:(seg.hi-start+3)/4*kernel.Line], &s.pair[1])
			w = w[seg.lo%4*kernel.Lanes:]
		} else {
			l.Decode[code](w, l.w.Codes(panel)[seg.lo*kernel.Lanes*code.Bits()/8:], 1, (seg.hi-seg.lo)*kernel.Lanes, 0, 0)
		}
		l.wScales(&s.pair[0], panel, seg.wGroup)
		l.GemmFloat(flat(sums), w, x[first*cols+seg.lo:], &s.pair[0], xScales[first*l.xGroups+seg.xGroup:],
			len(sums), seg.hi-seg.lo, kernel.Lanes, kernel.Lanes, cols, l.xGroups)
	}
}
