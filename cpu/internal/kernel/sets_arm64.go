package kernel

import (
	"github.com/vkquant/vkquant/cpu/internal/processor"
	"github.com/vkquant/vkquant/tensor"
)

//go:generate go -C ../../../tools run ./neongen

func vectorSets(s Set) []*Set {
	if !processor.HasDotProduct() {
		return nil
	}
	s.Name, s.NarrowBits, s.TileTokens, s.FloatsFirst = "neon", 8, 4, true
	s.Decode[tensor.Int8], s.MatVecFloat[tensor.Int8] = decodeUint8NEON, matVecQuadsNEON
	s.Decode[tensor.E4M3], s.MatVecFloat[tensor.E4M3] = decodeE4M3NEON, matVecE4M3NEON
	s.Decode[tensor.E5M2], s.MatVecFloat[tensor.E5M2] = decodeE5M2NEON, matVecE5M2NEON
	s.Decode[tensor.F16], s.MatVecFloat[tensor.F16] = decodeF16NEON, matVecF16NEON
	s.Decode[tensor.BF16], s.MatVecFloat[tensor.BF16] = decodeBF16NEON, matVecBF16NEON
	s.Decode[tensor.F32], s.MatVecFloat[tensor.F32] = decodeF32NEON, matVecF32NEON
	s.Unpack[tensor.Int1], s.MatVecInt[tensor.Int1] = unpackInt1NEON, matVecInt1NEON
	s.Unpack[tensor.Int2], s.MatVecInt[tensor.Int2] = unpackInt2NEON, matVecInt2NEON
	s.Unpack[tensor.Int3], s.MatVecInt[tensor.Int3] = unpackInt3NEON, matVecInt3NEON
	s.Unpack[tensor.Int4], s.MatVecInt[tensor.Int4] = unpackInt4NEON, matVecInt4NEON
	s.Unpack[tensor.Int5], s.MatVecInt[tensor.Int5] = unpackInt5NEON, matVecInt5NEON
	s.Unpack[tensor.Int6], s.MatVecInt[tensor.Int6] = unpackInt6NEON, matVecInt6NEON
	s.Unpack[tensor.Int7], s.MatVecInt[tensor.Int7] = unpackInt7NEON, matVecInt7NEON
	s.Unpack[tensor.NL4], s.MatVecInt[tensor.NL4] = unpackNL4NEON, matVecNL4NEON
	s.MatVecInt[tensor.Int8] = matVecInt8NEON
	s.DecodeSuper, s.Values, s.MatVecOffsets = decodeSuperNEON, toValuesNEON, matVecOffsetsNEON
	s.Widen, s.Float, s.Transpose, s.Prefetch = widenNEON, toFloatNEON, transposeNEON, prefetchNEON
	s.StageNarrow, s.Finish = stageNarrowNEON, finishNEON
	s.GemmNarrow, s.GemmWide, s.GemmFloat = gemmNarrowNEON, gemmWideNEON, gemmFloatNEON

	s.Add, s.Mul, s.Scale, s.Blend = addNEON, mulNEON, scaleNEON, blendNEON
	s.SiLU, s.GELU, s.ExactGELU, s.SoftCap = siluNEON, geluNEON, exactGELUNEON, softCapNEON
	s.Normalize, s.Rotate, s.Sum, s.Squares = normalizeNEON, rotateNEON, sumNEON, squaresNEON
	s.Max, s.Index, s.Exp, s.Range = maximumNEON, indexNEON, expNEON, spanNEON
	s.QuantizeGroups, s.EncodeInt8 = quantizeGroupsNEON, encodeInt8NEON
	s.Encode[tensor.E4M3], s.Encode[tensor.E5M2], s.Encode[tensor.F16] = encodeE4M3NEON, encodeE5M2NEON, encodeF16NEON
	s.PeakFloat, s.PeakInt, s.PeakRead = peakFloatNEON, peakIntNEON, peakReadNEON
	return []*Set{&s}
}
