package gguf

import "encoding/binary"

// ones has 1 in each byte.
const ones = 0x0101010101010101

// codes says where a block keeps its unsigned codes, which are cut into low bits and perhaps high ones.
//
// A block of 32 has 16 bytes, of which byte j holds code j low and code j+16 high, and perhaps a word whose bit i tops
// code i. A block of 256 is 8 runs of 32 codes. A run's bits lie in the same place in each of 32 bytes, which it shares
// with other runs.
type codes struct{ low, high plane }

type plane struct {
	bits int
	runs [8]struct{ at, shift uint32 }
}

// planeAt returns a plane whose runs fill 32 bytes before they go on to the next.
func planeAt(at, bits uint32) plane {
	p := plane{bits: int(bits)}
	for r := range uint32(len(p.runs)) {
		p.runs[r].at, p.runs[r].shift = at+r*bits/8*32, r*bits%8
	}
	return p
}

// crossed is the low plane of Q6_K, where the runs that share a byte's nibbles are two apart.
func crossed() plane {
	p := planeAt(0, 4)
	p.runs[1], p.runs[2], p.runs[5], p.runs[6] = p.runs[2], p.runs[1], p.runs[6], p.runs[5]
	return p
}

// flip returns what turns a stored code into the tensor's: q − 2ᵇ⁻¹ in two's complement is q with its top bit flipped.
func (b *block) flip() byte {
	if !b.format.Code.IsInt() {
		return 0
	}
	return 1 << (b.format.Code.Bits() - 1)
}

// streamGo writes the codes of stored blocks as a tensor's stream of bits. Each step moves eight of them.
func (b *block) streamGo(dst, stored []byte) {
	width, flip := b.low.bits+b.high.bits, uint64(b.flip())*ones
	var run [40]byte
	for ; len(stored) > 0; stored = stored[b.bytes:] {
		for r := range b.values / 32 {
			low, high := stored[b.low.runs[r].at:], stored[b.high.runs[r].at:]
			for j := range 4 {
				var eight uint64
				if b.values > 32 {
					eight = field(low[8*j:], b.low.runs[r].shift, b.low.bits) | field(high[8*j:], b.high.runs[r].shift, b.high.bits)<<(b.low.bits&7)
				} else if eight = field(low[j&1*8:], uint32(j&2*2), 4); width == 5 {
					// Byte i keeps bit i of a copy, and the sum carries it to the top of that byte.
					eight |= (uint64(high[j])*ones&0x8040201008040201 + 0x7F*ones) >> 3 & (16 * ones)
				}
				binary.LittleEndian.PutUint64(run[j*width:], squeeze(eight^flip, uint(width)))
			}
			dst = dst[copy(dst, run[:4*width]):]
		}
	}
}

// splitQ80Go parts blocks that are an f16 scale and then 32 signed bytes.
func splitQ80Go(data, scales, stored []byte) {
	for ; len(stored) >= 34 && len(data) >= 32; data, scales, stored = data[32:], scales[2:], stored[34:] {
		*(*[2]byte)(scales), *(*[16]byte)(data), *(*[16]byte)(data[16:]) = [2]byte(stored), [16]byte(stored[2:]), [16]byte(stored[18:])
	}
}

// squeeze closes the gaps between eight fields of that width, which start one to a byte.
func squeeze(v uint64, width uint) uint64 {
	v = v&0x00FF00FF00FF00FF | v&0xFF00FF00FF00FF00>>((8-width)&63)
	v = v&0x0000FFFF0000FFFF | v&0xFFFF0000FFFF0000>>((16-2*width)&63)
	return v&0xFFFFFFFF | v>>32<<(4*width&63)
}

// field returns the same bits of eight bytes.
func field(bytes []byte, shift uint32, bits int) uint64 {
	return binary.LittleEndian.Uint64(bytes) >> (shift & 7) & (ones<<(bits&7) - ones)
}
