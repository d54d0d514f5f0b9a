package gguf

import "encoding/binary"

// A recorder writes one K block's records of scales and offsets as package tensor lays them out.
// In the layouts, d and m are f16: a scale, and an offset or its scale.
type recorder func(stored, scales, offsets []byte)

// repack writes stored blocks to the start of a tensor's planes.
func (b *block) repack(data, scales, offsets, stored []byte) {
	count, size := len(stored)/b.bytes, b.bytes
	if b.low.bits == 0 {
		splitQ80(data[:32*count], scales[:2*count], stored)
		return
	}
	b.stream(data, stored)
	if b.record == nil { // a block of 32 starts with d, and then perhaps m
		gatherHalves(scales[:2*count], stored, size)
		if len(offsets) > 0 {
			gatherHalves(offsets[:2*count], stored[2:], size)
		}
		return
	}
	for i, record := 0, 2+b.format.Super; i < count; i++ {
		b.record(stored[i*size:], scales[i*record:], offsets[min(i*record, len(offsets)):])
	}
}

func gatherHalves(dst, src []byte, stride int) {
	half := func(at int) uint64 { return uint64(binary.LittleEndian.Uint16(src[at : at+2])) }
	at := 0
	for ; len(dst) >= 8; dst, at = dst[8:], at+4*stride {
		binary.LittleEndian.PutUint64(dst, half(at)|half(at+stride)<<16|half(at+2*stride)<<32|half(at+3*stride)<<48)
	}
	for ; len(dst) > 0; dst, at = dst[2:], at+stride {
		binary.LittleEndian.PutUint16(dst, uint16(half(at)))
	}
}

// superScales copies d and m. A K type subtracts its offsets, so m changes sign.
func superScales(dm, scales, offsets []byte) {
	both := binary.LittleEndian.Uint32(dm)
	binary.LittleEndian.PutUint16(scales, uint16(both))
	binary.LittleEndian.PutUint16(offsets, uint16(both>>16)^0x8000)
}

// Q2_K: [16] with a scale low and an offset high, codes[64], d, m.
func recordQ2K(b, scales, offsets []byte) {
	superScales(b[80:], scales, offsets)
	for g := 0; g < 16; g += 8 {
		binary.LittleEndian.PutUint64(scales[2+g:], field(b[g:], 0, 4))
		binary.LittleEndian.PutUint64(offsets[2+g:], field(b[g:], 4, 4))
	}
}

// Q3_K: third bits[32], low bits[64], the scales' low nibbles[8] and high pairs[4], d. Scales are stored plus 32.
func recordQ3K(b, scales, _ []byte) {
	scales[0], scales[1] = b[108], b[109]
	for g := range 16 {
		scales[2+g] = (b[96+g%8]>>(g/8*4)&15 | b[104+g%4]>>(g/4*2)&3<<4) - 32
	}
}

// Q4_K and Q5_K: d, m, scales[12], fifth bits[32] if any, low bits[128]. The first four scales and offsets take the low
// six bits of eight bytes. The others take a nibble of the last four bytes, topped by the spare bits of those eight.
func recordQ4K(b, scales, offsets []byte) {
	const six, four, spare = 0x3F3F3F3F, 0x0F0F0F0F, 0x30303030
	superScales(b, scales, offsets)
	s, m, rest := binary.LittleEndian.Uint32(b[4:]), binary.LittleEndian.Uint32(b[8:]), binary.LittleEndian.Uint32(b[12:])
	binary.LittleEndian.PutUint64(scales[2:], uint64(s&six)|uint64(rest&four|s>>2&spare)<<32)
	binary.LittleEndian.PutUint64(offsets[2:], uint64(m&six)|uint64(rest>>4&four|m>>2&spare)<<32)
}

// Q6_K: low bits[128], high bits[64], int8 scales[16], d.
func recordQ6K(b, scales, _ []byte) {
	*(*[2]byte)(scales), *(*[16]byte)(scales[2:]) = [2]byte(b[208:]), [16]byte(b[192:])
}
