package tune

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// The size of a patch of a product. The whole would take the reference minutes.
const patchTokens, patchOutputs = 4, 32

// checkStep holds a step's result to its bound, on the inputs that the device gave it. Of a product, a conv or an attention
// it takes the first, middle and last patches, and the one in which it strays furthest from the first right variant.
func (r *run) checkStep(ctx context.Context, s *ir.Step, probe ir.Probe) (wrong, err error) {
	if s.Output.Buffer == nil && s.Output.Elements(r.call.Sizes) == 0 {
		return nil, nil
	}
	got, err := probe.Read(s.Output)
	if err != nil {
		return nil, err
	}
	in := make([]tensor.Source, len(s.Inputs))
	for i, v := range s.Inputs {
		if in[i] = v.Source; v.Source == nil {
			if in[i], err = probe.Read(v); err != nil {
				return nil, err
			}
		}
	}
	var patches func(context.Context, *ir.Step, []tensor.Source, *tensor.Tensor, int) (wrong, err error)
	switch s.Op.(type) {
	case ir.Linear:
		patches = r.checkProduct
	case ir.Attention:
		patches = checkAttention
	case ir.Conv:
		patches = r.checkConv
	case ir.MatMul:
		patches = checkMatMul
	}
	if patches == nil || got.Format != ir.Float {
		return check(ctx, s.Op, s.Staging, in, got)
	}
	values := codec.View[float32](got.Data)
	if wrong, err = patches(ctx, s, in, got, furthest(values, r.results[s.Name])); wrong != nil || err != nil {
		return wrong, err
	}
	// NaN passes for NaN, whatever the kernel does.
	if minmax.FirstNotFinite(values) >= 0 {
		return nil, errors.New("its inputs are not finite, so nothing can be checked: `vkquant compare` finds the cause")
	}
	if r.results[s.Name] == nil {
		r.results[s.Name] = values
	}
	return nil, nil
}

func check(ctx context.Context, op ir.Op, staging ir.Staging, in []tensor.Source, got *tensor.Tensor) (wrong, err error) {
	expected, err := bound.Expect(ctx, op, staging, in)
	if err != nil {
		return nil, err
	}
	return expected.Check(got), nil
}

// furthest returns the index of a value that is not finite, or else of that which differs most from known, if any.
func furthest(values, known []float32) (at int) {
	if i := minmax.FirstNotFinite(values); i >= 0 {
		return i
	}
	most := 0.0
	for i, v := range known {
		if diff := math.Abs(float64(values[i] - v)); diff > most {
			at, most = i, diff
		}
	}
	return at
}

// weightRows names a patch of weights, which is read once: its source may have to quantize it.
type weightRows struct {
	name string
	span [2]int
}

func (t *Tuner) readWeights(v *ir.Value, src tensor.Source, span [2]int) (w *tensor.Tensor, err error) {
	if v.Source == nil { // it was computed, and may differ in the next run
		return slab.Read(src, span[0], span[1])
	}
	key := weightRows{v.Name, span}
	if t.weights == nil {
		t.weights = map[weightRows]*tensor.Tensor{}
	}
	if t.weights[key] == nil {
		t.weights[key], err = slab.Read(src, span[0], span[1])
	}
	return t.weights[key], err
}

func (r *run) checkProduct(ctx context.Context, s *ir.Step, in []tensor.Source, got *tensor.Tensor, suspect int) (wrong, err error) {
	op, cols := s.Op.(ir.Linear), s.Output.Layout.Cols
	rows := s.Output.Rows(r.call.Sizes)
	tokens, outputs := slab.Step(s.Inputs[0].Layout, patchTokens), slab.Step(s.Inputs[1].Layout, patchOutputs)
	// The bias and the residual are cut as the result is.
	addends := make([]*tensor.Tensor, len(in)-2)
	for i := range addends {
		if addends[i], err = slab.Whole(ctx, in[2+i]); err != nil {
			return nil, err
		}
	}
	for _, m := range slab.Patches(rows, tokens, suspect/cols) {
		x, err := slab.Read(in[0], m[0], m[1])
		if err != nil {
			return nil, err
		}
		for _, n := range slab.Patches(cols, outputs, suspect%cols) {
			w, err := r.readWeights(s.Inputs[1], in[1], n)
			if err != nil {
				return nil, err
			}
			operands := []tensor.Source{x, w}
			if op.Bias {
				operands = append(operands, slab.Cut(addends[0], [2]int{0, 1}, n))
			}
			if op.Residual {
				operands = append(operands, slab.Cut(addends[len(addends)-1], m, n))
			}
			if wrong, err = check(ctx, s.Op, s.Staging, operands, slab.Cut(got, m, n)); wrong != nil {
				return fmt.Errorf("from token %d and output %d on, %w", m[0], n[0], wrong), nil
			} else if err != nil {
				return nil, err
			}
		}
	}
	return nil, nil
}

func checkAttention(ctx context.Context, s *ir.Step, in []tensor.Source, got *tensor.Tensor, suspect int) (wrong, err error) {
	const q, firsts, lengths = 0, 4, 5
	whole := make([]*tensor.Tensor, len(in))
	for i := range in {
		if whole[i], err = slab.Whole(ctx, in[i]); err != nil {
			return nil, err
		}
	}
	cols := s.Output.Layout.Cols
	for _, m := range slab.Patches(got.Shape[0], 1, suspect/cols) {
		one := slices.Clone(whole)
		one[q] = slab.Cut(whole[q], m, [2]int{0, cols})
		for _, i := range []int{firsts, lengths} {
			one[i] = tensor.FromInt32(codec.View[int32](whole[i].Data)[m[0]:m[1]])
		}
		if wrong, err = check(ctx, s.Op, s.Staging, slab.Sources(one), slab.Cut(got, m, [2]int{0, cols})); wrong != nil {
			return fmt.Errorf("at token %d, %w", m[0], wrong), nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, nil
}
