// Package kernel holds the CPU's inner loops, once in Go and once for each instruction set.
// The Go twins define them, and docs/cpu.md draws the layouts that they read.
//
// Assembly checks no bounds: callers pass slices that are long enough.
package kernel

import (
	"math"
	"unsafe"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// Lanes is the number of weight rows in a panel. Each lane sums one output, so no kernel adds across lanes.
	Lanes = 16
	// Block is the number of columns that are packed together.
	Block = 32
	// Half is the shorter stretch. An integer sum covers a stretch of columns: a Block or a Half.
	Half = Block / 2
	// Line is the size of a quad: four columns of a panel at one byte a code, row by row.
	Line = 4 * Lanes
	// BlockCodes is the number of codes in a block of a panel.
	BlockCodes = Lanes * Block
	// Trailer is the size of what follows the codes in a record, which is a stretch of x: their scale and their sum,
	// as f32. A narrow record's codes are int8, and a wide one's are int16, less their zero point.
	Trailer = 8
)

// Vector holds one f32 for each row of a panel.
type Vector = [Lanes]float32

// Affine holds the scales, then the zero points or offsets, of a stretch of a panel.
type Affine = [2]Vector

// Flat returns the values of vectors end to end.
func Flat[T Vector | Affine](vectors []T) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(&vectors[0])), len(vectors)*int(unsafe.Sizeof(vectors[0]))/4)
}

// Walk says how an integer product steps along a panel. It is an alias because the assembly's stubs spell it out.
// Scale is a tensor.DType, and Shift and Super are those of the weights' format.
type Walk = struct {
	// Group counts the stretches that share a scale, and Stretch the columns of each.
	Group                        int
	Stretch, Scale, Shift, Super uint8
}

// codes is the length of a table that a tensor.DType indexes.
const codes = tensor.NL4 + 1

// Integer reports whether a code unpacks to unsigned bytes.
func Integer(code tensor.DType) bool { return code.IsInt() || code == tensor.NL4 }

// Set is one tier's routines. Strides count elements of their slice.
type Set struct {
	Name string
	// TileTokens is how many tokens a microkernel takes at once. Other counts are as right, but slower.
	TileTokens int
	// NarrowBits is the widest unpacked code that GemmNarrow takes.
	NarrowBits int
	// FloatsFirst says that GemmFloat outruns SumWords, so that convolutions should sum their codes in f32.
	FloatsFirst bool
	// BytesFirst says that SumBand outruns them both.
	BytesFirst bool

	// Decode widens a rows × cols matrix to f32. It is set for the float codes, and reads Int8 as unsigned.
	// Cols is a multiple of Lanes: see Convert.
	Decode [codes]func(dst []float32, src []byte, rows, cols, dstStride, srcStride int)
	// DecodeSuper widens rows of Lanes int8, and multiplies each by the Lanes f16 in shared.
	DecodeSuper func(dst []float32, shared, src []byte, rows, dstStride, srcStride int)
	// Unpack spreads blocks of Int1 to Int7 to one byte a code, filling dst. NL4 gives its values plus 128.
	Unpack [codes]func(dst, src []byte)
	// Widen turns one unpacked stretch for each affine into pairs of int16, less any zero points.
	Widen func(dst []int16, src []byte, affines []Affine, walk Walk)
	// Float turns the quads of src into a Vector for each column, less the zero points. Values gives code × scale + offset.
	Float, Values func(dst []float32, src []byte, affine *Affine)

	// StageNarrow and StageWide write a record for each stretch of whole blocks. Block i has the scale scales[i×step].
	StageNarrow func(dst, codes []byte, scales []float32, step, stretch int)
	StageWide   func(dst, codes []byte, scales []float32, step, stretch, zero int)

	// GemmNarrow and GemmWide add to c[t], stretch by stretch, sum × (w's scale × x's scale), where sum is the
	// integer product of the stretch of w with token t's record, zero points included. With offsets they add
	// (sum × w's scale + offset × the record's sum) × x's scale. Every Gemm may fetch next into the cache meanwhile.
	GemmNarrow func(c []Vector, w []byte, affines []Affine, x, next []byte, xStride int, walk Walk)
	GemmWide   func(c []Vector, w []int16, affines []Affine, x, next []byte, xStride int, walk Walk)
	// GemmFloat adds (Σ w[i] × x[t, i]) × (wScale × xScales[t]) to Lanes values of each row t of c, summing i < k in order.
	GemmFloat func(c, w, x []float32, wScale *Vector, xScales []float32, next []byte, tokens, k, cStride, wStride, xStride, scaleStride int)
	// MatVecInt sets c to the bits that GemmNarrow or GemmWide would add to 0, from a packed panel and the narrow
	// records in x, of which there is at least one. Scales and zeros are the panel's planes: see Place.
	MatVecInt [codes]func(c *Vector, w, scales, zeros, x []byte, walk Walk)
	// MatVecFloat does to c[0] and c[1] what Decode and GemmFloat would, for one token and two panels, which must
	// not hold e4m3's NaN. At Int8 it stands for Float and GemmFloat, on whole quads of any unpacked integer code.
	MatVecFloat [codes]func(c *[2]Vector, w0, w1 []byte, x []float32, affines *[2]Affine, xScale float32)
	// MatVecOffsets is MatVecFloat for Values and GemmFloat, with no further scale on w.
	MatVecOffsets func(c *[2]Vector, w0, w1 []byte, x []float32, affines *[2]Affine, xScale float32)
	// Finish writes c[t] + bias + row t of residual, unless that is empty, to row t of dst.
	Finish func(dst, residual []float32, c []Vector, bias *Vector, stride int)
	// Prefetch may start to bring data into the cache.
	Prefetch func(data []byte)
	// Transpose turns Lanes rows of cols values, a multiple of Lanes, into a Vector for each column.
	Transpose func(dst, src []float32, cols int)

	// The elementwise routines fill dst, and an element's result does not depend on its place.
	Add, Mul func(dst, x, y []float32)
	// Scale is x × a, and Blend is x × a + y × b.
	Scale func(dst, x []float32, a float32)
	Blend func(dst, x, y []float32, a, b float32)
	// SiLU and the GELUs ignore limit, and SoftCap is limit × tanh(x / limit).
	SiLU, GELU, ExactGELU, SoftCap func(dst, x []float32, limit float32)
	// Normalize is (x − mean) × scale × weight.
	Normalize func(dst, x, weight []float32, mean, scale float64)
	// Rotate applies RoPE to one head.
	Rotate func(dst, x, angles []float32)

	// Sum returns Σ x, and Squares Σ (x − mean)².
	Sum     func(x []float32) float64
	Squares func(x []float32, mean float64) float64
	// Max and Min return the greatest and the least value, or NaN if there is one.
	Max, Min func(x []float32) float32
	// Index returns the first place of value, or −1.
	Index func(x []float32, value float32) int
	// Exp replaces x by exp(x − peak) and returns the sum.
	Exp func(x []float32, peak float32) float32
	// Range returns the greatest magnitudes among the negative and the other values. NaN is above all.
	Range func(x []float32) (below, above float32)

	// QuantizeGroups quantizes each Block of x to symmetric int8.
	QuantizeGroups func(dst []byte, scales, x []float32)
	// EncodeInt8 writes round(x × multiplier) + zero, kept within least to 127. No product may be NaN.
	EncodeInt8 func(dst []byte, x []float32, multiplier, zero, least float32)
	// Encode writes x × multiplier as E4M3, E5M2 or F16, saturating.
	Encode [codes]func(dst []byte, x []float32, multiplier float32)

	// Verbs holds a Map's, other than Rounded, which Round holds by type. Through copies or fills.
	Verbs [ir.Choose + 1]Verb
	Round [codes]Verb
	// FromInt and ToInt convert the bits of int32, as a Map does. Here and below, f32 slices hold any 32-bit words.
	FromInt, ToInt Verb
	// EncodeSteps is ir.Encode, and DecodeSteps is ir.Decode. Centre turns codes into words.
	EncodeSteps func(dst []byte, x []float32, scale, zero, lo, hi float32)
	DecodeSteps func(dst []float32, codes []byte, scale, zero float32)
	Centre      func(dst []int16, codes []byte, zero int)

	// Combine reduces src into dst, row by row. MulAdd adds src × w, where w is one row.
	Combine [ir.Least + 1]func(dst, src []float32, g Grid)
	MulAdd  func(dst, src, w []float32, g Grid)
	// Rescale writes src × scales + bias, which are one row each. RescaleInts does so for int32.
	Rescale, RescaleInts func(dst, src, scales, bias []float32, g Grid)
	// Flip writes the columns of src as rows.
	Flip func(dst, src []float32, g Grid)

	// GemmInt32 is GemmFloat for int32, with no scales.
	GemmInt32 func(c, w, x []float32, tokens, k, cStride, xStride int)
	// SumWords sets Lanes int32 in each row t of c to the product of a panel with the runs of x that start at
	// places[t] + runs[r], each of so many pairs. It may fetch next.
	SumWords func(c []float32, w, x, next []int16, places, runs []int, pairs, cStride int)
	// SumBand is SumWords for signed bytes of w and unsigned ones of x. The band has a lane for each of starts, from which
	// its sums begin.
	SumBand func(c []float32, starts []int32, w, x []byte, places, runs []int, quads, cStride int)
	// SpreadTiles takes the tile at each place of an image to Winograd's points. Each point has a matrix of tiles by channels,
	// a multiple of Lanes, and these lie dstStride apart.
	SpreadTiles func(dst, x []int16, places []int, channels, rowStride, dstStride int)
	// GatherTiles takes Lanes int32 for each point of each tile to four rows of c: all the upper pairs, then the lower.
	GatherTiles func(c, products []float32, tiles, cStride int)

	// PeakFloat and PeakInt do PeakFloats or PeakInts multiply-adds a round on registers alone, as this tier's products
	// do them, and return how many. One must be 1, and rounds at most PeakRounds.
	PeakFloat, PeakInt func(rounds, one int) int
	// PeakRead returns the sum of data, whose length is a multiple of PeakWords, as fast as memory gives it.
	PeakRead func(data []uint64) uint64
}

// Sets returns the tiers that this processor can run, fastest first. Each starts as a copy of the one after it
// and replaces what it can do better.
func Sets() []*Set {
	twins := goSet()
	return append(vectorSets(twins), &twins)
}

// Convert is Decode for any number of columns.
func (s *Set) Convert(code tensor.DType, dst []float32, src []byte, rows, cols, dstStride, srcStride int) {
	whole := cols &^ (Lanes - 1)
	if whole > 0 {
		s.Decode[code](dst, src, rows, whole, dstStride, srcStride)
	}
	if whole < cols {
		decode(code, dst[whole:], src[whole*code.Bits()/8:], rows, cols-whole, dstStride, srcStride)
	}
}

// LeastScale is the floor of an int8 activation's scale.
const LeastScale = 0x1p-126

// NaN is the scale of a block whose range is not finite.
func NaN() float32 { return math.Float32frombits(0x7FC00000) }

func goSet() Set {
	s := Set{
		Name: "go", TileTokens: 6, NarrowBits: 8, Prefetch: func([]byte) {}, Widen: widen, Float: toFloat, Values: toValues,
		DecodeSuper: decodeSuper, MatVecOffsets: matVecOffsets, StageNarrow: stageNarrow, StageWide: stageWide,
		GemmNarrow: gemmNarrow, GemmWide: gemmWide, GemmFloat: gemmFloat, Finish: finish, Transpose: transpose,
		Add: add, Mul: mul, Scale: scale, Blend: blend, SiLU: silu, GELU: gelu, ExactGELU: exactGELU, SoftCap: softCap,
		Normalize: normalize, Rotate: rotate, Sum: sum, Squares: squares, Max: maximum, Index: index, Exp: exp,
		Range: span, QuantizeGroups: quantizeGroups, EncodeInt8: encodeInt8,
		Min: minimum, EncodeSteps: encodeSteps, DecodeSteps: decodeSteps, Centre: centre, MulAdd: mulAdd, Flip: flip,
		Rescale: rescale, RescaleInts: rescaleInts, GemmInt32: gemmInt32, SumWords: sumWords, SumBand: sumBand, SpreadTiles: spreadTiles, GatherTiles: gatherTiles,
		PeakFloat: peakFloat, PeakInt: peakInt, PeakRead: peakRead,
	}
	s.goVerbs()
	s.Combine[ir.Sum], s.Combine[ir.Greatest], s.Combine[ir.Least] = combineSum, combineGreatest, combineLeast
	for code := tensor.Int1; code <= tensor.F32; code++ {
		if code >= tensor.Int8 {
			s.Decode[code] = func(dst []float32, src []byte, rows, cols, dstStride, srcStride int) {
				decode(code, dst, src, rows, cols, dstStride, srcStride)
			}
		} else {
			s.Unpack[code] = func(dst, src []byte) { unpack(code.Bits(), dst, src) }
		}
		if code.IsInt() {
			s.MatVecInt[code] = matVecInt(code)
		}
		if code >= tensor.Int8 {
			s.MatVecFloat[code] = func(c *[2]Vector, w0, w1 []byte, x []float32, affines *[2]Affine, xScale float32) {
				matVecFloat(code, &c[0], w0, x, &affines[0], xScale)
				matVecFloat(code, &c[1], w1, x, &affines[1], xScale)
			}
		}
		if code.IsFloat8() || code == tensor.F16 {
			s.Encode[code] = func(dst []byte, x []float32, multiplier float32) { encode(code, dst, x, multiplier) }
		}
	}
	s.Unpack[tensor.NL4], s.MatVecInt[tensor.NL4] = unpackNL4, matVecInt(tensor.NL4)
	return s
}
