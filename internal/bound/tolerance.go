package bound

import (
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// unit is the relative error of one rounding to f32.
	unit = 0x1p-24
	// leastNormal is the size below which a GPU may take an f32 for zero.
	leastNormal = 0x1p-126
	// flushed covers a term lost because a GPU flushed a subnormal scale or product to zero.
	flushed = 0x1p-110
)

// tolerance returns the greatest error allowed in each element of a result that Expect has no other rule for,
// or nil if its bits are promised.
func tolerance(op ir.Op, in []*tensor.Tensor) func(i int) float64 {
	switch op := op.(type) {
	case ir.RMSNorm:
		return norm(in, op.Epsilon)
	case ir.LayerNorm:
		return norm(in, op.Epsilon)
	case ir.RoPE:
		x, head := slab.Floats(in[0]), width(in[1])
		peak := largest(slab.Floats(in[1]))
		return func(i int) float64 {
			pair := i - i%head + (i+head/2)%head
			return 4*unit*peak*(abs(x[i])+abs(x[pair])) + flushed
		}
	case ir.Activate:
		// Each function is x, or its cap, times a factor of at most 1 that comes from one exponential.
		return func(i int) float64 {
			limit := 32 * unit * max(abs(slab.Floats(in[0])[i]), float64(op.Cap))
			if op.Function == ir.Times {
				limit = 2 * unit * abs(slab.Floats(in[0])[i]) * float64(op.Cap)
			}
			if op.Gated {
				limit *= abs(slab.Floats(in[1])[i])
			}
			return limit + flushed
		}
	case ir.Scatter, ir.Fold:
		return gathered(op, in)
	case ir.Pool:
		if op.Reduction == ir.Sum {
			return gathered(op, in)
		}
		return butForFlushing
	case ir.Add, ir.Reduce:
		return butForFlushing
	case ir.Mul:
		return func(i int) float64 {
			a, b := abs(slab.Floats(in[0])[i]), abs(slab.Floats(in[1])[i])
			if min(a, b) < leastNormal {
				return a*b*(1+unit) + leastNormal
			}
			return leastNormal
		}
	}
	return nil
}

// butForFlushing is the limit of what is exact, save that either zero may stand for the other or for a subnormal.
func butForFlushing(int) float64 { return 3 * leastNormal }

// norm allows the row's sums their worst rounding, carried through to the result.
func norm(in []*tensor.Tensor, epsilon float32) func(i int) float64 {
	x, weight, n := slab.Floats(in[0]), slab.Floats(in[1]), width(in[1])
	// Kernels share a row among at least 128 threads, and then add up at most 256 parts. The square root halves an error.
	centred, chain := len(in) == 3, float64(min(n, n/128+257))
	limits := make([]float64, len(x))
	for at := 0; at < len(x); at += n {
		var mean, spread, squares float64
		for _, v := range x[at : at+n] {
			if centred {
				mean, spread = mean+float64(v)/float64(n), spread+abs(v)/float64(n)
			}
		}
		for _, v := range x[at : at+n] {
			squares += (float64(v) - mean) * (float64(v) - mean) / float64(n)
		}
		for c := range n {
			gain := abs(weight[c]) / math.Sqrt(squares+float64(epsilon))
			size := ((chain/2+16)*(abs(x[at+c])+spread) + chain*spread) * gain
			if centred {
				size += 4 * abs(slab.Floats(in[2])[c])
			}
			limits[at+c] = unit*size + flushed
		}
	}
	return func(i int) float64 { return limits[i] }
}

// largest returns the greatest finite magnitude.
func largest[T float32 | float64](values []T) (peak float64) {
	for _, v := range values {
		if a := math.Abs(float64(v)); a > peak && !math.IsInf(a, 0) {
			peak = a
		}
	}
	return peak
}

func abs(x float32) float64 { return math.Abs(float64(x)) }

func width(t *tensor.Tensor) int { return t.Shape[len(t.Shape)-1] }
