package panel

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Place puts the matrix in m.Bytes() of memory.
func (m *Matrix) Place(memory []byte) {
	codes, scales, _ := m.planes()
	m.codes, m.scales, m.zeros = memory[:codes], memory[codes:][:scales], memory[codes+scales:]
}

// Repack makes one panel from a whole matrix of f32, or of float8 with f32 scales. It allocates nothing.
func (m *Matrix) Repack(panel int, src *tensor.Tensor) {
	l, first := &m.Layout, panel*kernel.Lanes
	lanes := min(l.Rows-first, kernel.Lanes)
	if lanes < kernel.Lanes {
		clear(m.Codes(panel))
	}
	interleave(m.Codes(panel), src.Data[first*l.RowBytes:][:lanes*l.RowBytes], lanes, m.Format.Code.Bits()/8)
	if !m.Format.Quantized() || panel%m.band != 0 {
		return
	}
	plane, _ := m.Planes(panel)
	for lane := range kernel.Lanes {
		row := codec.View[float32](src.Scales)[(first+min(lane, lanes-1))/l.Block.Rows*l.Grid.Cols:]
		for group, scale := range row[:l.Grid.Cols] {
			codec.View[float32](plane)[group*kernel.Lanes+lane] = scale
		}
	}
}

// Fill repacks src, piece by piece, into m.Bytes() of zeroed memory.
func (m *Matrix) Fill(ctx context.Context, memory []byte, src tensor.Source) error {
	m.Place(memory)
	if m.Format.Shift == tensor.Symmetric {
		for i := range m.zeros {
			m.zeros[i] = m.bias()
		}
	}
	var hasNaN atomic.Bool
	err := slab.Spread(ctx, src, kernel.Lanes, func(row int, part *tensor.Tensor) error {
		if m.Format.Code == tensor.E4M3 && (bytes.IndexByte(part.Data, 0x7F) >= 0 || bytes.IndexByte(part.Data, 0xFF) >= 0) {
			hasNaN.Store(true)
		}
		if m.Format.Shift == tensor.ZeroPoint && anyBelow(part.Zeros, m.bias()) {
			return fmt.Errorf("the zero point %d is below every %v code", slices.Min(codec.View[int8](part.Zeros)), m.Format.Code)
		}
		l, _ := part.Layout() // slab checked it
		for first := 0; first < l.Rows; first += kernel.Lanes {
			m.fillPanel((row+first)/kernel.Lanes, part, first, min(l.Rows-first, kernel.Lanes))
		}
		return nil
	})
	m.HasNaN = hasNaN.Load()
	return err
}

// bias is what makes an unpacked code unsigned.
func (m *Matrix) bias() byte {
	if m.Format.Code == tensor.NL4 {
		return 128
	}
	return 1 << (m.Format.Code.Bits() - 1)
}

// fillPanel makes a panel of the lanes rows of part that start at first.
func (m *Matrix) fillPanel(panel int, part *tensor.Tensor, first, lanes int) {
	dst, src := m.Codes(panel), part.Data[first*m.Layout.RowBytes:][:lanes*m.Layout.RowBytes]
	if kernel.Integer(m.Format.Code) {
		m.fillInts(dst, src, lanes)
	} else {
		interleave(dst, src, lanes, m.Format.Code.Bits()/8)
	}
	if !m.Format.Quantized() || panel%m.band != 0 {
		return
	}
	scales, zeros := m.Planes(panel)
	m.fillFactors(scales[:m.scaleBytes], m.laneRows(part.Scales, m.scaleBytes, first, lanes), lanes)
	zeros, own := zeros[:m.zeroBytes], m.laneRows(part.Zeros, m.zeroBytes, first, lanes)
	if m.Format.Shift == tensor.Offset {
		m.fillFactors(zeros, own, lanes)
		return
	}
	interleave(zeros, own, lanes, 1)
	for bias := m.bias(); len(zeros) > 0; zeros = zeros[8:] {
		binary.LittleEndian.PutUint64(zeros, addToBytes(binary.LittleEndian.Uint64(zeros), bias))
	}
}

// addToBytes adds up to 128 to each byte, with no carry between them.
func addToBytes(v uint64, n byte) uint64 { return (v&^signs + uint64(n)*eachByte) ^ v&signs }

// anyBelow reports whether a signed byte is less than −bias.
func anyBelow(zeros []byte, bias byte) bool {
	var negative uint64
	for ; len(zeros) >= 8; zeros = zeros[8:] {
		v := binary.LittleEndian.Uint64(zeros)
		negative |= v & addToBytes(v, bias)
	}
	for _, v := range zeros {
		negative |= uint64(v & (v + bias))
	}
	return negative&signs != 0
}

// laneRows returns, for each lane, its row of a plane of blocks that takes panelBytes of a whole panel.
func (m *Matrix) laneRows(plane []byte, panelBytes, first, lanes int) []byte {
	size := panelBytes / kernel.Lanes
	if m.Layout.Block.Rows == 1 {
		return plane[first*size:][:lanes*size]
	}
	rows := make([]byte, 0, lanes*size)
	for lane := range lanes {
		rows = append(rows, plane[(first+lane)/m.Layout.Block.Rows*size:][:size]...)
	}
	return rows
}

// fillFactors interleaves rows of scales or offsets.
func (m *Matrix) fillFactors(dst, src []byte, lanes int) {
	if m.Format.Super == 0 {
		interleave(dst, src, lanes, m.Format.Scale.Bits()/8)
		return
	}
	interleave(dst, src, lanes, 1)
	// That parted the two bytes of the f16 that starts each record.
	for ; len(dst) > 0; dst = dst[(2+m.Format.Super)*kernel.Lanes:] {
		halves := (*[2 * kernel.Lanes]byte)(dst)
		parted := *halves
		for lane := range kernel.Lanes {
			halves[2*lane], halves[2*lane+1] = parted[lane], parted[kernel.Lanes+lane]
		}
	}
}

// fillInts relies on a row's block of b-bit codes being b words of 32 bits, both in a tensor and in a panel.
func (m *Matrix) fillInts(dst, src []byte, lanes int) {
	bits := m.Format.Code.Bits()
	flip := m.bias() // flipping the sign bit adds the bias to a two's complement field
	if m.Format.Code == tensor.NL4 {
		flip = 0
	}
	if m.Layout.Cols%kernel.Block != 0 {
		size := len(dst) / kernel.Lanes
		whole, codes := make([]byte, lanes*size), slices.Repeat([]int8{int8(flip)}, size*8/bits)
		for lane := range lanes {
			codec.Unpack(codes[:m.Layout.Cols], src[lane*m.Layout.RowBytes:], bits)
			codec.Pack(whole[lane*size:], codes, bits)
		}
		src = whole
	}
	interleave(dst, src, lanes, 4)
	regroup(dst, bits, flip)
}
