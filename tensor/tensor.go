// Package tensor holds dense and quantized tensors in host memory.
package tensor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
)

// Tensor is a shape, a format and up to three planes of little-endian, row-major bytes. See [Layout].
type Tensor struct {
	Shape  []int
	Format Format
	// Data holds the codes. A row of b-bit integers is a stream of two's complement fields,
	// with code i at bit i×b, lowest bit first.
	Data []byte
	// Scales holds one Format.Scale for each block. With Format.Super, a row of it is records of one F16
	// and then that many int8, the last record padded.
	Scales []byte
	// Zeros holds one int8 for each block, if the format has zero points. Offsets lie here as scales do in Scales.
	Zeros []byte
}

// Source gives a tensor piece by piece, so that a large one is never whole in memory. A *Tensor is a Source.
// A program may write its own, as for weights in a file: the interface will not gain methods.
type Source interface {
	// Describe returns the tensor's format and shape without reading it.
	Describe() (Format, []int)
	// ReadRows returns rows lo to hi−1 as a matrix, which the caller must not change.
	// Unless one block spans all rows, lo must be the first row of a block.
	ReadRows(lo, hi int) (*Tensor, error)
}

// New returns a tensor whose planes are all zero bytes.
func New(format Format, shape ...int) (*Tensor, error) {
	l, err := format.Layout(shape...)
	if err != nil {
		return nil, err
	}
	return &Tensor{
		Shape: slices.Clone(shape), Format: format,
		Data: make([]byte, l.DataBytes), Scales: make([]byte, l.ScaleBytes), Zeros: make([]byte, l.ZeroBytes),
	}, nil
}

// FromFloat32 returns a dense F32 tensor that shares the memory of values. With no shape it is a vector.
// A shape that disagrees with the values is reported where the tensor is used.
func FromFloat32(values []float32, shape ...int) *Tensor { return wrap(F32, values, shape) }

// FromInt32 is [FromFloat32] for indices.
func FromInt32(values []int32, shape ...int) *Tensor { return wrap(Int32, values, shape) }

func wrap[T codec.Element](code DType, values []T, shape []int) *Tensor {
	if len(shape) == 0 {
		shape = []int{len(values)}
	}
	return &Tensor{Shape: slices.Clone(shape), Format: Format{Code: code}, Data: codec.Bytes(values)}
}

// Layout returns the tensor's layout, or an error if its planes disagree with its shape and format.
func (t *Tensor) Layout() (Layout, error) {
	if t == nil {
		return Layout{}, errors.New("tensor is nil")
	}
	l, err := t.Format.Layout(t.Shape...)
	if err == nil && (len(t.Data) != l.DataBytes || len(t.Scales) != l.ScaleBytes || len(t.Zeros) != l.ZeroBytes) {
		err = fmt.Errorf("a %v tensor of shape %v needs %d bytes of codes, %d of scales and %d of zero points, but has %d, %d and %d",
			t.Format, t.Shape, l.DataBytes, l.ScaleBytes, l.ZeroBytes, len(t.Data), len(t.Scales), len(t.Zeros))
	}
	return l, err
}

// Describe implements [Source].
func (t *Tensor) Describe() (Format, []int) {
	if t == nil {
		return Format{}, nil
	}
	return t.Format, t.Shape
}

// ReadRows implements [Source]. The result shares t's memory.
func (t *Tensor) ReadRows(lo, hi int) (*Tensor, error) {
	l, err := t.Layout()
	if err != nil {
		return nil, err
	}
	if lo < 0 || hi < lo || hi > l.Rows {
		return nil, fmt.Errorf("rows %d to %d are outside a tensor of %d rows", lo, hi, l.Rows)
	}
	part := &Tensor{Shape: []int{hi - lo, l.Cols}, Format: t.Format, Data: slices.Clip(t.Data[lo*l.RowBytes : hi*l.RowBytes])}
	if !t.Format.Quantized() || lo == hi {
		return part, nil
	}
	if l.Grid.Rows > 1 && lo%l.Block.Rows != 0 {
		return nil, fmt.Errorf("row %d is inside a block of %d rows", lo, l.Block.Rows)
	}
	blockRows := func(plane []byte) []byte {
		size := len(plane) / l.Grid.Rows
		return slices.Clip(plane[lo/l.Block.Rows*size : codec.CeilDiv(hi, l.Block.Rows)*size])
	}
	if part.Scales = blockRows(t.Scales); t.Format.Shift != Symmetric {
		part.Zeros = blockRows(t.Zeros)
	}
	return part, nil
}
