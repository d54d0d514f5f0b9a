package network

import (
	"fmt"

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
	Uint2  Elem = 25
	Int2   Elem = 26
)

// String also names those of ONNX's types that are not supported.
func (e Elem) String() string {
	names := [...]string{
		"undefined", "f32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "f16", "f64", "uint32", "uint64",
		"complex64", "complex128", "bf16", "e4m3", "e4m3fnuz", "e5m2", "e5m2fnuz", "uint4", "int4", "e2m1", "e8m0", "uint2", "int2",
	}
	if e >= 0 && int(e) < len(names) {
		return names[e]
	}
	return fmt.Sprint("number ", int32(e))
}

// Bits returns the width of an element in a file, or 0 for a type that is not supported.
func (e Elem) Bits() int {
	switch e {
	case Int2, Uint2:
		return 2
	case Int4, Uint4:
		return 4
	case Int8, Uint8, Bool, E4M3, E5M2:
		return 8
	case Int16, Uint16, F16, BF16:
		return 16
	case Int32, F32:
		return 32
	case Int64, F64:
		return 64
	}
	return 0
}

// IsFloat reports whether e is a float type of any width.
func (e Elem) IsFloat() bool {
	return e == F32 || e == F16 || e == F64 || e == BF16 || e == E4M3 || e == E5M2
}

// DType returns the encoding of a float type. All others, F64 too, are computed as f32.
func (e Elem) DType() tensor.DType {
	switch e {
	case F16:
		return tensor.F16
	case BF16:
		return tensor.BF16
	case E4M3:
		return tensor.E4M3
	case E5M2:
		return tensor.E5M2
	}
	return tensor.F32
}
