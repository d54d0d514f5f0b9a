package reference

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Apply computes a term that is no argument, from its operands.
func Apply(t ir.Term, a, b, c float32) float32 {
	switch x := float64(a); t.Verb {
	case ir.Negate:
		return -a
	case ir.Magnitude:
		return float32(math.Abs(x))
	case ir.Floor:
		return float32(math.Floor(x))
	case ir.Nearest:
		return float32(math.RoundToEven(x))
	case ir.Rounded:
		return rounded(t.Type, a)
	case ir.Sqrt:
		return float32(math.Sqrt(x))
	case ir.Exp:
		return float32(math.Exp(x))
	case ir.Log:
		return float32(math.Log(x))
	case ir.Tanh:
		return float32(math.Tanh(x))
	case ir.Erf:
		return float32(math.Erf(x))
	case ir.Sigmoid:
		return float32(1 / (1 + math.Exp(-x)))
	case ir.Plus:
		return a + b
	case ir.Minus:
		return a - b
	case ir.Product:
		return a * b
	case ir.Quotient:
		return a / b
	case ir.Lesser:
		return min(a, b)
	case ir.Greater:
		return max(a, b)
	case ir.Below:
		return either(a < b, 1, 0)
	case ir.Equal:
		return either(a == b, 1, 0)
	case ir.Through:
		return a
	case ir.Power:
		return float32(math.Pow(x, float64(b)))
	case ir.Choose:
		return either(a != 0, b, c)
	}
	return t.Value
}

func either(first bool, a, b float32) float32 {
	if first {
		return a
	}
	return b
}

func rounded(to tensor.DType, x float32) float32 {
	switch to {
	case tensor.E4M3:
		return float8.E4M3.Decode(float8.E4M3.Saturate(x))
	case tensor.E5M2:
		return float8.E5M2.Decode(float8.E5M2.Saturate(x))
	}
	return to.Round(x)
}

// Truncate converts a Map's result to int32.
func Truncate(x float32) int32 {
	if math.IsNaN(float64(x)) {
		return 0
	}
	return int32(min(max(float64(x), math.MinInt32), math.MaxInt32))
}

// Terms calls visit with the value of every term, for each element of a Map's result in order, and returns that's shape.
func Terms(f ir.Formula, in []*tensor.Tensor, visit func(terms []float32)) []int {
	shape := slices.Clone(in[0].Shape)
	for _, t := range in {
		for axis, n := range t.Shape {
			shape[axis] = max(shape[axis], n)
		}
	}
	terms := make([]float32, len(f))
	eachIndex(shape, func(index []int) {
		for i, t := range f {
			if t.Verb != ir.Argument {
				var x [3]float32
				for j, at := range t.Operands() {
					x[j] = terms[at]
				}
				terms[i] = Apply(t, x[0], x[1], x[2])
				continue
			}
			x, at := in[t.A], 0
			for axis, n := range x.Shape {
				at = at*n + min(index[axis], n-1)
			}
			if terms[i] = slab.Floats(x)[at]; x.Format == ir.Index {
				terms[i] = float32(slab.Ints(x)[at])
			}
		}
		visit(terms)
	})
	return shape
}

func evaluate(op ir.Map, in []*tensor.Tensor) *tensor.Tensor {
	var results []float32
	shape := Terms(op.Formula, in, func(terms []float32) { results = append(results, terms[len(terms)-1]) })
	if !op.Int {
		return tensor.FromFloat32(results, shape...)
	}
	out := make([]int32, len(results))
	for i, x := range results {
		out[i] = Truncate(x)
	}
	return tensor.FromInt32(out, shape...)
}
