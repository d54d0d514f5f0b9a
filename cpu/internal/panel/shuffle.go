package panel

import (
	"encoding/binary"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
)

// Patterns for the parts of a 64-bit word.
const (
	eachLane = 0x0000000100000001
	eachHalf = 0x0001000100010001
	eachByte = 0x0101010101010101
	signs    = 0x80 * eachByte
)

// interleaveGo deals out src, which is lanes rows of elements of that size, so that each row has a lane of dst.
// It leaves out the first skip bytes of each row.
func interleaveGo(dst, src []byte, lanes, size, skip int) {
	switch size {
	case 1:
		deal(codec.View[int8](dst), codec.View[int8](src), lanes, skip)
	case 2:
		deal(codec.View[uint16](dst), codec.View[uint16](src), lanes, skip/2)
	default:
		deal(codec.View[uint32](dst), codec.View[uint32](src), lanes, skip/4)
	}
}

func deal[T any](dst, src []T, lanes, skip int) {
	cols := len(src) / lanes
	for col := skip; col < cols; col++ {
		line := dst[col*kernel.Lanes:][:lanes]
		for lane := range line {
			line[lane] = src[lane*cols+col]
		}
	}
}

// regroupGo turns blocks in which each lane is still a tensor's stream of bits into those that kernel.Pack makes,
// in place. Each code is XORed with flip. A word here is two lanes.
func regroupGo(blocks []byte, bits int, flip byte) {
	b := uint(bits) & 15
	pairs, singles, flips := uint64(1<<(2*b)-1)*eachLane, uint64(1<<b-1)*eachHalf, uint64(flip)*eachByte
	if bits == 4 {
		flips *= 0x11
	}
	if bits == 4 || bits == 8 { // whose codes stay in their word
		for ; len(blocks) >= 8; blocks = blocks[8:] {
			v := binary.LittleEndian.Uint64(blocks) ^ flips
			if bits == 4 {
				v = swap(swap(v, 0xFF00*eachLane, 8), 0xF0*eachHalf, 4)
			}
			binary.LittleEndian.PutUint64(blocks, v)
		}
		return
	}
	var quads [kernel.BlockCodes]byte
	for ; len(blocks) > 0; blocks = blocks[bits*kernel.Line:] {
		for q := range uint(kernel.Block / 4) {
			start, to := 4*b*q, (*[kernel.Line]byte)(quads[q*kernel.Line:])
			low, high := (*[kernel.Line]byte)(blocks[start/32*kernel.Line:]), (*[kernel.Line]byte)(blocks[(start+4*b-1)/32*kernel.Line:])
			shift := start % 32
			fromLow := uint64(0xFFFFFFFF>>shift) * eachLane
			for i := 0; i < kernel.Line; i += 8 {
				v := binary.LittleEndian.Uint64(low[i:])>>shift&fromLow | binary.LittleEndian.Uint64(high[i:])<<(32-shift)&^fromLow
				v = v&pairs | v>>(2*b)&pairs<<16
				binary.LittleEndian.PutUint64(to[i:], (v&singles|v>>b&singles<<8)^flips)
			}
		}
		clear(blocks[:bits*kernel.Line])
		kernel.Pack(bits, blocks, quads[:])
	}
}

// swap exchanges the bits of mask with those that lie distance above them.
func swap(v, mask uint64, distance uint) uint64 {
	differ := (v ^ v>>distance) & mask
	return v ^ differ ^ differ<<distance
}
