package kernel

import (
	"math"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Verb fills dst from as many operands as it takes, none of which may overlap dst. An operand of one element is repeated.
type Verb = func(dst, a, b, c []float32)

// indexMask keeps an index within an operand that may be repeated.
func indexMask(x []float32) int {
	if len(x) == 1 {
		return 0
	}
	return -1
}

func unary(f func(a float32) float32) Verb {
	return func(dst, a, _, _ []float32) {
		mask := indexMask(a)
		for i := range dst {
			dst[i] = f(a[i&mask])
		}
	}
}

func double(f func(float64) float64) Verb {
	return unary(func(a float32) float32 { return float32(f(float64(a))) })
}

func pairwise(f func(a, b float32) float32) Verb {
	return func(dst, a, b, _ []float32) {
		aMask, bMask := indexMask(a), indexMask(b)
		for i := range dst {
			dst[i] = f(a[i&aMask], b[i&bMask])
		}
	}
}

func truth(holds bool) float32 {
	if holds {
		return 1
	}
	return 0
}

func through(dst, a, _, _ []float32) {
	for n := copy(dst, a); n < len(dst); n *= 2 {
		copy(dst[n:], dst[:n])
	}
}

func choose(dst, a, b, c []float32) {
	aMask, bMask, cMask := indexMask(a), indexMask(b), indexMask(c)
	for i := range dst {
		if dst[i] = c[i&cMask]; a[i&aMask] != 0 {
			dst[i] = b[i&bMask]
		}
	}
}

func power(a, b float32) float32 { return float32(math.Pow(float64(a), float64(b))) }

func fromInt(a float32) float32 { return float32(int32(math.Float32bits(a))) }

// Truncate returns the bits of the int32 that a Map makes of a.
func Truncate(a float32) float32 {
	if math.IsNaN(float64(a)) {
		return 0
	}
	return math.Float32frombits(uint32(int32(min(max(float64(a), math.MinInt32), math.MaxInt32))))
}

func (s *Set) goVerbs() {
	s.Verbs = [...]Verb{
		ir.Negate:    unary(func(a float32) float32 { return -a }),
		ir.Magnitude: double(math.Abs), ir.Floor: double(math.Floor), ir.Nearest: double(math.RoundToEven), ir.Sqrt: double(math.Sqrt),
		ir.Exp: double(math.Exp), ir.Log: double(math.Log), ir.Tanh: double(math.Tanh), ir.Erf: double(math.Erf),
		ir.Sigmoid:  double(func(a float64) float64 { return 1 / (1 + math.Exp(-a)) }),
		ir.Plus:     pairwise(func(a, b float32) float32 { return a + b }),
		ir.Minus:    pairwise(func(a, b float32) float32 { return a - b }),
		ir.Product:  pairwise(func(a, b float32) float32 { return a * b }),
		ir.Quotient: pairwise(func(a, b float32) float32 { return a / b }),
		ir.Lesser:   pairwise(func(a, b float32) float32 { return min(a, b) }),
		ir.Greater:  pairwise(func(a, b float32) float32 { return max(a, b) }),
		ir.Below:    pairwise(func(a, b float32) float32 { return truth(a < b) }),
		ir.Equal:    pairwise(func(a, b float32) float32 { return truth(a == b) }),
		ir.Through:  through, ir.Power: pairwise(power), ir.Choose: choose,
	}
	s.Round[tensor.E4M3] = unary(func(a float32) float32 { return float8.E4M3.Decode(float8.E4M3.Saturate(a)) })
	s.Round[tensor.E5M2] = unary(func(a float32) float32 { return float8.E5M2.Decode(float8.E5M2.Saturate(a)) })
	s.Round[tensor.F16], s.Round[tensor.BF16] = unary(tensor.F16.Round), unary(tensor.BF16.Round)
	s.FromInt, s.ToInt = unary(fromInt), unary(Truncate)
}

// Grid is a matrix within each of two slices, whose rows lie a stride apart. It is an alias because the assembly's
// stubs spell it out.
type Grid = struct{ Rows, Cols, DstStride, SrcStride int }

func eachRow(dst, src []float32, g Grid, do func(dst, src []float32)) {
	for r := range g.Rows {
		do(dst[r*g.DstStride:][:g.Cols], src[r*g.SrcStride:][:g.Cols])
	}
}

func combineSum(dst, src []float32, g Grid) {
	eachRow(dst, src, g, func(dst, src []float32) { add(dst, dst, src) })
}

func combineGreatest(dst, src []float32, g Grid) {
	eachRow(dst, src, g, func(dst, src []float32) {
		for i, v := range src {
			dst[i] = max(dst[i], v)
		}
	})
}

func combineLeast(dst, src []float32, g Grid) {
	eachRow(dst, src, g, func(dst, src []float32) {
		for i, v := range src {
			dst[i] = min(dst[i], v)
		}
	})
}

func mulAdd(dst, src, w []float32, g Grid) {
	eachRow(dst, src, g, func(dst, src []float32) {
		for i, v := range src {
			dst[i] += float32(v * w[i])
		}
	})
}

func rescale(dst, src, scales, bias []float32, g Grid) {
	eachRow(dst, src, g, func(dst, src []float32) {
		for i, v := range src {
			dst[i] = float32(v*scales[i]) + bias[i]
		}
	})
}

func rescaleInts(dst, src, scales, bias []float32, g Grid) {
	eachRow(dst, src, g, func(dst, src []float32) {
		for i, v := range ints(src) {
			dst[i] = float32(float32(v)*scales[i]) + bias[i]
		}
	})
}

func flip(dst, src []float32, g Grid) {
	for r := range g.Rows {
		for c, v := range src[r*g.SrcStride:][:g.Cols] {
			dst[c*g.DstStride+r] = v
		}
	}
}
