package tensor

import (
	"fmt"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
)

// DType is the encoding of one element. The zero value means none.
type DType uint8

// The encodings. Int1 to Int8 are signed: b bits hold −2ᵇ⁻¹ to 2ᵇ⁻¹−1. Int32 is for indices.
// NL4 is a 4-bit index into the table of GGUF's IQ4_NL, whose 16 integers lie closer together near zero.
const (
	Int1 DType = iota + 1
	Int2
	Int3
	Int4
	Int5
	Int6
	Int7
	Int8
	E4M3
	E5M2
	F16
	BF16
	F32
	Int32
	NL4
)

func (d DType) String() string {
	switch {
	case d == 0:
		return "none"
	case d.IsInt() || d == Int32:
		return fmt.Sprintf("int%d", d.Bits())
	case d == NL4:
		return "nl4"
	case d <= F32:
		return [...]string{"e4m3", "e5m2", "f16", "bf16", "f32"}[d-E4M3]
	}
	return fmt.Sprintf("DType(%d)", uint8(d))
}

// Bits returns the width of an element, or 0 for an unknown DType.
func (d DType) Bits() int {
	switch {
	case d.IsInt():
		return int(d)
	case d == NL4:
		return 4
	case d.IsFloat8():
		return 8
	case d == F16 || d == BF16:
		return 16
	case d == F32 || d == Int32:
		return 32
	}
	return 0
}

// IsInt reports whether d is one of Int1 to Int8.
func (d DType) IsInt() bool { return d >= Int1 && d <= Int8 }

// IsFloat8 reports whether d is E4M3 or E5M2.
func (d DType) IsFloat8() bool { return d == E4M3 || d == E5M2 }

// IsFloat reports whether d is F16, BF16 or F32.
func (d DType) IsFloat() bool { return d >= F16 && d <= F32 }

// Round returns the nearest value of F16 or BF16, ties to even. Any other DType leaves x alone.
func (d DType) Round(x float32) float32 {
	switch d {
	case F16:
		return codec.FromF16(codec.ToF16(x))
	case BF16:
		return codec.FromBF16(codec.ToBF16(x))
	}
	return x
}

func (d DType) float8() float8.Format {
	if d == E5M2 {
		return float8.E5M2
	}
	return float8.E4M3
}
