// Package bound decides whether a kernel's result is one that correct arithmetic can give.
// docs/numerics.md derives the bounds.
package bound

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Expected is what a kernel should give.
type Expected struct {
	Want *tensor.Tensor
	// Limit is the greatest error allowed in each element. It is nil if the bits are promised, and for a Map.
	Limit func(i int) float64
	// typical, if set, holds errors that the elements must keep to in the mean square.
	typical []float64
	mapped  *mapped
}

// Expect recomputes op from the kernel's own inputs. It reads weights in pieces. A Store or an Assign changes its first input.
func Expect(ctx context.Context, op ir.Op, staging ir.Staging, sources []tensor.Source) (_ *Expected, err error) {
	in, sources := make([]*tensor.Tensor, len(sources)), slices.Clone(sources)
	for i, src := range sources {
		if ir.UseOf(op, i) == ir.Weights {
			continue
		}
		if in[i], err = slab.Whole(ctx, src); err != nil {
			return nil, err
		}
		sources[i] = in[i]
	}
	e := &Expected{}
	switch op := op.(type) {
	case ir.Linear:
		return product(ctx, op, staging, in, sources[1])
	case ir.Conv:
		return conv(ctx, op, staging, in, sources[1])
	case ir.Attention:
		return expectAttention(op, staging, in)
	case ir.MatMul:
		if in[0].Format == ir.Float {
			return matMul(op, staging, in[0], in[1]), nil
		}
	case ir.Reduce:
		if op.Reduction == ir.Sum {
			return reduceSum(op, in[0]), nil
		}
	case ir.Map:
		e.mapped = &mapped{op: op, in: in}
	}
	if e.Want, err = reference.Stream(ctx, op, sources); err != nil {
		return nil, err
	}
	e.Limit = tolerance(op, in)
	return e, nil
}

// Check is Expect and then Expected.Check.
func Check(op ir.Op, staging ir.Staging, in []*tensor.Tensor, got *tensor.Tensor) error {
	e, err := Expect(context.Background(), op, staging, slab.Sources(in))
	if err != nil {
		return err
	}
	return e.Check(got)
}

// Mismatch is a result that is out of bounds.
type Mismatch struct {
	// Index is the element at fault.
	Index int
	text  string
}

func (m *Mismatch) Error() string { return m.text }

// Check reports the first element of got that is out of bounds, or that all of them together stray too far.
func (e *Expected) Check(got *tensor.Tensor) error {
	if got.Format != e.Want.Format || !slices.Equal(got.Shape, e.Want.Shape) {
		return fmt.Errorf("got %v %v, want %v %v", got.Format, got.Shape, e.Want.Format, e.Want.Shape)
	}
	if SameBits(got, e.Want) {
		return nil
	}
	if e.mapped != nil || got.Format == ir.Index {
		if err := e.checkWords(got); err != nil {
			return fmt.Errorf("element %w%s", err, place(err, got, true))
		}
		return nil
	}
	gotPlanes, err := planes(got)
	if err != nil {
		return err
	}
	wantPlanes, err := planes(e.Want)
	if err != nil {
		return err
	}
	for i, want := range wantPlanes[0] {
		if gotPlanes[0][i] == 0 && want != 0 && abs(want) < leastNormal {
			gotPlanes[0][i] = want // a GPU may flush it, even in a copy
		}
	}
	for i, name := range []string{"element", "scale", "zero point"} {
		if err := Compare(gotPlanes[i], wantPlanes[i], e.Limit); err != nil {
			return fmt.Errorf("%s %w%s", name, err, place(err, got, i == 0))
		}
	}
	if _, overall, worst := e.shares(got); overall > 1 {
		return &Mismatch{worst, fmt.Sprintf("the errors together are %.3g times what f32 sums can give: element %d is %v, want %v",
			overall, worst, slab.Floats(got)[worst], slab.Floats(e.Want)[worst])}
	}
	return nil
}

// checkWords checks a Map's result, or an int32 one, whose low bits an f32 would lose.
func (e *Expected) checkWords(got *tensor.Tensor) error {
	if e.mapped != nil {
		return e.mapped.check(got, e.Want)
	}
	for i, want := range slab.Ints(e.Want) {
		if slab.Ints(got)[i] != want {
			return &Mismatch{i, fmt.Sprintf("%d is %d, want exactly %d", i, slab.Ints(got)[i], want)}
		}
	}
	return nil
}

// place says where a wrong element lies, which tells a bad edge from a bad row.
func place(err error, t *tensor.Tensor, isElement bool) string {
	m, ok := errors.AsType[*Mismatch](err)
	if !ok || !isElement || len(t.Shape) < 2 {
		return ""
	}
	if len(t.Shape) > 2 {
		index := make([]int, len(t.Shape))
		for axis, n := range t.Shape {
			index[axis] = m.Index / ir.Count(t.Shape[axis+1:]) % n
		}
		return fmt.Sprintf(", at %v in %v", index, t.Shape)
	}
	return fmt.Sprintf(", in row %d and column %d of %d×%d", m.Index/t.Shape[1], m.Index%t.Shape[1], t.Shape[0], t.Shape[1])
}

// Share returns how much of its bounds the finite part of a result uses: above 1 it fails. It is 0 if there are none.
func (e *Expected) Share(got *tensor.Tensor) float64 {
	if e.mapped != nil {
		return e.mapped.share(got, e.Want)
	}
	each, overall, _ := e.shares(got)
	return max(each, overall)
}

// shares returns the greatest error over its limit, the root mean square of the errors over the typical ones,
// and the element that gives the first.
func (e *Expected) shares(got *tensor.Tensor) (each, overall float64, worst int) {
	if e.Limit == nil {
		return 0, 0, 0
	}
	count := 0
	for i, want := range slab.Floats(e.Want) {
		diff := math.Abs(float64(slab.Floats(got)[i]) - float64(want))
		if math.IsNaN(diff) || math.IsInf(diff, 0) {
			continue
		}
		if share := diff / e.Limit(i); share > each {
			each, worst = share, i
		}
		if count++; e.typical != nil {
			overall += diff / e.typical[i] * (diff / e.typical[i])
		}
	}
	return each, math.Sqrt(overall / float64(max(count, 1))), worst
}

// SameBits reports whether two tensors of one format and shape hold the same bytes.
func SameBits(a, b *tensor.Tensor) bool {
	return bytes.Equal(a.Data, b.Data) && bytes.Equal(a.Scales, b.Scales) && bytes.Equal(a.Zeros, b.Zeros)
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
			return &Mismatch{i, fmt.Sprintf("%d is %v (%#08x), want exactly %v (%#08x)", i, g, math.Float32bits(g), w, math.Float32bits(w))}
		}
		if diff := math.Abs(float64(g) - float64(w)); !(diff <= limit(i)) || math.IsInf(diff, 0) {
			return &Mismatch{i, fmt.Sprintf("%d is %v, want %v ± %.3g", i, g, w, limit(i))}
		}
	}
	return nil
}
