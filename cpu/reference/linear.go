package reference

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/parallel"
	"github.com/vkquant/vkquant/tensor"
)

func linear(op ir.Linear, in []*tensor.Tensor) (*tensor.Tensor, error) {
	x, err := exact(nil, in[0])
	if err != nil {
		return nil, err
	}
	n, k := in[1].Shape[0], in[1].Shape[1]
	m := len(x) / k
	out := make([]float32, m*n)
	err = parallel.Ranges(n, m*k, func(lo, hi int) error {
		var w []float64
		for col := lo; col < hi && m > 0; col++ {
			packed, err := row(in[1], col)
			if err != nil {
				return err
			}
			if w, err = exact(w[:0], packed); err != nil {
				return err
			}
			for r := range m {
				sum := dot(x[r*k:][:k], w)
				if op.Bias {
					sum += float64(floats(in[2])[col])
				}
				if op.Residual {
					sum += float64(floats(in[len(in)-1])[r*n+col])
				}
				out[r*n+col] = float32(sum)
			}
		}
		return nil
	})
	shape := slices.Clone(in[0].Shape)
	shape[len(shape)-1] = n
	return tensor.FromFloat32(out, shape...), err
}

// exact appends t's values to dst without rounding them: float64 holds any scale × (code − zero).
func exact(dst []float64, t *tensor.Tensor) ([]float64, error) {
	codes, scales, zeros, err := t.Unpack()
	if err != nil {
		return nil, err
	}
	dst = slices.Grow(dst, len(codes))
	if !t.Format.Quantized() {
		for _, v := range codes {
			dst = append(dst, float64(v))
		}
		return dst, nil
	}
	l, _ := t.Layout()
	for r := range l.Rows {
		for g := range l.Grid.Cols {
			block := r/l.Block.Rows*l.Grid.Cols + g
			for _, code := range codes[r*l.Cols:][g*l.Block.Cols : min((g+1)*l.Block.Cols, l.Cols)] {
				dst = append(dst, float64(code-zeros[block])*float64(scales[block]))
			}
		}
	}
	return dst, nil
}

// dot keeps two sums so that each addition need not wait for the last.
func dot(a, b []float64) float64 {
	var even, odd float64
	b = b[:len(a)]
	for i := 1; i < len(a); i += 2 {
		even += a[i-1] * b[i-1]
		odd += a[i] * b[i]
	}
	if len(a)%2 == 1 {
		even += a[len(a)-1] * b[len(a)-1]
	}
	return even + odd
}
