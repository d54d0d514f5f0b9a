package kernel

import (
	"encoding/binary"
	"math"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/tensor"
)

func span(x []float32) (below, above float32) {
	// Magnitudes order as their bits do.
	var lo, hi uint32
	for _, v := range x {
		bits := math.Float32bits(v)
		negative := uint32(int32(bits) >> 31)
		lo, hi = max(lo, bits&negative&^(1<<31)), max(hi, bits&^negative)
	}
	return math.Float32frombits(lo), math.Float32frombits(hi)
}

func quantizeGroups(dst []byte, scales, x []float32) {
	for g := range len(x) / Block {
		values, codes := x[g*Block:][:Block], dst[g*Block:][:Block]
		below, above := span(values)
		if scales[g] = max(max(below, above)/127, LeastScale); minmax.Finite(scales[g]) {
			encodeInt8(codes, values, 1/scales[g], 0, -127)
		} else {
			scales[g] = NaN()
			clear(codes)
		}
	}
}

func encodeInt8(dst []byte, x []float32, multiplier, zero, least float32) {
	const anchor = 0x1.8p23 // adding it rounds to an integer, ties to even
	for i, v := range x {
		if v = float32(v * multiplier); v > 256 {
			v = 256
		} else if v < -256 {
			v = -256
		}
		code := int32(float32(v+anchor)-anchor) + int32(zero)
		dst[i] = byte(min(max(code, int32(least)), 127))
	}
}

func encode(code tensor.DType, dst []byte, x []float32, multiplier float32) {
	for i, v := range x {
		switch v *= multiplier; code {
		case tensor.E4M3:
			dst[i] = float8.E4M3.Saturate(v)
		case tensor.E5M2:
			dst[i] = float8.E5M2.Saturate(v)
		default:
			binary.LittleEndian.PutUint16(dst[2*i:], codec.ToF16(min(max(v, -codec.MaxF16), codec.MaxF16)))
		}
	}
}
