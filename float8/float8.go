// Package float8 converts between float32 and the two 8-bit float formats, and chooses their scales.
// Casts give the bits of PyTorch 2.13, and scales those of torchao's float8 package.
package float8

import "math"

// Format is an 8-bit float encoding.
type Format uint8

const (
	// E4M3 is PyTorch's float8_e4m3fn: it peaks at 448 and has no infinity. 0x7F and 0xFF are NaN.
	E4M3 Format = iota
	// E5M2 is the top byte of an IEEE half: it peaks at 57344 and has infinities.
	E5M2
)

const (
	signBit  = 0x80
	nanCode  = 0x7F
	e5m2Inf  = 0x7C
	f32Inf   = 0x7F800000
	f32Digit = 23
)

func (f Format) String() string {
	if f == E5M2 {
		return "e5m2"
	}
	return "e4m3"
}

// Max returns the largest finite value.
func (f Format) Max() float32 {
	if f == E5M2 {
		return 57344
	}
	return 448
}

// fields returns the mantissa width, the exponent bias and the code of Max.
func (f Format) fields() (digits, bias, largest uint32) {
	if f == E5M2 {
		return 2, 15, 0x7B
	}
	return 3, 7, 0x7E
}

// Decode returns the exact value of a code.
func (f Format) Decode(code byte) float32 {
	digits, bias, largest := f.fields()
	magnitude := uint32(code &^ signBit)
	var bits uint32
	switch {
	case f == E5M2 && magnitude == e5m2Inf:
		bits = f32Inf
	case magnitude > largest:
		bits = f32Inf | 1<<(f32Digit-1)
	case magnitude < 1<<digits:
		least := math.Float32frombits((128 - bias - digits) << f32Digit)
		bits = math.Float32bits(float32(magnitude) * least)
	default:
		bits = magnitude<<(f32Digit-digits) + (127-bias)<<f32Digit
	}
	return math.Float32frombits(bits | uint32(code&signBit)<<24)
}

// Cast rounds x to the nearest code, ties to even. On overflow E5M2 gives infinity and E4M3 its largest value.
func (f Format) Cast(x float32) byte {
	if f == E5M2 {
		return f.encode(x, e5m2Inf)
	}
	return f.Saturate(x)
}

// Saturate is Cast after clamping to ±Max. Infinities saturate and NaN stays NaN.
func (f Format) Saturate(x float32) byte {
	_, _, largest := f.fields()
	return f.encode(x, largest)
}

func (f Format) encode(x float32, overflow uint32) byte {
	digits, bias, _ := f.fields()
	bits := math.Float32bits(x)
	sign, magnitude := byte(bits>>24)&signBit, bits&^(1<<31)
	switch {
	case magnitude > f32Inf:
		return sign | nanCode
	case magnitude < (128-bias)<<f32Digit:
		// Adding a float whose last place is the least subnormal makes the processor round to that grid.
		anchor := (128 - bias - digits + f32Digit) << f32Digit
		return sign | byte(math.Float32bits(math.Float32frombits(magnitude)+math.Float32frombits(anchor))-anchor)
	}
	dropped := f32Digit - digits
	magnitude += 1<<(dropped-1) - 1 + magnitude>>dropped&1
	return sign | byte(min(magnitude>>dropped-(127-bias)<<digits, overflow))
}
