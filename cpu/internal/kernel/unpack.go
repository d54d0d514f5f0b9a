package kernel

import (
	"encoding/binary"
	"math"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// A block of b-bit codes takes b lines. The codes are cut into planes of 8, 4, 2 and 1 bits, the widest first and
// holding the lowest bits. A plane of w bits takes w lines, and each of their bytes holds that byte of 8/w quads.

// place returns the line of a plane that holds a quad, and the quad's shift in each byte.
func place(width, quad int) (line, shift int) { return quad * width >> 3, quad * width & 7 }

// lowBits returns a mask of the low bits of every byte.
func lowBits(width int) uint64 { return (1<<width - 1) * 0x0101010101010101 }

// Pack is the inverse of Unpack, for one block. Dst must be zero.
func Pack(bits int, dst, src []byte) {
	for width, low := 8, 0; width > 0; width >>= 1 {
		if bits&width == 0 {
			continue
		}
		mask := lowBits(width)
		for quad := range Block / 4 {
			line, shift := place(width, quad)
			to, from := (*[Line]byte)(dst[(low+line)*Line:]), (*[Line]byte)(src[quad*Line:])
			for i := 0; i < Line; i += 8 {
				part := binary.LittleEndian.Uint64(from[i:]) >> (low & 7) & mask << (shift & 7)
				binary.LittleEndian.PutUint64(to[i:], binary.LittleEndian.Uint64(to[i:])|part)
			}
		}
		low += width
	}
}

// Code returns one code of a packed block.
func Code(bits int, block []byte, lane, col int) (code byte) {
	for width, low := 8, 0; width > 0; width >>= 1 {
		if bits&width != 0 {
			line, shift := place(width, col>>2)
			code |= block[(low+line)*Line+4*lane+col&3] >> shift & byte(lowBits(width)) << low
			low += width
		}
	}
	return code
}

func unpack(bits int, dst, src []byte) {
	clear(dst)
	for ; len(dst) > 0; dst, src = dst[BlockCodes:], src[bits*Line:] {
		for width, low := 8, 0; width > 0; width >>= 1 {
			if bits&width == 0 {
				continue
			}
			mask := lowBits(width)
			for quad := range Block / 4 {
				line, shift := place(width, quad)
				to, from := (*[Line]byte)(dst[quad*Line:]), (*[Line]byte)(src[(low+line)*Line:])
				for i := 0; i < Line; i += 8 {
					part := binary.LittleEndian.Uint64(from[i:]) >> (shift & 7) & mask << (low & 7)
					binary.LittleEndian.PutUint64(to[i:], binary.LittleEndian.Uint64(to[i:])|part)
				}
			}
			low += width
		}
	}
}

func unpackNL4(dst, src []byte) {
	unpack(4, dst, src)
	table := codec.NL4()
	for i, index := range dst {
		dst[i] = byte(table[index&15]) ^ 0x80
	}
}

func widen(dst []int16, src []byte, affines []Affine, walk Walk) {
	size := int(walk.Stretch) * Lanes
	for s := range affines {
		var zeros Vector
		if !hasOffsets(walk) {
			zeros = affines[s][1]
		}
		for i, code := range src[s*size:][:size] {
			quad, lane, col := i/Line, i%Line/4, i%4
			dst[s*size+quad*Line+col/2*2*Lanes+2*lane+col%2] = int16(code) - int16(zeros[lane])
		}
	}
}

func toFloat(dst []float32, src []byte, a *Affine) {
	for ; len(src) > 0; dst, src = dst[Line:], src[Line:] {
		for i, code := range (*[Line]byte)(src) {
			dst[i%4*Lanes+i/4] = float32(code) - a[1][i/4]
		}
	}
}

func toValues(dst []float32, src []byte, a *Affine) {
	for ; len(src) > 0; dst, src = dst[Line:], src[Line:] {
		for i, code := range (*[Line]byte)(src) {
			dst[i%4*Lanes+i/4] = float32(float32(code)*a[0][i/4]) + a[1][i/4]
		}
	}
}

// Value returns element i of a run of float codes.
func Value(code tensor.DType, src []byte, i int) float32 {
	var v [1]float32
	decode(code, v[:], src[i*code.Bits()/8:], 1, 1, 0, 0)
	return v[0]
}

func decode(code tensor.DType, dst []float32, src []byte, rows, cols, dstStride, srcStride int) {
	for r := range rows {
		to, from := dst[r*dstStride:][:cols], src[r*srcStride:]
		switch code {
		case tensor.Int8:
			for i := range to {
				to[i] = float32(from[i])
			}
		case tensor.E4M3:
			for i := range to {
				to[i] = float8.E4M3.Decode(from[i])
			}
		case tensor.E5M2:
			for i := range to {
				to[i] = float8.E5M2.Decode(from[i])
			}
		case tensor.F16:
			for i := range to {
				to[i] = codec.FromF16(binary.LittleEndian.Uint16(from[2*i:]))
			}
		case tensor.BF16:
			for i := range to {
				to[i] = codec.FromBF16(binary.LittleEndian.Uint16(from[2*i:]))
			}
		default:
			copy(codec.Bytes(to), from)
		}
	}
}

func transpose(dst, src []float32, cols int) {
	for lane := range Lanes {
		for i, v := range src[lane*cols:][:cols] {
			dst[i*Lanes+lane] = v
		}
	}
}

func putFloat(dst []byte, v float32) { binary.LittleEndian.PutUint32(dst, math.Float32bits(v)) }

func getFloat(src []byte) float32 { return math.Float32frombits(binary.LittleEndian.Uint32(src)) }

func stageNarrow(dst, codes []byte, scales []float32, step, stretch int) {
	for at := 0; at < len(codes); at, dst = at+stretch, dst[stretch+Trailer:] {
		total := 0
		for i, code := range codes[at:][:stretch] {
			dst[i] = code
			total += int(int8(code))
		}
		putFloat(dst[stretch:], scales[at/Block*step])
		putFloat(dst[stretch+4:], float32(total))
	}
}

func stageWide(dst, codes []byte, scales []float32, step, stretch, zero int) {
	for at := 0; at < len(codes); at, dst = at+stretch, dst[2*stretch+Trailer:] {
		total := 0
		for i, code := range codes[at:][:stretch] {
			binary.LittleEndian.PutUint16(dst[2*i:], uint16(int(int8(code))-zero))
			total += int(int8(code)) - zero
		}
		putFloat(dst[2*stretch:], scales[at/Block*step])
		putFloat(dst[2*stretch+4:], float32(total))
	}
}
