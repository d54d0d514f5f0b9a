package network

import (
	"context"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Constant is a named tensor of a network. A scalar has no axes.
type Constant struct {
	Elem  Elem
	Shape []int
	// Source holds floats, densely or packed with scales. The Elem of packed ones is F32.
	Source tensor.Source
	// Data holds integers and bools: an int64 in eight bytes, other types of over 8 bits in an int32, and the rest in a byte.
	Data []byte
	// Mutable says that runs may change it, as they do an observer's range. It is f32.
	Mutable bool
	// Literal says that an ONNX Constant node gave it, so that it is no weight.
	Literal bool
}

// Floats returns an f32 constant that shares the memory of values.
func Floats(values []float32, shape ...int) *Constant {
	return &Constant{Elem: F32, Shape: shape, Source: &tensor.Tensor{Shape: shape, Format: tensor.Format{Code: tensor.F32}, Data: codec.Bytes(values)}}
}

// Integers returns a constant of an integer type or of bools. Values wrap to the type's storage.
func Integers(elem Elem, values []int, shape ...int) *Constant {
	c := &Constant{Elem: elem, Shape: shape}
	for _, v := range values {
		for i := range elem.stored() {
			c.Data = append(c.Data, byte(v>>(8*i)))
		}
	}
	return c
}

// stored returns the bytes of Data that an element takes.
func (e Elem) stored() int {
	switch e {
	case Int64:
		return 8
	case Int32, Int16, Uint16:
		return 4
	}
	return 1
}

// IsDense reports whether the constant holds floats that are not packed. It may be nil.
func (c *Constant) IsDense() bool {
	if c == nil || c.Source == nil {
		return false
	}
	format, _ := c.Source.Describe()
	return format.Code.IsFloat()
}

// Ints returns the elements of a constant of integers or bools, and nothing for one of floats.
func (c *Constant) Ints() []int {
	size := c.Elem.stored()
	values := make([]int, len(c.Data)/size)
	for i := range values {
		for j := range size {
			values[i] |= int(c.Data[i*size+j]) << (8 * j)
		}
		if spare := 64 - 8*size; c.Elem != Uint8 {
			values[i] = values[i] << spare >> spare
		}
	}
	return values
}

// Float32 returns a copy of the elements, of any type, as f32.
func (c *Constant) Float32() ([]float32, error) {
	if c.Source != nil {
		t, err := slab.Whole(context.Background(), c.Source)
		if err != nil {
			return nil, err
		}
		return t.Float32()
	}
	ints := c.Ints()
	values := make([]float32, len(ints))
	for i, v := range ints {
		values[i] = float32(v)
	}
	return values, nil
}
