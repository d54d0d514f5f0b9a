package bound

import (
	"context"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// product computes a Linear as the reference does, but on operands staged as the kernel stages them, so that the
// bounds cover the order of summation alone. One pass over the weights gives the result and both bounds.
func product(ctx context.Context, op ir.Linear, staging ir.Staging, in []*tensor.Tensor, weights tensor.Source) (*Expected, error) {
	_, stored := weights.Describe()
	n, k := stored[0], stored[1]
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
	rounding := unit
	if staging.Type != 0 {
		rounding *= 2 // matrix units may truncate their sums
	}
	steps := float64(k + 8)
	want, worst, typical := make([]float32, len(xs)*n), make([]float64, len(xs)*n), make([]float64, len(xs)*n)
	err = slab.ExactRows(ctx, weights, 2*len(xs)*k, func(col int, packed *tensor.Tensor, values []float64) {
		w := stageWeights(packed, values, staging)
		for r, x := range xs {
			i := r*n + col
			sum, reach, magnitudes := dots(x.values, w.values)
			if w.sizes != nil {
				_, _, magnitudes = dots(x.values, w.sizes)
			}
			result, added := sum, 0.0
			if op.Bias {
				result, added = result+float64(floats(in[2])[col]), abs(floats(in[2])[col])
			}
			if op.Residual {
				result, added = result+float64(floats(in[len(in)-1])[i]), added+abs(floats(in[len(in)-1])[i])
			}
			rest := 4*unit*added + x.lost*w.peak + w.lost*x.peak + float64(k)*flushed
			want[i] = float32(result)
			worst[i] = rounding*steps*magnitudes + rest
			typical[i] = rounding*(2*math.Sqrt(steps)*magnitudes+steps*reach) + rest
		}
	})
	shape := slices.Clone(in[0].Shape)
	shape[len(shape)-1] = n
	return &Expected{Want: tensor.FromFloat32(want, shape...), Limit: func(i int) float64 { return worst[i] }, typical: typical}, err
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
