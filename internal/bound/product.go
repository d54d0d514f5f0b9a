package bound

import (
	"context"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// sums computes products as the reference does, but on operands staged as the kernel stages them, so that the bounds
// cover the order of summation alone. One pass over the operands gives the result and both bounds.
type sums struct {
	shape          []int
	rounding       float64
	want           []float32
	worst, typical []float64
}

func newSums(staging ir.Staging, shape ...int) *sums {
	count := ir.Count(shape)
	s := &sums{shape, unit, make([]float32, count), make([]float64, count), make([]float64, count)}
	if staging.Type != 0 {
		s.rounding *= 2 // matrix units may truncate their sums
	}
	return s
}

// set makes element i x·w + bias + residual.
func (s *sums) set(i int, x, w factor, bias, residual float32) {
	sum, reach, magnitudes := dots(x.values, w.values)
	if w.sizes != nil {
		_, _, magnitudes = dots(x.values, w.sizes)
	}
	k := float64(len(x.values))
	steps, rest := k+8, 4*unit*(abs(bias)+abs(residual))+x.lost*w.peak+w.lost*x.peak+k*flushed
	s.want[i] = float32(sum + float64(bias) + float64(residual))
	s.worst[i] = s.rounding*steps*magnitudes + rest
	s.typical[i] = s.rounding*(2*math.Sqrt(steps)*magnitudes+steps*reach) + rest
}

func (s *sums) expected() *Expected {
	return &Expected{Want: tensor.FromFloat32(s.want, s.shape...), Limit: func(i int) float64 { return s.worst[i] }, typical: s.typical}
}

// product bounds a Linear.
func product(ctx context.Context, op ir.Linear, staging ir.Staging, in []*tensor.Tensor, weights tensor.Source) (*Expected, error) {
	var xs []factor
	l, err := in[0].Layout()
	for r := 0; err == nil && r < l.Rows; r++ {
		var x factor
		x, err = stageInput(in[0], r, staging)
		xs = append(xs, x)
	}
	if err != nil {
		return nil, err
	}
	return multiply(ctx, op, staging, in, weights, in[0].Shape[:len(in[0].Shape)-1], [][]factor{xs})
}

// conv bounds a Conv as a Linear over each group's patches.
func conv(ctx context.Context, op ir.Conv, staging ir.Staging, in []*tensor.Tensor, weights tensor.Source) (*Expected, error) {
	x, err := slab.Exact(nil, in[0])
	if err != nil {
		return nil, err
	}
	channels, taps := width(in[0]), op.Window.Taps()
	pixels := make([]int32, len(x)/channels)
	for i := range pixels {
		pixels[i] = int32(i)
	}
	under, err := reference.Eval(ir.Unfold{Window: op.Window, Fill: -1}, []*tensor.Tensor{tensor.FromInt32(pixels, append(in[0].Shape[:3:3], 1)...)})
	if err != nil {
		return nil, err
	}
	groups, run := make([][]factor, op.Groups), channels/op.Groups
	for g := range groups {
		for patch := range slices.Chunk(slab.Ints(under), taps) {
			values := make([]float64, taps*run)
			for tap, pixel := range patch {
				if pixel >= 0 {
					copy(values[tap*run:], x[int(pixel)*channels+g*run:][:run])
				}
			}
			groups[g] = append(groups[g], stageRow(in[0], values, staging))
		}
	}
	return multiply(ctx, ir.Linear{Bias: op.Bias}, staging, in, weights, under.Shape[:3], groups)
}

// multiply gives each group of the weights' rows its own rows of x, which are laid out as leading.
func multiply(ctx context.Context, op ir.Linear, staging ir.Staging, in []*tensor.Tensor, weights tensor.Source, leading []int, groups [][]factor) (*Expected, error) {
	_, stored := weights.Describe()
	n, k := stored[0], stored[1]
	out := newSums(staging, append(slices.Clone(leading), n)...)
	err := slab.ExactRows(ctx, weights, 2*len(groups[0])*k, func(col int, packed *tensor.Tensor, values []float64) {
		w := stageWeights(packed, values, staging)
		for r, x := range groups[col/(n/len(groups))] {
			var bias, residual float32
			if op.Bias {
				bias = slab.Floats(in[2])[col]
			}
			if op.Residual {
				residual = slab.Floats(in[len(in)-1])[r*n+col]
			}
			out.set(r*n+col, x, w, bias, residual)
		}
	})
	return out.expected(), err
}

// dots returns Σ a·b, the greatest size that the sum has at the end of any 64 terms, and Σ |a·b|.
func dots(a, b []float64) (sum, reach, magnitudes float64) {
	for len(a) > 0 {
		run := min(len(a), 64)
		x, y := a[:run], b[:run]
		var odd, oddMagnitudes float64
		for ; len(x) >= 2 && len(y) >= 2; x, y = x[2:], y[2:] {
			p, q := x[0]*y[0], x[1]*y[1]
			sum, odd, magnitudes, oddMagnitudes = sum+p, odd+q, magnitudes+math.Abs(p), oddMagnitudes+math.Abs(q)
		}
		if len(x) > 0 {
			odd, oddMagnitudes = odd+x[0]*y[0], oddMagnitudes+math.Abs(x[0]*y[0])
		}
		sum, magnitudes, a, b = sum+odd, magnitudes+oddMagnitudes, a[run:], b[run:]
		reach = max(reach, math.Abs(sum))
	}
	return sum, reach, magnitudes
}
