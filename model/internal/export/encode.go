package export

import (
	"context"
	"crypto/subtle"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// write reads the module once, a few megabytes at a time. It holds only the zero points and a Conv1D's floats whole,
// because those are stored by columns.
func (x laid) write(ctx context.Context, w *safetensors.Writer) error {
	var zeros, floats []byte
	for _, src := range x.Parts {
		_, l, _ := slab.Layout(src)
		err := slab.Each(ctx, src, 0, l.Rows, 1, func(row int, part *tensor.Tensor) error {
			switch {
			case x.packed:
				w.Append(x.Name+weightPacked, x.pack(part.Data, x.Cols))
			case x.format.Code.IsInt():
				w.Append(x.Name+weight, x.unpack(part.Data))
			case x.Class == Conv1D && !x.format.Quantized():
				floats = append(floats, part.Data...)
			default:
				w.Append(x.Name+weight, part.Data)
			}
			if x.format.Quantized() {
				for _, name := range x.owners() {
					w.Append(name+weightScale, x.blockRows(part.Scales, l, row, part.Shape[0]))
				}
				zeros = append(zeros, x.blockRows(part.Zeros, l, row, part.Shape[0])...)
			}
			return w.Err()
		})
		if err != nil {
			return err
		}
	}
	if floats != nil {
		w.Append(x.Name+weight, transpose(floats, x.Rows, x.Cols))
	}
	if x.packed {
		w.Append(x.Name+weightShape, codec.Bytes([]int64{int64(x.Rows), int64(x.Cols)}))
	}
	for _, name := range x.owners() {
		switch {
		case x.format.Shift == tensor.Symmetric:
		case x.format.Shift == tensor.Offset:
			w.Append(name+weightOffset, zeros)
		case x.packsZeros():
			w.Append(name+weightZero, x.packColumns(zeros))
		default:
			w.Append(name+weightZero, zeros)
		}
	}
	return w.Err()
}

// blockRows returns what the file holds of a plane of scales or zero points, which came with count rows from first on
// of a part whose layout is l.
func (x laid) blockRows(plane []byte, l tensor.Layout, first, count int) []byte {
	if x.Block.Rows > 1 || l.Block.Rows == 1 {
		if l.Grid.Rows == 1 && first > 0 {
			return nil // every piece brings the one row of blocks
		}
		return plane
	}
	size := len(plane) / codec.CeilDiv(count, l.Block.Rows)
	repeated := make([]byte, 0, count*size)
	for row := range count {
		repeated = append(repeated, plane[row/l.Block.Rows*size:][:size]...)
	}
	return repeated
}

// pack turns rows of two's complement fields into rows of code + 2ᵇ⁻¹, filled with zero bits to a whole word.
// The addition flips the top bit of each field.
func (x laid) pack(data []byte, cols int) []byte {
	bits := x.format.Code.Bits()
	tops := make([]byte, codec.CeilDiv(cols*bits, 8))
	codec.Pack(tops, slices.Repeat([]int8{int8(-1 << (bits - 1))}, cols), bits)
	rows, stride := len(data)/len(tops), 4*x.words(cols)
	out := make([]byte, rows*stride)
	for row := range rows {
		subtle.XORBytes(out[row*stride:], data[row*len(tops):], tops)
	}
	return out
}

// unpack gives each code a byte.
func (x laid) unpack(data []byte) []byte {
	rows := len(data) / x.RowBytes
	out := make([]int8, rows*x.Cols)
	for row := range rows {
		codec.Unpack(out[row*x.Cols:][:x.Cols], data[row*x.RowBytes:], x.format.Code.Bits())
	}
	return codec.Bytes(out)
}

// packColumns makes each column of zero points a stream like a row of codes.
func (x laid) packColumns(zeros []byte) []byte {
	down, across, bits := x.Grid.Rows, x.Grid.Cols, x.format.Code.Bits()
	columns, size := codec.View[int8](transpose(zeros, down, across)), codec.CeilDiv(down*bits, 8)
	streams := make([]byte, across*size)
	for col := range across {
		codec.Pack(streams[col*size:], columns[col*down:][:down], bits)
	}
	return transpose(x.pack(streams, down), across, x.words(down))
}

func transpose(data []byte, rows, cols int) []byte {
	out, size := make([]byte, len(data)), len(data)/(rows*cols)
	for row := range rows {
		for col := range cols {
			copy(out[(col*rows+row)*size:][:size], data[(row*cols+col)*size:])
		}
	}
	return out
}
