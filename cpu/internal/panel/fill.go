package panel

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Fill repacks src, slab by slab, into m.Bytes() of zeroed memory.
func (m *Matrix) Fill(ctx context.Context, memory []byte, src tensor.Source) error {
	codes, scales, _ := m.planes()
	m.codes, m.scales, m.zeros = memory[:codes], memory[codes:][:scales], memory[codes+scales:]
	if m.Format.Shift == tensor.Symmetric {
		for i := range m.zeros {
			m.zeros[i] = m.bias()
		}
	}
	return slab.Each(ctx, src, 0, m.Layout.Rows, kernel.Lanes, func(row int, part *tensor.Tensor) error {
		if m.Format.Code == tensor.E4M3 && !m.HasNaN {
			m.HasNaN = bytes.IndexByte(part.Data, 0x7F) >= 0 || bytes.IndexByte(part.Data, 0xFF) >= 0
		}
		if m.Format.Shift == tensor.ZeroPoint && len(part.Zeros) > 0 {
			if least := slices.Min(codec.View[int8](part.Zeros)); int(least) < -int(m.bias()) {
				return fmt.Errorf("the zero point %d is below every %v code", least, m.Format.Code)
			}
		}
		l, _ := part.Layout() // slab checked it
		rows := l.Rows
		return parallel.Ranges(codec.CeilDiv(rows, kernel.Lanes), kernel.Lanes*m.Layout.Cols, func(lo, hi int) error {
			var tile []byte
			if kernel.Integer(m.Format.Code) {
				tile = make([]byte, (kernel.Lanes+1)*codec.RoundUp(m.Layout.Cols, kernel.Block))
			}
			for p := lo; p < hi; p++ {
				first := p * kernel.Lanes
				m.fillPanel(row/kernel.Lanes+p, part, first, min(rows-first, kernel.Lanes), tile)
			}
			return nil
		})
	})
}

// bias is what makes an unpacked code unsigned.
func (m *Matrix) bias() byte {
	if m.Format.Code == tensor.NL4 {
		return 128
	}
	return 1 << (m.Format.Code.Bits() - 1)
}

// fillPanel makes a panel of the lanes rows of part that start at first.
func (m *Matrix) fillPanel(panel int, part *tensor.Tensor, first, lanes int, tile []byte) {
	dst, src := m.Codes(panel), part.Data[first*m.Layout.RowBytes:]
	if kernel.Integer(m.Format.Code) {
		m.packInts(dst, src, lanes, tile)
	} else {
		for lane := range lanes {
			scatter(dst, src[lane*m.Layout.RowBytes:][:m.Layout.RowBytes], lane, m.Format.Code.Bits()/8)
		}
	}
	if !m.Format.Quantized() || panel%m.band != 0 {
		return
	}
	scales, zeros := m.Planes(panel)
	scaleBytes, zeroBytes := m.scaleBytes/kernel.Lanes, m.zeroBytes/kernel.Lanes
	for lane := range lanes {
		at := (first + lane) / m.Layout.Block.Rows
		m.fillFactors(scales, part.Scales[at*scaleBytes:][:scaleBytes], lane)
		if own := part.Zeros[at*zeroBytes:][:zeroBytes]; m.Format.Shift == tensor.Offset {
			m.fillFactors(zeros, own, lane)
		} else {
			for g, zero := range own {
				zeros[g*kernel.Lanes+lane] = zero + m.bias()
			}
		}
	}
}

// fillFactors copies a row's scales or offsets into one lane of a plane.
func (m *Matrix) fillFactors(dst, src []byte, lane int) {
	if m.Format.Super == 0 {
		scatter(dst, src, lane, m.Format.Scale.Bits()/8)
		return
	}
	for at, size := 0, 2+m.Format.Super; at < len(src); at += size {
		copy(dst[at*kernel.Lanes+2*lane:], src[at:at+2])
		scatter(dst[(at+2)*kernel.Lanes:], src[at+2:at+size], lane, 1)
	}
}

func (m *Matrix) packInts(dst, src []byte, lanes int, tile []byte) {
	bits, cols := m.Format.Code.Bits(), codec.RoundUp(m.Layout.Cols, kernel.Block)
	row, quads := tile[:cols], tile[cols:]
	// Flipping the sign bit adds the bias to a two's complement field. Pack drops the bits above that, NL4's bias too.
	flip := uint64(m.bias()) * 0x0101010101010101
	for lane := range lanes {
		codec.Unpack(codec.View[int8](row)[:m.Layout.Cols], src[lane*m.Layout.RowBytes:], bits)
		for i := 0; i < cols; i += 8 {
			binary.LittleEndian.PutUint64(row[i:], binary.LittleEndian.Uint64(row[i:])^flip)
		}
		clear(row[m.Layout.Cols:])
		scatter(quads, row, lane, 4)
	}
	for b := range cols / kernel.Block {
		kernel.Pack(bits, dst[b*bits*kernel.Line:], quads[b*kernel.BlockCodes:])
	}
}

// scatter copies src's elements of the given size into one lane of dst.
func scatter(dst, src []byte, lane, size int) {
	switch size {
	case 1:
		spread(codec.View[int8](dst), codec.View[int8](src), lane)
	case 2:
		spread(codec.View[uint16](dst), codec.View[uint16](src), lane)
	default:
		spread(codec.View[uint32](dst), codec.View[uint32](src), lane)
	}
}

func spread[T any](dst, src []T, lane int) {
	for i, v := range src {
		dst[i*kernel.Lanes+lane] = v
	}
}
