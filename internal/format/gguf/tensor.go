package gguf

import (
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/vkquant/vkquant/tensor"
)

// Tensor is one named array. Those of an open File can be read.
type Tensor struct {
	Name string
	// Path is the file, or the part, that holds it.
	Path string
	Type Type
	// Shape is outermost first, the reverse of the file's order. Blocks run along the last axis.
	Shape []int

	data   io.ReaderAt
	offset int64
}

// length returns the size of the data, or 0 for a type that is not supported.
func (t Tensor) length() (int64, error) {
	l, err := tensor.Format{Code: tensor.Int8}.Layout(t.Shape...)
	b := t.Type.block()
	if err != nil || b.values == 0 {
		return 0, err
	}
	if l.Cols%b.values != 0 {
		return 0, fmt.Errorf("its rows have %d values, which is not a multiple of the %d in a block of %v", l.Cols, b.values, t.Type)
	}
	return int64(l.Rows) * int64(l.Cols/b.values) * int64(b.bytes), nil
}

// ReadRows returns rows lo to hi−1 in the format that [Type.Format] gives.
func (t Tensor) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	format, err := t.Type.Format()
	if err != nil {
		return nil, err
	}
	l, err := format.Layout(t.Shape...)
	if err != nil {
		return nil, err
	}
	if lo < 0 || hi < lo || hi > l.Rows {
		return nil, fmt.Errorf("rows %d to %d are outside a tensor of %d rows", lo, hi, l.Rows)
	}
	out, err := tensor.New(format, hi-lo, l.Cols)
	if err != nil {
		return nil, err
	}
	return out, t.FillRows(out, lo)
}

// buffers are what stored blocks pass through. One stays in the cache.
var buffers = sync.Pool{New: func() any { return new([1 << 16]byte) }}

// FillRows is ReadRows into a matrix of the right format and width, from the row first on.
func (t Tensor) FillRows(dst *tensor.Tensor, first int) error {
	b := t.Type.block()
	perRow := dst.Shape[1] / b.values
	start, count := first*perRow, dst.Shape[0]*perRow
	if !b.format.Quantized() {
		return t.read(dst.Data, start*b.bytes)
	}
	buffer := buffers.Get().(*[1 << 16]byte)
	defer buffers.Put(buffer)
	for i, step := 0, len(buffer)/b.bytes; i < count; i += step {
		stored := buffer[:min(step, count-i)*b.bytes]
		if err := t.read(stored, (start+i)*b.bytes); err != nil {
			return err
		}
		from := func(plane []byte) []byte { return plane[len(plane)/count*i:] }
		b.repack(from(dst.Data), from(dst.Scales), from(dst.Zeros), stored)
	}
	return nil
}

func (t Tensor) read(dst []byte, at int) error {
	n, err := t.data.ReadAt(dst, t.offset+int64(at))
	if n == len(dst) {
		return nil
	} else if errors.Is(err, io.EOF) {
		return errors.New("the file has become shorter since it was opened")
	}
	return err
}
