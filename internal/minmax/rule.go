// Package minmax turns floats into codes from the range of each block. It is the arithmetic behind both
// weight quantization and the reference device's dynamic activation quantization; docs/numerics.md states it.
package minmax

import (
	"math"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/tensor"
)

// Range is the least and greatest value of a block, widened to include zero. A NaN makes both NaN.
type Range struct{ Lo, Hi float32 }

// Include widens the range to cover values.
func (r *Range) Include(values []float32) {
	// Magnitudes order as their bits do, with NaN above all, and integer maxima need no branch.
	lo, hi := math.Float32bits(r.Lo)&^signBit, math.Float32bits(r.Hi)&^signBit
	for _, v := range values {
		bits := math.Float32bits(v)
		negative := uint32(int32(bits) >> 31)
		lo, hi = max(lo, bits&negative&^signBit), max(hi, bits&^negative)
	}
	if max(lo, hi) > infinityBits {
		lo, hi = nanBits, nanBits
	}
	r.Lo, r.Hi = -math.Float32frombits(lo), math.Float32frombits(hi)
}

func (r Range) amax() float32 { return max(-r.Lo, r.Hi) }

const (
	signBit      = 1 << 31
	infinityBits = 0x7F800000
	nanBits      = 0x7FC00000
)

// Finite reports whether x is neither NaN nor infinite.
func Finite(x float32) bool { return math.Float32bits(x)&^signBit < infinityBits }

// FirstNotFinite returns the index of the first NaN or infinity, or −1.
func FirstNotFinite(values []float32) int {
	i := 0
	for rest := values; len(rest) >= 4; rest, i = rest[4:], i+4 {
		// Anything but a finite number, times 0, is NaN.
		if rest[0]*0+rest[1]*0+(rest[2]*0+rest[3]*0) != 0 {
			break
		}
	}
	for ; i < len(values); i++ {
		if !Finite(values[i]) {
			return i
		}
	}
	return -1
}

// Rule is a way to quantize to a format.
type Rule struct {
	Format tensor.Format
	// Narrow keeps symmetric integer codes within ±(2ᵇ⁻¹−1), so that negating one cannot overflow.
	Narrow bool
	// Scale, if not 0, is the scale of every finite block, and Zero its zero point.
	Scale float32
	Zero  int8
	// PowerOfTwo rounds a float8 multiplier down to one.
	PowerOfTwo bool
	// AbsMax gives the greatest symmetric integer code to the greatest magnitude, as Paddle does.
	AbsMax bool
	// Floor raises the least scale of integer codes.
	Floor float32
}

// Activations returns the rule for dynamic quantization to format.
func Activations(format tensor.Format) Rule {
	return Rule{Format: format, Narrow: format.Code.IsInt() && format.Shift == tensor.Symmetric}
}

// params is one block's stored scale and zero point, and the multiplier that makes its codes.
type params struct{ scale, zero, multiplier float32 }

// Limits returns the values of the least and the greatest code.
func (r Rule) Limits() (least, greatest float32) {
	if r.Format.Code.IsFloat8() {
		return -r.float8().Max(), r.float8().Max()
	}
	half := float32(int(1) << (r.Format.Code.Bits() - 1))
	if r.Narrow {
		return 1 - half, half - 1
	}
	return -half, half - 1
}

// Steps returns how many integer steps span a range, or its greatest magnitude if the codes are symmetric.
func (r Rule) Steps() float32 {
	least, greatest := r.Limits()
	switch {
	case r.Format.Shift == tensor.ZeroPoint:
		return greatest - least
	case r.AbsMax:
		return greatest
	}
	return (greatest - least) / 2
}

// LeastScale returns the floor under the scales of integer codes.
func (r Rule) LeastScale() float32 {
	if r.Format.Model == tensor.F16 {
		return max(0x1p-14, r.Floor)
	}
	return max(0x1p-126, r.Floor)
}

func (r Rule) float8() float8.Format {
	if r.Format.Code == tensor.E5M2 {
		return float8.E5M2
	}
	return float8.E4M3
}

func (r Rule) choose(span Range) params {
	if r.Scale != 0 && !(Finite(span.Lo) && Finite(span.Hi)) {
		return params{scale: float32(math.NaN())}
	}
	if r.Scale != 0 {
		return params{scale: r.Scale, zero: float32(r.Zero), multiplier: 1 / r.Scale}
	}
	if r.Format.Code.IsFloat8() {
		return r.chooseFloat8(span)
	}
	model, stored := r.Format.Model, r.Format.Scale
	least, greatest := r.Limits()
	var p params
	if r.Format.Shift == tensor.ZeroPoint {
		p.scale = max(model.Round(model.Round(span.Hi-span.Lo)/r.Steps()), r.LeastScale())
		p.zero = min(max(least-nearest(model.Round(span.Lo/p.scale)), least), greatest)
	} else {
		p.scale = max(model.Round(span.amax()/r.Steps()), r.LeastScale())
	}
	p.scale = stored.Round(p.scale)
	p.multiplier = stored.Round(1 / p.scale)
	return p
}

func (r Rule) chooseFloat8(span Range) params {
	multiplier := r.float8().Scale(span.amax())
	if r.PowerOfTwo {
		multiplier = float8.PowerOfTwo(multiplier)
	}
	p := params{scale: 1 / multiplier, multiplier: multiplier}
	if r.Format.Scale != tensor.F32 {
		// The codes must suit the scale that is stored, and an f16 one must not vanish.
		p.scale = r.Format.Scale.Round(p.scale)
		if p.scale == 0 {
			p.scale = 0x1p-24
		}
		p.multiplier = 1 / p.scale
	}
	return p
}

// encode writes the codes of values, one a byte.
func (r Rule) encode(codes []int8, values []float32, p params) {
	codes = codes[:len(values)]
	if r.Format.Code.IsFloat8() {
		format := r.float8()
		for i, v := range values {
			codes[i] = int8(format.Saturate(float32(v * p.multiplier)))
		}
		return
	}
	// PyTorch multiplies in the common type of weight and scale.
	product := tensor.F32
	if r.Format.Scale == r.Format.Model {
		product = r.Format.Model
	}
	least, greatest := r.Limits()
	for i, v := range values {
		q := float32(v * p.multiplier)
		if product != tensor.F32 {
			q = product.Round(q)
		}
		switch q = nearest(q) + p.zero; {
		case q >= least && q <= greatest:
			codes[i] = int8(q)
		case q < least:
			codes[i] = int8(least)
		case q > greatest:
			codes[i] = int8(greatest)
		default: // 0 × ∞, after an f16 scale underflowed: PyTorch converts the NaN to 0
			codes[i] = 0
		}
	}
}

// nearest rounds to an integer, ties to even. It is exact below 2²², far beyond any code.
func nearest(x float32) float32 {
	const anchor = 0x1.8p23
	return float32(x+anchor) - anchor
}
