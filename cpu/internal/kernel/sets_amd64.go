package kernel

import (
	"math"

	"github.com/vkquant/vkquant/cpu/internal/processor"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

//go:generate go -C ../../../tools run ./asmgen

func vectorSets(s Set) []*Set {
	if !processor.HasAVX2() {
		return nil
	}
	// Products of wider codes would overflow VPMADDUBSW's 16-bit sums.
	s.Name, s.NarrowBits = "avx2", 4
	s.Decode[tensor.Int8], s.MatVecFloat[tensor.Int8] = decodeUint8AVX2, matVecQuadsAVX2
	s.Decode[tensor.E4M3], s.MatVecFloat[tensor.E4M3] = decodeE4M3AVX2, matVecE4M3AVX2
	s.Decode[tensor.E5M2], s.MatVecFloat[tensor.E5M2] = decodeE5M2AVX2, matVecE5M2AVX2
	s.Decode[tensor.F16], s.MatVecFloat[tensor.F16] = decodeF16AVX2, matVecF16AVX2
	s.Decode[tensor.BF16], s.MatVecFloat[tensor.BF16] = decodeBF16AVX2, matVecBF16AVX2
	s.Decode[tensor.F32], s.MatVecFloat[tensor.F32] = decodeF32AVX2, matVecF32AVX2
	s.Unpack[tensor.Int1], s.MatVecInt[tensor.Int1] = unpackInt1AVX2, matVecInt1AVX2
	s.Unpack[tensor.Int2], s.MatVecInt[tensor.Int2] = unpackInt2AVX2, matVecInt2AVX2
	s.Unpack[tensor.Int3], s.MatVecInt[tensor.Int3] = unpackInt3AVX2, matVecInt3AVX2
	s.Unpack[tensor.Int4], s.MatVecInt[tensor.Int4] = unpackInt4AVX2, matVecInt4AVX2
	s.Unpack[tensor.Int5], s.MatVecInt[tensor.Int5] = unpackInt5AVX2, matVecInt5AVX2
	s.Unpack[tensor.Int6], s.MatVecInt[tensor.Int6] = unpackInt6AVX2, matVecInt6AVX2
	s.Unpack[tensor.Int7], s.MatVecInt[tensor.Int7] = unpackInt7AVX2, matVecInt7AVX2
	s.Unpack[tensor.NL4], s.MatVecInt[tensor.NL4] = unpackNL4AVX2, matVecNL4AVX2
	s.DecodeSuper, s.Values, s.MatVecOffsets = decodeSuperAVX2, toValuesAVX2, matVecOffsetsAVX2
	s.MatVecInt[tensor.Int8] = matVecInt8AVX2
	s.Widen, s.Float, s.Transpose, s.Prefetch = widenAVX2, toFloatAVX2, transposeAVX2, prefetchAVX2
	s.StageNarrow, s.StageWide = stageNarrowAVX2, stageWideAVX2
	s.GemmNarrow, s.GemmWide, s.GemmFloat, s.Finish = gemmNarrowAVX2, gemmWideAVX2, gemmFloatAVX2, finishAVX2

	s.Add, s.Mul, s.Scale, s.Blend = addAVX2, mulAVX2, scaleAVX2, blendAVX2
	s.SiLU, s.GELU, s.ExactGELU, s.SoftCap = siluAVX2, geluAVX2, exactGELUAVX2, softCapAVX2
	s.Normalize, s.Rotate, s.Sum, s.Squares = normalizeAVX2, rotateAVX2, sumAVX2, squaresAVX2
	s.Max, s.Index, s.Exp, s.Range = maximumAVX2, indexAVX2, expAVX2, spanAVX2
	s.PeakFloat, s.PeakInt, s.PeakRead = peakFloatAVX2, peakIntAVX2, peakReadAVX2

	// The encoders do whole eights, and their twins, which give the same bits, do the rest.
	s.QuantizeGroups = quantizeGroupsAVX2
	s.EncodeInt8 = func(dst []byte, x []float32, multiplier, zero, least float32) {
		encodeInt8AVX2(dst, x, multiplier, zero, least)
		encodeInt8(dst[len(x)&^7:], x[len(x)&^7:], multiplier, zero, least)
	}
	for code, eights := range map[tensor.DType]func([]byte, []float32, float32){
		tensor.E4M3: encodeE4M3AVX2, tensor.E5M2: encodeE5M2AVX2, tensor.F16: encodeF16AVX2,
	} {
		s.Encode[code] = func(dst []byte, x []float32, multiplier float32) {
			eights(dst, x, multiplier)
			encode(code, dst[len(x)&^7*code.Bits()/8:], x[len(x)&^7:], multiplier)
		}
	}
	s.arraysAVX2()
	if !processor.HasVNNI() {
		return []*Set{&s}
	}
	return []*Set{withAVX512(s), &s}
}

func withAVX512(s Set) *Set {
	s.Name, s.NarrowBits, s.TileTokens = "avx512", 8, 12
	s.Unpack[tensor.Int1], s.MatVecInt[tensor.Int1] = unpackInt1AVX512, matVecInt1AVX512
	s.Unpack[tensor.Int2], s.MatVecInt[tensor.Int2] = unpackInt2AVX512, matVecInt2AVX512
	s.Unpack[tensor.Int3], s.MatVecInt[tensor.Int3] = unpackInt3AVX512, matVecInt3AVX512
	s.Unpack[tensor.Int4], s.MatVecInt[tensor.Int4] = unpackInt4AVX512, matVecInt4AVX512
	s.Unpack[tensor.Int5], s.MatVecInt[tensor.Int5] = unpackInt5AVX512, matVecInt5AVX512
	s.Unpack[tensor.Int6], s.MatVecInt[tensor.Int6] = unpackInt6AVX512, matVecInt6AVX512
	s.Unpack[tensor.Int7], s.MatVecInt[tensor.Int7] = unpackInt7AVX512, matVecInt7AVX512
	s.Unpack[tensor.NL4], s.MatVecInt[tensor.NL4] = unpackNL4AVX512, matVecNL4AVX512
	s.MatVecInt[tensor.Int8] = matVecInt8AVX512
	s.GemmNarrow, s.GemmFloat = gemmNarrowAVX512, gemmFloatAVX512
	s.SumBand, s.BytesFirst = sumBandAVX512, true
	s.useSteps(Lanes, encodeStepsAVX512, decodeStepsAVX512)
	s.SiLU, s.GELU, s.Exp = siluAVX512, geluAVX512, expAVX512
	s.PeakFloat, s.PeakInt = peakFloatAVX512, peakIntAVX512
	return &s
}

func (s *Set) arraysAVX2() {
	s.Verbs = [...]Verb{
		ir.Negate: negateAVX2, ir.Magnitude: magnitudeAVX2, ir.Floor: floorAVX2, ir.Nearest: nearestAVX2, ir.Sqrt: sqrtAVX2,
		ir.Exp: exponentialAVX2, ir.Log: logAVX2, ir.Tanh: tanhAVX2, ir.Erf: erfAVX2, ir.Sigmoid: sigmoidAVX2,
		ir.Plus: plusAVX2, ir.Minus: minusAVX2, ir.Product: productAVX2, ir.Quotient: quotientAVX2,
		ir.Lesser: lesserAVX2, ir.Greater: greaterAVX2, ir.Below: belowAVX2, ir.Equal: equalAVX2,
		ir.Through: throughAVX2, ir.Power: anyPowerAVX2, ir.Choose: chooseAVX2,
	}
	s.Round[tensor.E4M3], s.Round[tensor.E5M2], s.Round[tensor.F16], s.Round[tensor.BF16] = roundE4M3AVX2, roundE5M2AVX2, roundF16AVX2, roundBF16AVX2
	s.FromInt, s.ToInt, s.Min = fromIntAVX2, toIntAVX2, minimumAVX2
	s.Combine[ir.Sum], s.Combine[ir.Greatest], s.Combine[ir.Least] = combineSumAVX2, combineGreatestAVX2, combineLeastAVX2
	s.MulAdd, s.Rescale, s.RescaleInts = mulAddAVX2, rescaleAVX2, rescaleIntsAVX2
	s.GemmInt32, s.SumWords, s.SpreadTiles, s.GatherTiles = gemmInt32AVX2, sumWordsAVX2, spreadTilesAVX2, gatherTilesAVX2

	// These do whole vectors, and their twins do the rest.
	s.useSteps(8, encodeStepsAVX2, decodeStepsAVX2)
	s.Centre = func(dst []int16, codes []byte, zero int) {
		centreAVX2(dst, codes, zero)
		centre(dst[len(codes)&^15:], codes[len(codes)&^15:], zero)
	}
	s.Flip = func(dst, src []float32, g Grid) {
		rows, cols := g.Rows&^7, g.Cols&^3
		if flipAVX2(dst, src, g); cols < g.Cols {
			flip(dst[cols*g.DstStride:], src[cols:], Grid{rows, g.Cols - cols, g.DstStride, g.SrcStride})
		}
		if g.Rows -= rows; g.Rows > 0 {
			flip(dst[rows:], src[rows*g.SrcStride:], g)
		}
	}
}

// useSteps takes routines that do whole vectors of a width.
func (s *Set) useSteps(width int, encode func([]byte, []float32, float32, float32, float32, float32), decode func([]float32, []byte, float32, float32)) {
	s.EncodeSteps = func(dst []byte, x []float32, scale, zero, lo, hi float32) {
		encode(dst, x, scale, zero, lo, hi)
		encodeSteps(dst[len(x)&-width:], x[len(x)&-width:], scale, zero, lo, hi)
	}
	s.DecodeSteps = func(dst []float32, codes []byte, scale, zero float32) {
		decode(dst, codes, scale, zero)
		decodeSteps(dst[len(codes)&-width:], codes[len(codes)&-width:], scale, zero)
	}
}

// anyPowerAVX2 leaves to the twin what has no logarithm, and powers such as 0⁰, for which the assembly gives NaN.
func anyPowerAVX2(dst, a, b, _ []float32) {
	if powerAVX2(dst, a, b, nil); !math.IsNaN(float64(maximumAVX2(dst))) {
		return
	}
	for i, v := range dst {
		if math.IsNaN(float64(v)) {
			dst[i] = power(a[i&indexMask(a)], b[i&indexMask(b)])
		}
	}
}
