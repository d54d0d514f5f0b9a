package onnx

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	file "github.com/vkquant/vkquant/internal/format/onnx"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func checkElem(elem network.Elem) error {
	if elem.Bits() == 0 {
		return fmt.Errorf("elements of type %v are not supported", elem)
	}
	return nil
}

func count(shape []int) int {
	n := 1
	for _, size := range shape {
		n *= size
	}
	return n
}

// constantOf reads a tensor of the model at path.
func constantOf(t *file.Tensor, path string) (*network.Constant, error) {
	c := &network.Constant{Elem: network.Elem(t.Elem), Shape: t.Shape}
	if err := checkElem(c.Elem); err != nil {
		return nil, err
	}
	data, err := t.Bytes(c.Elem.Bits(), path)
	if err != nil {
		return nil, err
	}
	if data = widened(c.Elem, data, count(t.Shape)); !c.Elem.IsFloat() {
		c.Data = data
		return c, nil
	}
	c.Source = &tensor.Tensor{Shape: t.Shape, Format: tensor.Format{Code: c.Elem.DType()}, Data: data}
	return c, refuseNaN(c.Source)
}

// refuseNaN lets infinities pass, since masks hold them.
func refuseNaN(src tensor.Source) error {
	_, layout, err := slab.Layout(src)
	if err != nil || layout.DataBytes == 0 {
		return err
	}
	return slab.Each(context.Background(), src, 0, layout.Rows, 1, func(_ int, part *tensor.Tensor) error {
		values, err := part.Float32()
		if slices.ContainsFunc(values, codec.IsNaN) {
			return errors.New("it holds NaN")
		}
		return err
	})
}

// widened turns a file's elements into those that a constant holds.
func widened(elem network.Elem, data []byte, count int) []byte {
	switch bits := elem.Bits(); {
	case elem == network.F64:
		return recode(data, func(v int64) float32 { return float32(math.Float64frombits(uint64(v))) })
	case elem == network.Uint16:
		return recode(data, func(v uint16) int32 { return int32(v) })
	case elem == network.Int16:
		return recode(data, func(v uint16) int32 { return int32(int16(v)) })
	case elem == network.Bool:
		return recode(data, func(v int8) int8 { return int8(min(uint8(v), 1)) })
	case bits < 8:
		codes := make([]int8, count)
		if codec.Unpack(codes, data, bits); elem == network.Uint4 || elem == network.Uint2 {
			return recode(codec.Bytes(codes), func(v int8) int8 { return v & (1<<bits - 1) })
		}
		return codec.Bytes(codes)
	}
	return data
}

// narrowed undoes widened.
func narrowed(elem network.Elem, data []byte) []byte {
	switch bits := elem.Bits(); {
	case elem == network.F64:
		return recode(data, func(v float32) int64 { return int64(math.Float64bits(float64(v))) })
	case elem == network.Uint16, elem == network.Int16:
		return recode(data, func(v int32) uint16 { return uint16(v) })
	case bits < 8:
		packed := make([]byte, codec.CeilDiv(len(data)*bits, 8))
		codec.Pack(packed, codec.View[int8](data), bits)
		return packed
	}
	return data
}

func recode[From, To codec.Element](data []byte, f func(From) To) []byte {
	from := codec.View[From](data)
	to := make([]To, len(from))
	for i, v := range from {
		to[i] = f(v)
	}
	return codec.Bytes(to)
}

// tensorOf stores floats densely, in the constant's own type.
func tensorOf(ctx context.Context, name string, c *network.Constant) (*file.Tensor, error) {
	if err := checkElem(c.Elem); err != nil {
		return nil, err
	}
	data := c.Data
	if c.Source != nil {
		t, err := slab.Whole(ctx, c.Source)
		if err == nil && t.Format != (tensor.Format{Code: c.Elem.DType()}) {
			t, err = t.Cast(c.Elem.DType())
		}
		if err != nil {
			return nil, err
		}
		data = t.Data
	}
	if data = narrowed(c.Elem, data); len(data) != codec.CeilDiv(count(c.Shape)*c.Elem.Bits(), 8) {
		return nil, fmt.Errorf("%d bytes are not %v %v", len(data), c.Elem, c.Shape)
	}
	return &file.Tensor{Name: name, Elem: int(c.Elem), Shape: c.Shape, Raw: data}, nil
}
