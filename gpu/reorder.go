package gpu

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// reorder returns rows of codes of under 8 bits, padded and in the order that shaders/planes.glsl draws.
func (p planes) reorder(data []byte, l tensor.Layout) []byte {
	p.host.Rows = l.Rows
	bits, stride := p.format.Code.Bits(), p.codeStride/word
	// Flipping its sign bit makes a code count up from the least.
	signs := make([]uint32, stride)
	for i := 0; i < l.Cols && p.format.Code.IsInt(); i++ {
		at := i*bits + bits - 1
		signs[at/32] |= 1 << (at % 32)
	}
	out, row := make([]uint32, p.codeBytes()/word), make([]uint32, stride)
	for r := range l.Rows {
		bytes := codec.Bytes(row)
		copy(bytes, data[r*l.RowBytes:][:l.RowBytes])
		// Integer kernels count on padding being zero, and a caller's last byte may have stray bits.
		bytes[l.RowBytes-1] &= 0xFF >> (8*l.RowBytes - l.Cols*bits)
		if !p.inFours() {
			for i, w := range row {
				out[r*stride+i] = weaveNibbles(w ^ signs[i])
			}
			continue
		}
		four, runs := out[r/4*4*stride+r%4:], stride/bits
		for run := range runs {
			for i := range bits {
				four[4*(i*runs+run)] = row[run*bits+i] ^ signs[run*bits+i]
			}
		}
	}
	return codec.Bytes(out)
}

// weaveNibbles turns nibbles 01234567 into 04152637, by swapping the middle bytes and then the middle nibbles of each half.
func weaveNibbles(w uint32) uint32 {
	swapped := (w ^ w>>8) & 0x0000FF00
	w ^= swapped | swapped<<8
	swapped = (w ^ w>>4) & 0x00F000F0
	return w ^ (swapped | swapped<<4)
}
