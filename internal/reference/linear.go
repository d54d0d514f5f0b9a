package reference

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func linear(ctx context.Context, op ir.Linear, in []*tensor.Tensor, weights tensor.Source) (*tensor.Tensor, error) {
	x, err := slab.Exact(nil, in[0])
	if err != nil {
		return nil, err
	}
	_, stored := weights.Describe()
	n, k := stored[0], stored[1]
	m := len(x) / k
	out := make([]float32, m*n)
	if m > 0 {
		err = slab.ExactRows(ctx, weights, m*k, func(col int, _ *tensor.Tensor, w []float64) {
			for r := range m {
				sum := dot(x[r*k:][:k], w)
				if op.Bias {
					sum += float64(slab.Floats(in[2])[col])
				}
				if op.Residual {
					sum += float64(slab.Floats(in[len(in)-1])[r*n+col])
				}
				out[r*n+col] = float32(sum)
			}
		})
	}
	shape := slices.Clone(in[0].Shape)
	shape[len(shape)-1] = n
	return tensor.FromFloat32(out, shape...), err
}

// dot keeps four sums so that each addition need not wait for the last.
func dot(a, b []float64) float64 {
	var s0, s1, s2, s3 float64
	for ; len(a) >= 4 && len(b) >= 4; a, b = a[4:], b[4:] {
		s0, s1, s2, s3 = s0+a[0]*b[0], s1+a[1]*b[1], s2+a[2]*b[2], s3+a[3]*b[3]
	}
	for i, v := range a {
		s0 += v * b[i]
	}
	return s0 + s1 + (s2 + s3)
}
