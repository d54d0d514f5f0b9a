package tune

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// checkConv takes as a patch one row of one image of the result.
func (r *run) checkConv(ctx context.Context, s *ir.Step, in []tensor.Source, got *tensor.Tensor, suspect int) (wrong, err error) {
	op, x, rows := s.Op.(ir.Conv), s.Inputs[0].Shape, got.Shape[1]
	if in[1], err = r.readWeights(s.Inputs[1], in[1], [2]int{0, s.Inputs[1].Layout.Rows}); err != nil {
		return nil, err
	}
	for _, line := range slab.Patches(got.Shape[0]*rows, 1, suspect/ir.Count(got.Shape[2:])) {
		image, row, band := line[0]/rows, line[0]%rows, op
		top := row*op.Window.Stride[0] - op.Window.Before[0]
		bottom := top + (op.Window.Size[0]-1)*op.Window.Dilation[0] + 1
		lo, hi, places := max(top, 0), min(bottom, x[1]), 1
		if lo < hi {
			band.Window.Before[0], band.Window.After[0] = lo-top, bottom-hi
		} else { // the row sees only padding, and no image is empty
			lo, hi, row, places = 0, x[1], 0, rows
		}
		pixels, err := imageRows(in[0], image, lo, hi)
		if err != nil {
			return nil, err
		}
		result, err := imageRows(got, image, row, row+places)
		if err != nil {
			return nil, err
		}
		if wrong, err = check(ctx, band, s.Staging, append([]tensor.Source{pixels}, in[1:]...), result); wrong != nil {
			return fmt.Errorf("from row %d of image %d on, %w", row, image, wrong), nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// imageRows returns rows lo to hi−1 of one of the images, as an image.
func imageRows(images tensor.Source, image, lo, hi int) (*tensor.Tensor, error) {
	_, shape := images.Describe()
	t, err := slab.Read(images, (image*shape[1]+lo)*shape[2], (image*shape[1]+hi)*shape[2])
	if err == nil {
		t.Shape = []int{1, hi - lo, shape[2], shape[3]}
	}
	return t, err
}

// checkMatMul takes patches of the first, middle and last matrices, and of the suspect's.
func checkMatMul(ctx context.Context, s *ir.Step, in []tensor.Source, got *tensor.Tensor, suspect int) (wrong, err error) {
	op := s.Op.(ir.MatMul)
	batch, m, k, n := op.Sides(s.Inputs[0].Shape, s.Inputs[1].Shape)
	a, err := slab.Whole(ctx, in[0])
	if err != nil {
		return nil, err
	}
	b, err := slab.Whole(ctx, in[1])
	if err != nil {
		return nil, err
	}
	for _, at := range slab.Patches(batch, 1, suspect/(m*n)) {
		for _, rows := range slab.Patches(m, patchTokens, suspect/n%m) {
			for _, cols := range slab.Patches(n, patchOutputs, suspect%n) {
				operands := []tensor.Source{part(a, at[0], rows, [2]int{0, k}, op.TransposeA), part(b, at[0], [2]int{0, k}, cols, op.TransposeB)}
				if wrong, err = check(ctx, ir.MatMul{}, s.Staging, operands, part(got, at[0], rows, cols, false)); wrong != nil {
					return fmt.Errorf("from row %d and column %d of matrix %d on, %w", rows[0], cols[0], at[0], wrong), nil
				} else if err != nil {
					return nil, err
				}
			}
		}
	}
	return nil, nil
}

// part returns a patch of one matrix of a stack, or of its transpose. A stack of one has that matrix in every place.
func part(stack *tensor.Tensor, matrix int, rows, cols [2]int, transposed bool) *tensor.Tensor {
	axes := []ir.Axis{
		{Start: matrix % stack.Shape[0], Size: 1},
		{From: 1, Start: rows[0], Step: 1, Size: rows[1] - rows[0]},
		{From: 2, Start: cols[0], Step: 1, Size: cols[1] - cols[0]},
	}
	if transposed {
		axes[1].From, axes[2].From = 2, 1
	}
	t, _ := reference.Eval(ir.Rearrange{Axes: axes}, []*tensor.Tensor{stack}) // a Rearrange cannot fail
	return t
}
