package weights

import (
	"encoding/binary"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// awq reads AutoAWQ's GEMM layout. A layer is quantized if its tensors are.
type awq struct {
	weightsOnly
	block tensor.Block
}

func readAWQ(o *object) importer {
	oneOf(o, "bits", o.number("bits", 4), 4)
	for _, key := range []string{"version", "format", "checkpoint_format"} {
		o.word(key, "gemm", "gemm")
	}
	if !o.flag("zero_point", true) {
		o.refuse("zero_point", "and only AWQ with zero points can be read")
	}
	if backend := get(o, "backend", "", "a string"); backend == "llm-awq" || backend == "llm_awq" {
		o.refuse("backend", "whose layout cannot be read")
	}
	o.unsupported("dynamic", "rotation", "adapter")
	return &awq{block: readGroupSize(o, tensor.Block{Rows: 1, Cols: 128})}
}

func (c *awq) matrix(m *module) *matrix {
	if !m.has("qweight", "qzeros", "scales") {
		return nil
	}
	_, groups := m.grid(c.block)
	across := words(m.rows, 4)
	codes := m.take("qweight", []int{m.cols, across}, "I32").Data
	zeros := codec.View[uint32](m.take("qzeros", []int{groups, across}, "I32").Data)
	x := m.columnMatrix(tensor.Int4, c.block, codes)
	x.codes = signed(interleaved(codec.View[uint32](codes), m.cols, across), m.cols, 4)
	x.zeros = unsignedZeros(4, func(row, group int) uint32 { return zeros[group*across+row>>3] >> (4 * nibbleOf(row)) })
	return x
}

// nibbleOf returns a row's place in its word, whose nibbles hold rows 0, 2, 4, 6, 1, 3, 5 and 7.
func nibbleOf(row int) int { return row&1<<2 | row&7>>1 }

// interleaved is a plane of codes that the file stores by columns, eight rows to a word.
func interleaved(src []uint32, cols, across int) plane {
	return func(dst []byte, lo, hi int) error {
		first, count, size := lo/8, codec.CeilDiv(hi, 8)-lo/8, len(dst)/(hi-lo)
		// Each strip is eight rows, with a word for each column.
		strips := make([]uint32, count*cols)
		transposeAs(strips, src[first:], count, cols, across)
		length := codec.CeilDiv(cols, 8)
		rows := make([]byte, 8*4*length)
		for s := range count {
			splitStrip(rows, strips[s*cols:][:cols])
			for row := max(lo, 8*(first+s)); row < min(hi, 8*(first+s+1)); row++ {
				copy(dst[(row-lo)*size:][:size], rows[4*length*nibbleOf(row):])
			}
		}
		return nil
	}
}

// splitStrip writes nibble i of each word to row i of dst, by transposing squares of 8 × 8 nibbles.
func splitStrip(dst []byte, strip []uint32) {
	swap := func(a, b uint64, shift uint, mask uint64) (uint64, uint64) {
		t := (a>>shift ^ b) & mask
		return a ^ t<<shift, b ^ t
	}
	// halves swaps the high half of word i with the low half of word i+4, which share a register.
	halves := func(low, high uint32) uint64 {
		v := uint64(low) | uint64(high)<<32
		t := (v>>16 ^ v) & 0xFFFF0000
		return v ^ t ^ t<<16
	}
	stride := len(dst) / 8
	for at := 0; len(strip) > 0; at += 4 {
		var w [8]uint32
		if len(strip) >= 8 {
			w, strip = [8]uint32(strip), strip[8:]
		} else {
			strip = strip[copy(w[:], strip):]
		}
		a, b, c, d := halves(w[0], w[4]), halves(w[1], w[5]), halves(w[2], w[6]), halves(w[3], w[7])
		a, c = swap(a, c, 8, 0x00FF00FF00FF00FF)
		b, d = swap(b, d, 8, 0x00FF00FF00FF00FF)
		a, b = swap(a, b, 4, 0x0F0F0F0F0F0F0F0F)
		c, d = swap(c, d, 4, 0x0F0F0F0F0F0F0F0F)
		for i, v := range [4]uint64{a, b, c, d} {
			binary.LittleEndian.PutUint32(dst[i*stride+at:], uint32(v))
			binary.LittleEndian.PutUint32(dst[(i+4)*stride+at:], uint32(v>>32))
		}
	}
}
