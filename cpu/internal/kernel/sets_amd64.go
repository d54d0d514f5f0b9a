package kernel

import (
	"github.com/vkquant/vkquant/cpu/internal/processor"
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
	s.SiLU, s.GELU, s.Exp = siluAVX512, geluAVX512, expAVX512
	s.PeakFloat, s.PeakInt = peakFloatAVX512, peakIntAVX512
	return &s
}
