package gpu

import (
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

// awkward returns floats of both signs round each edge of f32 and the narrower types, and then random ones.
// A quick run takes every third.
func (s *sheet) awkward() (bits []uint32) {
	for _, exponent := range []uint32{0, 1, 2, 24, 26, 27, 63, 64, 102, 103, 110, 113, 117, 121, 126, 127, 128, 135, 142, 149, 150, 151, 157, 158, 190, 254, 255} {
		for _, digits := range []uint32{0, 1, 0x400000, 0x7FFFFF, s.Uint32N(1 << 23), s.Uint32N(1<<11) << 12} {
			bits = append(bits, exponent<<23|digits, 1<<31|exponent<<23|digits)
		}
	}
	for range 100 {
		bits = append(bits, s.Uint32(), math.Float32bits(float32(4*s.NormFloat64())))
	}
	if !testenv.Full() {
		for i := range len(bits) / 3 {
			bits[i] = bits[3*i]
		}
		return bits[:len(bits)/3]
	}
	return bits
}

// everyPair adds a Map that gives each expression of each pair of the values.
func (s *sheet) everyPair(bits []uint32, exprs ...*ir.Expr) {
	choices, e := make([]float32, len(exprs)), exprs[0]
	for i := 1; i < len(exprs); i++ {
		choices[i], e = float32(i), ir.Arg(2).Do(ir.Equal, ir.Num(float32(i))).Do(ir.Choose, exprs[i], e)
	}
	s.do(ir.Map{Formula: e.Formula()}, s.constant(fromBits(bits, 1, len(bits), 1)), s.constant(fromBits(bits, 1, 1, len(bits))),
		s.constant(tensor.FromFloat32(choices, len(exprs), 1, 1)))
}

func TestExactVerbsKeepEveryBit(t *testing.T) {
	d, s := open(t, Options{unchecked: true}), newSheet(t)
	a, b, bits := ir.Arg(0), ir.Arg(1), s.awkward()
	s.everyPair(bits, a.Add(b), a.Sub(b), a.Mul(b), a.Div(b), a.Mul(a).Add(b), a.Do(ir.Lesser, b), a.Do(ir.Greater, b),
		a.Do(ir.Below, b), a.Do(ir.Equal, b), a.Do(ir.Choose, b, a.Do(ir.Through, b)))
	s.everyPair(bits, a.Do(ir.Negate), a.Do(ir.Magnitude), a.Do(ir.Floor), a.Do(ir.Nearest),
		a.As(tensor.F16), a.As(tensor.BF16), a.As(tensor.E4M3), a.As(tensor.E5M2))
	x := s.constant(fromBits(bits, len(bits)))
	s.do(ir.Map{Formula: a.Formula()}, s.do(ir.Map{Formula: a.Formula(), Int: true}, x))
	s.do(ir.Map{Formula: a.Formula()}, s.ints(1<<31, 1000))
	for _, scale := range []float32{0x1p-120, 0.3, 0x1p120} {
		s.do(ir.Decode{}, s.do(ir.Encode{Scale: scale, Zero: 7, Lo: -100, Hi: 127}, x))
	}
	s.run(d, sameBits)
}

func TestAFormulaMayHaveMoreNumbersThanArePushed(t *testing.T) {
	d, s, e := open(t, Options{unchecked: true}), newSheet(t), ir.Arg(0)
	for i := range pushedNumbers + 2 {
		e = e.Do(ir.Greater, ir.Num(float32(i)/4-9))
	}
	negativeNaN := math.Float32frombits(0xFFC00001)
	e = e.Do(ir.Greater, ir.Num(float32(math.Inf(-1)))).Do(ir.Choose, e, ir.Num(negativeNaN))
	s.do(ir.Map{Formula: e.Formula()}, s.floats(100))
	s.run(d, sameBits)
}

func TestFunctionsKeepTheirRelativeAccuracy(t *testing.T) {
	d, s := open(t, Options{unchecked: true}), newSheet(t)
	a, bits := ir.Arg(0), s.awkward()
	s.everyPair(bits, a.Do(ir.Sqrt), a.Do(ir.Exp), a.Do(ir.Log), a.Do(ir.Tanh), a.Do(ir.Erf), a.Do(ir.Sigmoid), a.Do(ir.Power, ir.Arg(1)))
	s.run(d, func(step *ir.Step, in []*tensor.Tensor, got *tensor.Tensor) error {
		values, want := oracle.Floats(got), oracle.Floats(oracle.Must(reference.Eval(step.Op, in))(t))
		for i, v := range values {
			if !math.IsInf(float64(want[i]), 0) { // an error within the bound may overflow
				values[i] = min(max(v, -math.MaxFloat32), math.MaxFloat32)
			}
		}
		return bound.Compare(values, want, func(i int) float64 {
			size, roundings := math.Abs(float64(want[i])), 16.0
			if i >= 6*len(bits)*len(bits) && size > 0 { // a power's exponent magnifies the logarithm's error
				roundings += 8 * math.Abs(math.Log(size))
			}
			return roundings*0x1p-24*size + 0x1p-126
		})
	})
}

// A multiplier just below a power of two goes up to it, by a margin that depends on the power.
func TestScalesThatArePowersOfTwo(t *testing.T) {
	d, s := open(t, Options{unchecked: true}), newSheet(t)
	peaks := []uint32{0, 0x7F800000}
	for exponent := -42; exponent < 119; exponent++ {
		for units := range uint32(50) {
			peaks = append(peaks, math.Float32bits(float32(math.Ldexp(448, exponent)))+units-1)
		}
	}
	x := s.constant(fromBits(peaks, len(peaks), 1))
	s.do(ir.Quantize{Format: quantized(tensor.E4M3, byRow, tensor.Symmetric), PowerOfTwo: true}, x)
	s.do(ir.Reshape{Shape: []int{len(peaks)}}, x)
	s.run(d, sameBits)
}
