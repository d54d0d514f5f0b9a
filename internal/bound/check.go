// Package bound decides whether a kernel's result is one that correct arithmetic can give.
// docs/numerics.md derives the bounds.
package bound

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Check recomputes op on the reference from the kernel's own inputs, and reports the first element of got that is
// out of bounds. Staging is the narrower type that the kernel declares, if any.
func Check(op ir.Op, staging ir.Staging, in []*tensor.Tensor, got *tensor.Tensor) error {
	want, err := reference.Eval(op, in)
	if err != nil {
		return err
	}
	if got.Format != want.Format || !slices.Equal(got.Shape, want.Shape) {
		return fmt.Errorf("got %v %v, want %v %v", got.Format, got.Shape, want.Format, want.Shape)
	}
	limit, err := Tolerance(op, staging.Type, in)
	if err != nil {
		return err
	}
	if limit == nil && bytes.Equal(got.Data, want.Data) && bytes.Equal(got.Scales, want.Scales) && bytes.Equal(got.Zeros, want.Zeros) {
		return nil
	}
	gotPlanes, err := planes(got)
	if err != nil {
		return err
	}
	wantPlanes, err := planes(want)
	if err != nil {
		return err
	}
	for i, name := range []string{"element", "scale", "zero point"} {
		if err := Compare(gotPlanes[i], wantPlanes[i], limit); err != nil {
			return fmt.Errorf("%s %w", name, err)
		}
	}
	return nil
}

func planes(t *tensor.Tensor) (p [3][]float32, err error) {
	p[0], p[1], p[2], err = t.Unpack()
	return p, err
}

// Compare reports the first element that differs by more than its limit. A nil limit demands equal bits.
// NaN matches NaN and nothing else.
func Compare(got, want []float32, limit func(i int) float64) error {
	if len(got) != len(want) {
		return fmt.Errorf("count is %d, want %d", len(got), len(want))
	}
	for i, w := range want {
		g := got[i]
		if math.Float32bits(g) == math.Float32bits(w) || math.IsNaN(float64(g)) && math.IsNaN(float64(w)) {
			continue
		}
		if limit == nil {
			return fmt.Errorf("%d is %v (%#08x), want exactly %v (%#08x)", i, g, math.Float32bits(g), w, math.Float32bits(w))
		}
		if diff := math.Abs(float64(g) - float64(w)); !(diff <= limit(i)) || math.IsInf(diff, 0) {
			return fmt.Errorf("%d is %v, want %v ± %.3g", i, g, w, limit(i))
		}
	}
	return nil
}
