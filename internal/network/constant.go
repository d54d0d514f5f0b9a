package network

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Elem is the type of a value's elements, numbered as in ONNX.
type Elem int32

// The element types.
const (
	F32    Elem = 1
	Uint8  Elem = 2
	Int8   Elem = 3
	Uint16 Elem = 4
	Int16  Elem = 5
	Int32  Elem = 6
	Int64  Elem = 7
	Bool   Elem = 9
	F16    Elem = 10
	F64    Elem = 11
	BF16   Elem = 16
	E4M3   Elem = 17
	E5M2   Elem = 19
	Uint4  Elem = 21
	Int4   Elem = 22
)

func (e Elem) String() string {
	names := map[Elem]string{
		F32: "f32", Uint8: "uint8", Int8: "int8", Uint16: "uint16", Int16: "int16", Int32: "int32", Int64: "int64", Bool: "bool",
		F16: "f16", F64: "f64", BF16: "bf16", E4M3: "e4m3", E5M2: "e5m2", Uint4: "uint4", Int4: "int4",
	}
	if name, ok := names[e]; ok {
		return name
	}
	return fmt.Sprintf("element type %d", int32(e))
}

// IsFloat reports whether e is a float type of any width.
func (e Elem) IsFloat() bool {
	return e == F32 || e == F16 || e == F64 || e == BF16 || e == E4M3 || e == E5M2
}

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

// Float32 returns the elements, of any type, as f32. The caller must not change them.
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
