package tune

import (
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func TestPatchesOfArraysPassWhatIsRightAndFindTheSuspect(t *testing.T) {
	// The first and last rows of places see only padding.
	conv := ir.Conv{Groups: 2, Bias: true, Window: ir.Window{Size: [2]int{2, 3}, Stride: [2]int{2, 1}, Dilation: [2]int{2, 1}, Before: [2]int{3, 1}, After: [2]int{5, 0}}}
	images := normal(1, 3, 7, 4, 4)
	codes := oracle.Must(reference.Eval(ir.Encode{Scale: 0.01, Zero: 5, Lo: -128, Hi: 127}, []*tensor.Tensor{images}))(t)
	for _, c := range []struct {
		op ir.Op
		in []*tensor.Tensor
	}{
		{conv, []*tensor.Tensor{images, normal(2, 6, 12), normal(3, 6)}},
		{conv, []*tensor.Tensor{codes, normal(2, 6, 12), normal(3, 6)}},
		{ir.MatMul{TransposeA: true}, []*tensor.Tensor{normal(4, 5, 3, 21), normal(5, 1, 3, 130)}},
		{ir.MatMul{TransposeB: true}, []*tensor.Tensor{normal(4, 1, 21, 3), normal(5, 5, 130, 3)}},
	} {
		s, patches := &ir.Step{Op: c.op}, checkMatMul
		for _, x := range c.in {
			s.Inputs = append(s.Inputs, &ir.Value{Shape: x.Shape, Layout: oracle.Must(x.Layout())(t)})
		}
		if c.op == conv {
			patches = (&run{Tuner: &Tuner{}}).checkConv
		}
		result := oracle.Must(reference.Eval(c.op, c.in))(t)
		right, shape := oracle.Floats(result), result.Shape
		for at := 0; at < len(right); at += len(right)/23 + 1 {
			for _, fault := range []float32{0, 0.01} {
				got := slices.Clone(right)
				got[at] += fault
				if wrong := oracle.Must(patches(t.Context(), s, slab.Sources(c.in), tensor.FromFloat32(got, shape...), at))(t); (wrong != nil) != (fault != 0) {
					t.Errorf("%v with %v added to element %d gave %v", ir.Describe(c.op), fault, at, wrong)
				}
			}
		}
	}
}
