package kernel

import "github.com/vkquant/vkquant/tensor"

// A panel's plane of scales or offsets holds Lanes values for each group. With two levels it holds records:
// Lanes f16, and then Lanes int8 for each of super groups.

// Place returns where a group's record and its int8 lie in a plane of two levels.
func Place(super, group int) (shared, own int) {
	shared = group / super * (2 + super) * Lanes
	return shared, shared + (2+group%super)*Lanes
}

func decodeSuper(dst []float32, shared, src []byte, rows, dstStride, srcStride int) {
	var scales Vector
	decode(tensor.F16, scales[:], shared, 1, Lanes, 0, 0)
	for r := range rows {
		for lane, scale := range scales {
			dst[r*dstStride+lane] = float32(int8(src[r*srcStride+lane])) * scale
		}
	}
}

// Factor returns one lane of a group's scales or offsets.
func Factor(scale tensor.DType, super int, plane []byte, group, lane int) float32 {
	if super == 0 {
		return Value(scale, plane, group*Lanes+lane)
	}
	shared, own := Place(super, group)
	return float32(int8(plane[own+lane])) * Value(tensor.F16, plane[shared:], lane)
}

func readAffine(a *Affine, scales, zeros []byte, group int, walk Walk) {
	switch readFactors(&a[0], scales, group, walk); tensor.Shift(walk.Shift) {
	case tensor.Symmetric:
		decode(tensor.Int8, a[1][:], zeros, 1, Lanes, 0, 0)
	case tensor.ZeroPoint:
		decode(tensor.Int8, a[1][:], zeros[group*Lanes:], 1, Lanes, 0, 0)
	default:
		readFactors(&a[1], zeros, group, walk)
	}
}

func readFactors(dst *Vector, plane []byte, group int, walk Walk) {
	if scale := tensor.DType(walk.Scale); walk.Super == 0 {
		decode(scale, dst[:], plane[group*Lanes*scale.Bits()/8:], 1, Lanes, 0, 0)
		return
	}
	shared, own := Place(int(walk.Super), group)
	decodeSuper(dst[:], plane[shared:], plane[own:], 1, 0, 0)
}
