// Package codec holds the element encodings beneath tensors: 16-bit floats, bit streams and byte views.
// Bytes are little-endian, as on every supported processor.
package codec

import (
	"encoding/binary"
	"math"
	"unsafe"

	"github.com/x448/float16"
)

// Element is a type that a plane of bytes can be viewed as.
type Element interface {
	~int8 | uint8 | ~int16 | ~uint16 | ~int32 | ~uint32 | ~float32 | ~int64 | ~float64
}

// View returns b as elements, sharing its memory.
func View[T Element](b []byte) []T {
	var one T
	if len(b) < int(unsafe.Sizeof(one)) {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/int(unsafe.Sizeof(one)))
}

// Bytes returns the memory of s.
func Bytes[T Element](s []T) []byte {
	var one T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(one)))
}

// IsNaN is math.IsNaN for a float32.
func IsNaN(x float32) bool { return math.IsNaN(float64(x)) }

// MaxF16 is the largest finite IEEE half.
const MaxF16 = 65504

// ToF16 rounds to an IEEE half, ties to even.
func ToF16(x float32) uint16 { return float16.Fromfloat32(x).Bits() }

// FromF16 widens an IEEE half.
func FromF16(bits uint16) float32 { return float16.Frombits(bits).Float32() }

// ToBF16 rounds to a bfloat16, ties to even.
func ToBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if bits&^(1<<31) > 0x7F800000 {
		return 0x7FC0
	}
	return uint16((bits + 0x7FFF + bits>>16&1) >> 16)
}

// FromBF16 widens a bfloat16.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// DecodeBF16 fills dst from little-endian bytes, which need no alignment. Most checkpoints pass through here whole.
func DecodeBF16(dst []float32, src []byte) {
	for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
		four := binary.LittleEndian.Uint64(src)
		dst[0], dst[1], dst[2], dst[3] = FromBF16(uint16(four)), FromBF16(uint16(four>>16)), FromBF16(uint16(four>>32)), FromBF16(uint16(four>>48))
	}
	for i := range dst {
		dst[i] = FromBF16(binary.LittleEndian.Uint16(src[2*i:]))
	}
}

// Pack writes codes to dst as a stream of two's complement fields: code i starts at bit i×width, lowest bit first.
func Pack(dst []byte, codes []int8, width int) {
	if width == 8 {
		copy(dst, Bytes(codes))
		return
	}
	var pending, count uint
	mask, at := uint(1)<<width-1, 0
	// Eight codes close up in pairs, fours and then all. The codes that are left overwrite what a whole word puts past them.
	for ; len(codes)*width >= 64; codes, at = codes[8:], at+width {
		v := binary.LittleEndian.Uint64(Bytes(codes)) & (uint64(mask) * 0x0101010101010101)
		v = v&0x00ff00ff00ff00ff | v>>8&0x00ff00ff00ff00ff<<(width&7)
		v = v&0x0000ffff0000ffff | v>>16&0x0000ffff0000ffff<<(2*width&15)
		binary.LittleEndian.PutUint64(dst[at:], v&0xffffffff|v>>32<<(4*width&31))
	}
	for _, code := range codes {
		pending |= uint(code) & mask << (count & 7)
		if count += uint(width); count >= 8 {
			dst[at] = byte(pending)
			at, pending, count = at+1, pending>>8, count-8
		}
	}
	if count > 0 {
		dst[at] = byte(pending)
	}
}

// Unpack fills codes from the stream that Pack writes.
func Unpack(codes []int8, src []byte, width int) {
	if width == 8 {
		copy(Bytes(codes), src)
		return
	}
	var pending, count uint
	spare, at := uint(8-width)&7, 0
	for i := range codes {
		if count < uint(width) {
			pending |= uint(src[at]) << (count & 7)
			at, count = at+1, count+8
		}
		codes[i] = int8(pending<<spare) >> spare
		pending, count = pending>>(width&7), count-uint(width)
	}
}

// NL4 returns the value of each 4-bit index of GGUF's IQ4_NL.
func NL4() [16]int8 {
	return [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
}

// CeilDiv returns a/b rounded up.
func CeilDiv(a, b int) int { return (a + b - 1) / b }

// RoundUp returns the least multiple of step that is at least n.
func RoundUp(n, step int) int { return CeilDiv(n, step) * step }
