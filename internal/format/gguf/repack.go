package gguf

import (
	"encoding/binary"

	"github.com/vkquant/vkquant/tensor"
)

// An unpacker takes one stored block apart. It writes the block's records of scales and offsets as package tensor lays
// them out, and its unsigned codes, one to a byte, so that each step below moves eight of them.
// In the layouts, d and m are f16: a scale, and an offset or its scale.
type unpacker func(stored []byte, codes *[32]uint64, scales, offsets []byte)

// ones has 1 in each byte.
const ones = 0x0101010101010101

// repack writes stored blocks to out, from its block number first on.
func (b block) repack(out *tensor.Tensor, first int, stored []byte) {
	width, record := b.format.Code.Bits(), 2+b.format.Super
	size := b.values * width / 8
	var flip uint64 // q − 2ᵇ⁻¹ in two's complement is q with its top bit flipped
	if b.format.Code.IsInt() {
		flip = ones << (width - 1)
	}
	var codes [32]uint64
	var stream [256]byte
	for i := first; len(stored) > 0; i, stored = i+1, stored[b.bytes:] {
		data, scales, offsets := out.Data[i*size:][:size], out.Scales[i*record:][:record], out.Zeros
		if width == 8 { // Q8_0 is d and then signed bytes
			scales[0], scales[1] = stored[0], stored[1]
			copy(data, stored[2:])
			continue
		}
		if len(offsets) > 0 {
			offsets = offsets[i*record:][:record]
		}
		b.unpack(stored, &codes, scales, offsets)
		for j, eight := range codes[:b.values/8] {
			binary.LittleEndian.PutUint64(stream[j*width:], squeeze(eight^flip, uint(width)))
		}
		copy(data, stream[:])
	}
}

// squeeze closes the gaps between eight fields of that width, which start one to a byte.
func squeeze(v uint64, width uint) uint64 {
	v = v&0x00FF00FF00FF00FF | v&0xFF00FF00FF00FF00>>((8-width)&63)
	v = v&0x0000FFFF0000FFFF | v&0xFFFF0000FFFF0000>>((16-2*width)&63)
	return v&0xFFFFFFFF | v>>32<<(4*width&63)
}

// field returns the same bits of eight bytes.
func field(bytes []byte, shift int, mask uint64) uint64 {
	return binary.LittleEndian.Uint64(bytes) >> (shift & 7) & (mask * ones)
}

// nibbles reads 16 bytes, of which byte j holds code j low and code j+16 high.
func nibbles(q []byte, codes *[32]uint64) {
	codes[0], codes[1], codes[2], codes[3] = field(q, 0, 15), field(q[8:], 0, 15), field(q, 4, 15), field(q[8:], 4, 15)
}

// fifthBits tops code i with bit i of four bytes.
func fifthBits(high []byte, codes *[32]uint64) {
	for j, bits := range high[:4] {
		// Byte i keeps bit i of a copy, and the sum carries it to the top of that byte.
		codes[j] |= (uint64(bits)*ones&0x8040201008040201 + 0x7F*ones) >> 3 & (16 * ones)
	}
}

// Q4_0 and IQ4_NL: d, nibbles[16].
func unpackQ40(b []byte, codes *[32]uint64, scales, _ []byte) {
	scales[0], scales[1] = b[0], b[1]
	nibbles(b[2:], codes)
}

// Q4_1: d, m, nibbles[16].
func unpackQ41(b []byte, codes *[32]uint64, scales, offsets []byte) {
	scales[0], scales[1], offsets[0], offsets[1] = b[0], b[1], b[2], b[3]
	nibbles(b[4:], codes)
}

// Q5_0: d, fifth bits[4], nibbles[16].
func unpackQ50(b []byte, codes *[32]uint64, scales, _ []byte) {
	scales[0], scales[1] = b[0], b[1]
	nibbles(b[6:], codes)
	fifthBits(b[2:], codes)
}

// Q5_1: d, m, fifth bits[4], nibbles[16].
func unpackQ51(b []byte, codes *[32]uint64, scales, offsets []byte) {
	scales[0], scales[1], offsets[0], offsets[1] = b[0], b[1], b[2], b[3]
	nibbles(b[8:], codes)
	fifthBits(b[4:], codes)
}

// The K types are 8 runs of 32 codes. A run's bits lie in the same place in each of 32 bytes, which it shares with
// other runs. These return some bits of codes 8j to 8j+7, from a plane that gives each code one, two or four.
func plane1(p []byte, j int) uint64 { return field(p[j%4*8:], j/4, 1) }
func plane2(p []byte, j int) uint64 { return field(p[j/16*32+j%4*8:], j/4%4*2, 3) }
func plane4(p []byte, j int) uint64 { return field(p[j/8*32+j%4*8:], j/4%2*4, 15) }

// superScales copies d and m. A K type subtracts its offsets, so m changes sign.
func superScales(dm, scales, offsets []byte) {
	scales[0], scales[1], offsets[0], offsets[1] = dm[0], dm[1], dm[2], dm[3]^0x80
}

// Q2_K: [16] with a scale low and an offset high, codes[64], d, m.
func unpackQ2K(b []byte, codes *[32]uint64, scales, offsets []byte) {
	superScales(b[80:], scales, offsets)
	for g, both := range b[:16] {
		scales[2+g], offsets[2+g] = both&15, both>>4
	}
	for j := range codes {
		codes[j] = plane2(b[16:], j)
	}
}

// Q3_K: third bits[32], low bits[64], the scales' low nibbles[8] and high pairs[4], d. Scales are stored plus 32.
func unpackQ3K(b []byte, codes *[32]uint64, scales, _ []byte) {
	scales[0], scales[1] = b[108], b[109]
	for g := range 16 {
		scales[2+g] = (b[96+g%8]>>(g/8*4)&15 | b[104+g%4]>>(g/4*2)&3<<4) - 32
	}
	for j := range codes {
		codes[j] = plane2(b[32:], j) | plane1(b, j)<<2
	}
}

// sixBitScales reads the start of Q4_K and Q5_K: d, m and 12 bytes. The first four scales and offsets take the low six
// bits of eight bytes. The others take a nibble of the last four bytes, topped by the spare bits of those eight.
func sixBitScales(b, scales, offsets []byte) {
	superScales(b, scales, offsets)
	for g := range 4 {
		s, m, rest := b[4+g], b[8+g], b[12+g]
		scales[2+g], offsets[2+g] = s&63, m&63
		scales[6+g], offsets[6+g] = rest&15|s>>6<<4, rest>>4|m>>6<<4
	}
}

// Q4_K: d, m, scales[12], codes[128].
func unpackQ4K(b []byte, codes *[32]uint64, scales, offsets []byte) {
	sixBitScales(b, scales, offsets)
	for j := range codes {
		codes[j] = plane4(b[16:], j)
	}
}

// Q5_K: d, m, scales[12], fifth bits[32], low bits[128].
func unpackQ5K(b []byte, codes *[32]uint64, scales, offsets []byte) {
	sixBitScales(b, scales, offsets)
	for j := range codes {
		codes[j] = plane4(b[48:], j) | plane1(b[16:], j)<<4
	}
}

// Q6_K: low bits[128], high bits[64], int8 scales[16], d. Here the runs that share a byte's nibbles are two apart.
func unpackQ6K(b []byte, codes *[32]uint64, scales, _ []byte) {
	scales[0], scales[1] = b[208], b[209]
	copy(scales[2:], b[192:208])
	for j := range codes {
		codes[j] = field(b[j/16*64+j%8*8:], j/8%2*4, 15) | plane2(b[128:], j)<<4
	}
}
