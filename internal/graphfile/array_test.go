package graphfile

import (
	"math"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

// arrays has each op on arrays, each attribute and each verb. testdata/cases/v1-arrays.safetensors holds it.
func arrays(t *testing.T) File {
	var b ir.Builder
	f := File{Note: "every op on arrays", Inputs: map[string]*tensor.Tensor{"x": oracle.Seeded(1, 1, 1, 4, 5, 2)}}
	w := ir.Window{Size: [2]int{2, 3}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 2}, Before: [2]int{0, 3}, After: [2]int{2, 1}}
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(1, 4, 5, 2)}})
	x = b.Add("fold", ir.Fold{Window: w, Height: 4, Width: 5}, b.Add("unfold", ir.Unfold{Window: w, Fill: 0.1}, x))
	codes := b.Add("encode", ir.Encode{Scale: 0.3, Zero: -2, Lo: -8, Hi: 7}, x)
	y := b.Add("conv", ir.Conv{Window: w, Groups: 2, Bias: true}, codes, b.Add("w", ir.Param{Source: oracle.Seeded(2, 1, 2, 6)}), b.Add("bias", ir.Param{Source: oracle.Seeded(3, 1, 2)}))
	x = b.Add("concat", ir.Concat{Axis: 3}, y, b.Add("pool", ir.Pool{Window: w, Reduction: ir.Sum}, b.Add("decode", ir.Decode{}, codes)))
	x = b.Add("reshape", ir.Reshape{Shape: []int{1, 5, 4}}, b.Add("reduce", ir.Reduce{Reduction: ir.Least, Lo: 1, Hi: 2}, x))
	v := b.Add("assign", ir.Assign{With: "y"}, b.Add("variable", ir.Variable{Initial: oracle.Seeded(4, 1, 4, 4)}),
		b.Add("square", ir.Reshape{Shape: []int{4, 4}}, b.Add("matmul", ir.MatMul{TransposeA: true}, x, x)))
	e := ir.Arg(1).As(tensor.BF16)
	for verb := ir.Negate; verb <= ir.Choose; verb++ {
		if verb != ir.Rounded {
			e = e.Do(verb, []*ir.Expr{ir.Arg(0), ir.Num(float32(math.Inf(1)))}[:verb.Arity()-1]...)
		}
	}
	at := b.Add("map", ir.Map{Formula: e.Formula(), Int: true}, v, v)
	x = b.Add("scatter", ir.Scatter{Axis: 1, Size: 3}, b.Add("take", ir.Take{Axis: 1}, x, at), at)
	x = b.Add("rearrange", ir.Rearrange{Fill: float32(math.Inf(-1)), Axes: []ir.Axis{{From: 1, Start: 3, Step: -1, Size: 2}, {Step: 1, Size: 1}, {From: 2, Step: 1, Size: 4}}}, x)
	cast := ir.Quantize{Format: tensor.Format{Code: tensor.E5M2, Scale: tensor.F32, Model: tensor.F32}, PowerOfTwo: true}
	f.Graph = oracle.Must(b.Finish(b.Add("y", ir.Linear{}, x, b.Add("cast", cast, v))))(t)
	return f
}

func TestOpsOnArraysReadBack(t *testing.T) {
	want, fresh := emptyAsNil(arrays(t)), filepath.Join(t.TempDir(), "case")
	oracle.Must(0, Write(t.Context(), fresh, want))(t)
	for _, path := range []string{fresh, testenv.Data(t, "cases/v1-arrays.safetensors")} {
		if got := oracle.Must(Read(path))(t); !reflect.DeepEqual(got, want) {
			t.Errorf("%s holds\n%v", path, got.Graph)
		}
	}
}
