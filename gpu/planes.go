package gpu

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

const (
	word = 4
	// chunk is the run of codes that rows are padded to, and that kernels expect to have one scale, or one for each half.
	chunk = 32
)

// planes is how a matrix lies in device memory. shaders/planes.glsl draws it. Strides count bytes.
type planes struct {
	format tensor.Format
	host   tensor.Layout

	codeStride, blockStride, zerosAt int
	// blocksAt is where the blocks follow the codes, and bytes where they end.
	blocksAt, bytes int
}

// planesOf lays out a matrix. Rows that kernels decode in runs are padded; f32 values and KV pools are not.
func (h *hardware) planesOf(format tensor.Format, host tensor.Layout, use ir.Use) planes {
	p := planes{format: format, host: host, codeStride: host.RowBytes}
	if format.Quantized() || use == ir.Weights && format.Code != tensor.F32 {
		p.codeStride = codec.RoundUp(host.Cols, chunk) * format.Code.Bits() / 8
	}
	p.bytes = p.codeBytes()
	if !format.Quantized() {
		return p
	}
	scaleBytes, zeroBytes := p.scaleRowBytes(), p.zeroRowBytes()
	if p.group() == chunk/2 && format.Super == 0 {
		scaleBytes = codec.RoundUp(host.Grid.Cols, 2) * format.Scale.Bits() / 8
	}
	if format.Shift == tensor.Offset {
		scaleBytes, zeroBytes = 2*scaleBytes, 0
	}
	p.zerosAt = codec.RoundUp(scaleBytes, word)
	p.blockStride = p.zerosAt + codec.RoundUp(zeroBytes, word)
	p.blocksAt = codec.RoundUp(p.bytes, h.Limits.OffsetAlignment)
	p.bytes = p.blocksAt + host.Grid.Rows*p.blockStride
	return p
}

// inFours reports whether the words of each four rows are interleaved.
func (p planes) inFours() bool { return p.format.Code.Bits()%4 != 0 }

func (p planes) codeBytes() int {
	if p.inFours() {
		return codec.RoundUp(p.host.Rows, 4) * p.codeStride
	}
	return p.host.Rows * p.codeStride
}

func (p planes) scaleRowBytes() int {
	if groups := p.format.Super; groups > 0 {
		return codec.CeilDiv(p.host.Grid.Cols, groups) * (2 + groups)
	}
	return p.host.Grid.Cols * p.format.Scale.Bits() / 8
}

func (p planes) zeroRowBytes() int { return p.host.ZeroBytes / max(p.host.Grid.Rows, 1) }

// group returns the columns in a block, or 0 if one spans the row.
func (p planes) group() int {
	if p.host.Grid.Cols > 1 {
		return p.host.Block.Cols
	}
	return 0
}

// tall reports whether a block spans several rows.
func (p planes) tall() bool { return p.format.Quantized() && p.host.Block.Rows > 1 }

// fine reports whether a block can end within a chunk, other than at the middle of every one.
func (p planes) fine() bool { return p.group()%chunk != 0 && p.group() != chunk/2 }

// push returns the shaders' Planes struct.
func (p planes) push() []uint32 {
	return words(p.codeStride/word, p.blockStride/word, p.zerosAt/word, max(p.host.Block.Rows, 1))
}

// constants returns an operand's specialization constants.
func (p planes) constants() []uint32 {
	return words(int(p.format.Code), int(p.format.Scale), int(p.format.Shift), p.group())
}

// pack returns some rows of the matrix, from a multiple of 4 on, as the device holds them.
func (p planes) pack(rows *tensor.Tensor) (codes, blocks []byte) {
	l, _ := rows.Layout()
	codes = rows.Data
	switch {
	case p.format.Code.Bits() < 8:
		codes = p.reorder(rows.Data, l)
	case p.codeStride != l.RowBytes:
		codes = make([]byte, l.Rows*p.codeStride)
		copyRows(codes, p.codeStride, rows.Data, l.RowBytes, l.Rows)
	}
	blocks = make([]byte, l.Grid.Rows*p.blockStride)
	if p.format.Shift == tensor.Offset || p.format.Super > 0 {
		for r, size := 0, p.scaleRowBytes(); r < l.Grid.Rows; r++ {
			p.interleave(blocks[r*p.blockStride:], rows.Scales[r*size:], 0)
			if p.format.Shift == tensor.Offset {
				p.interleave(blocks[r*p.blockStride:], rows.Zeros[r*size:], 1)
			}
		}
		return codes, blocks
	}
	copyRows(blocks, p.blockStride, rows.Scales, p.scaleRowBytes(), l.Grid.Rows)
	copyRows(blocks[p.zerosAt:], p.blockStride, rows.Zeros, p.zeroRowBytes(), l.Grid.Rows)
	return codes, blocks
}

// interleave writes a row of scales (plane 0) or offsets (1) into a row of blocks. It leaves out a last record's
// padding, which may hold anything, and which kernels count on being zero.
func (p planes) interleave(dst, src []byte, plane int) {
	each, size, groups := 1+flag(p.format.Shift == tensor.Offset), p.format.Scale.Bits()/8, p.format.Super
	if groups == 0 {
		for g := range p.host.Grid.Cols {
			copy(dst[(g*each+plane)*size:], src[g*size:][:size])
		}
		return
	}
	for left := p.host.Grid.Cols; left > 0; left -= groups {
		dst[2*plane], dst[2*plane+1] = src[0], src[1]
		for g, minor := range src[2:][:min(left, groups)] {
			dst[each*(2+g)+plane] = minor
		}
		dst, src = dst[each*(2+groups):], src[2+groups:]
	}
}

// unpack returns the leading part of a step's result, whose device memory is data.
func (p planes) unpack(data []byte, shape []int) (*tensor.Tensor, error) {
	t, err := tensor.New(p.format, shape...)
	if err != nil {
		return nil, err
	}
	if !p.format.Quantized() {
		copy(t.Data, data)
		return t, nil
	}
	l, _ := t.Layout()
	copyRows(t.Data, l.RowBytes, data, p.codeStride, l.Rows)
	copyRows(t.Scales, p.scaleRowBytes(), data[p.blocksAt:], p.blockStride, l.Grid.Rows)
	copyRows(t.Zeros, p.zeroRowBytes(), data[p.blocksAt+p.zerosAt:], p.blockStride, l.Grid.Rows)
	return t, nil
}

// copyRows copies as much of each row as both strides hold.
func copyRows(dst []byte, dstStride int, src []byte, srcStride, rows int) {
	for r := range rows {
		copy(dst[r*dstStride:], src[r*srcStride:][:min(dstStride, srcStride)])
	}
}

func words(values ...int) []uint32 {
	out := make([]uint32, len(values))
	for i, v := range values {
		out[i] = uint32(v)
	}
	return out
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}
