package weights

import (
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
)

// copied is a plane that the file stores as a tensor does.
func copied(data []byte) plane {
	return func(dst []byte, lo, hi int) error {
		copy(dst, data[lo*(len(dst)/(hi-lo)):])
		return nil
	}
}

// padded is a plane whose rows the file fills up to stride bytes.
func padded(data []byte, stride int) plane {
	return eachRow(func(dst []byte, row int) error {
		copy(dst, data[row*stride:])
		return nil
	})
}

// flipped is a plane that the file stores by columns, each of rows elements of size bytes.
func flipped(data []byte, rows, size int) plane {
	return func(dst []byte, lo, hi int) error {
		transpose(dst, data[lo*size:], hi-lo, len(dst)/(hi-lo)/size, rows*size, size)
		return nil
	}
}

// transpose fills a rows × cols matrix with the leading columns of src, whose elements have 2 or 4 bytes.
func transpose(dst, src []byte, rows, cols, stride, size int) {
	if size == 2 {
		transposeAs(codec.View[uint16](dst), codec.View[uint16](src), rows, cols, stride/2)
	} else {
		transposeAs(codec.View[uint32](dst), codec.View[uint32](src), rows, cols, stride/4)
	}
}

// transposeAs follows four rows of src at a time, few enough to stay in the cache when stride is a power of two.
func transposeAs[T any](dst, src []T, rows, cols, stride int) {
	const band = 64
	for first := 0; first < rows; first += band {
		count, col := min(band, rows-first), 0
		line := func(col int) []T { return src[col*stride+first:][:count] }
		for ; col+4 <= cols; col += 4 {
			a, b, c, d := line(col), line(col+1), line(col+2), line(col+3)
			for i := range a {
				out := (*[4]T)(dst[(first+i)*cols+col:])
				out[0], out[1], out[2], out[3] = a[i], b[i], c[i], d[i]
			}
		}
		for ; col < cols; col++ {
			for i, v := range line(col) {
				dst[(first+i)*cols+col] = v
			}
		}
	}
}

// signed turns rows of code + 2ᵇ⁻¹ into two's complement, which flips the top bit of each field.
func signed(p plane, cols, bits int) plane {
	eight := make([]byte, bits)
	codec.Pack(eight, slices.Repeat([]int8{int8(-1 << (bits - 1))}, 8), bits)
	return func(dst []byte, lo, hi int) error {
		err, size := p(dst, lo, hi), len(dst)/(hi-lo)
		tops := slices.Repeat(eight, codec.CeilDiv(cols, 8))
		for row := range slices.Chunk(dst, size) {
			subtle.XORBytes(row, row, tops)
			row[size-1] &= 0xFF >> (8*size - cols*bits)
		}
		return err
	}
}

// narrowed is a plane of codes that the file stores one to a byte.
func narrowed(data []byte, cols, bits int) plane {
	if bits == 8 {
		return copied(data)
	}
	return eachRow(func(dst []byte, row int) error {
		codes := codec.View[int8](data[row*cols:][:cols])
		codec.Pack(dst, codes, bits)
		return inRange(codes, bits, "a code")
	})
}

// zeroPoints is a plane of zero points that the file stores one to a byte.
func zeroPoints(data []byte, bits int) plane {
	return func(dst []byte, lo, hi int) error {
		_ = copied(data)(dst, lo, hi)
		return inRange(codec.View[int8](dst), bits, "a zero point")
	}
}

func inRange(codes []int8, bits int, what string) error {
	half, all := byte(1)<<(bits-1), byte(0)
	for _, code := range codes {
		all |= byte(code) + half
	}
	if all>>bits != 0 {
		return fmt.Errorf("%s does not fit %d bits", what, bits)
	}
	return nil
}

// unsignedZeros is a plane of zero points, which at gives as 0 to 2ᵇ−1 in the low bits of its result.
func unsignedZeros(bits int, at func(row, group int) uint32) plane {
	mask, half := uint32(1)<<bits-1, uint32(1)<<(bits-1)
	return func(dst []byte, lo, hi int) error {
		groups := len(dst) / (hi - lo)
		for group := range groups {
			for row := lo; row < hi; row++ {
				dst[(row-lo)*groups+group] = byte(at(row, group)&mask - half)
			}
		}
		return nil
	}
}

// field returns, in its low bits, the field at a bit of a stream whose words lie step apart.
func field(stream []uint32, step, bit, bits int) uint32 {
	at, shift := bit>>5*step, bit&31
	if shift+bits > 32 {
		return stream[at]>>shift | stream[at+step]<<(32-shift)
	}
	return stream[at] >> shift
}

// closeUp writes the low used bits of each word as one stream.
func closeUp(dst []byte, src []uint32, used int) {
	var pending uint64
	count := 0
	for _, word := range src {
		pending |= uint64(word&(1<<used-1)) << count
		if count += used; count >= 32 && len(dst) >= 4 {
			binary.LittleEndian.PutUint32(dst, uint32(pending))
			dst, pending, count = dst[4:], pending>>32, count-32
		}
	}
	putTail(dst, pending)
}

func putTail(dst []byte, bits uint64) {
	for i := range min(len(dst), 8) {
		dst[i] = byte(bits >> (8 * i))
	}
}

// gather writes field order[i] of src as field i of dst, eight at a time. It reads one byte past the fields.
func gather(dst, src []byte, order []int32, bits int) {
	if bits == 4 {
		nibble := func(col int32) uint32 { return uint32(src[col>>1]) >> (col & 1 << 2) & 15 }
		for ; len(order) >= 8; order, dst = order[8:], dst[4:] {
			binary.LittleEndian.PutUint32(dst, nibble(order[0])|nibble(order[1])<<4|nibble(order[2])<<8|nibble(order[3])<<12|
				nibble(order[4])<<16|nibble(order[5])<<20|nibble(order[6])<<24|nibble(order[7])<<28)
		}
	}
	mask := uint64(1)<<bits - 1
	for at := 0; len(order) > 0; at += bits {
		var eight uint64
		count := min(len(order), 8)
		for i, col := range order[:count] {
			bit := int(col) * bits
			eight |= uint64(binary.LittleEndian.Uint16(src[bit>>3:])) >> (bit & 7) & mask << (i * bits & 63)
		}
		if order = order[count:]; len(dst)-at >= 8 {
			binary.LittleEndian.PutUint64(dst[at:], eight)
		} else {
			putTail(dst[at:], eight)
		}
	}
}
