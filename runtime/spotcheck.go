package runtime

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// spotCheck holds patches of a result to their bound: the first, middle and last tokens, by the first, middle and
// last rows of weights. The whole of a large product would take the reference minutes.
func (k *kernel) spotCheck(ctx context.Context, s *ir.Step, weights, x, result *tensor.Tensor) (wrong, err error) {
	const tokens, rows = 4, 64
	l, err := weights.Layout()
	if err != nil {
		return nil, err
	}
	for _, m := range slab.Patches(k.M, tokens) {
		if k.Kind == opEmbedding {
			got, _ := result.ReadRows(m[0], m[1])
			ids := tensor.FromInt32(indices(x)[m[0]:m[1]])
			if wrong := bound.Check(s.Op, s.Staging, []*tensor.Tensor{weights, ids}, got); wrong != nil {
				return fmt.Errorf("from token %d on, %w", m[0], wrong), nil
			}
			continue
		}
		operand, _ := x.ReadRows(m[0], m[1])
		if k.x.Quantized() {
			if operand, err = reference.Eval(ir.Quantize{Format: k.x}, []*tensor.Tensor{operand}); err != nil {
				return nil, err
			}
		}
		for _, n := range slab.Patches(k.N, slab.Step(l, rows)) {
			w, err := weights.ReadRows(n[0], n[1])
			if err != nil {
				return nil, err
			}
			if wrong := bound.Check(s.Op, s.Staging, []*tensor.Tensor{operand, w}, slab.Cut(result, m, n)); wrong != nil {
				return fmt.Errorf("from token %d and output %d on, %w", m[0], n[0], wrong), nil
			}
		}
	}
	return nil, ctx.Err()
}
