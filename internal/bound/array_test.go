package bound

import (
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

func steps(x float32, n int) float32 { return math.Float32frombits(math.Float32bits(x) + uint32(n)) }

func TestWhatAMapMayGive(t *testing.T) {
	x, y, one := ir.Arg(0), ir.Arg(1), ir.Num(1)
	nan, inf := float32(math.NaN()), float32(math.Inf(1))
	for name, c := range map[string]struct {
		e            *ir.Expr
		x, y         float32
		right, wrong []float32
	}{
		"exact verbs round apart":   {x.Mul(x).Sub(y), 1 + 0x1p-12, 1, []float32{0x1p-11}, []float32{0x1p-11 + 0x1p-24}},
		"a quotient is exact":       {x.Div(y), 1, 3, []float32{1.0 / 3}, []float32{steps(1.0/3, 1), steps(1.0/3, -1)}},
		"a subnormal may flush":     {x.Mul(y), 0x1p-130, 0x1p100, []float32{0, 0x1p-30}, []float32{0x1p-29, -0x1p-30}},
		"a normal one may not":      {x.Mul(y), 0x1p-126, 0x1p100, []float32{0x1p-26}, []float32{0}},
		"an exponential's steps":    {x.Do(ir.Exp), 1, 0, []float32{steps(math.E, 5), steps(math.E, -5)}, []float32{steps(math.E, 9), nan}},
		"near overflow":             {x.Do(ir.Exp), 88.72283, 0, []float32{inf, 3.4028e38}, []float32{3.4e38}},
		"past overflow":             {x.Do(ir.Exp), 90, 0, []float32{inf}, []float32{math.MaxFloat32, nan}},
		"cancelling":                {x.Do(ir.Exp).Sub(one), 1e-7, 0, []float32{0, 3e-7}, []float32{1e-6}},
		"a small sigmoid":           {x.Do(ir.Sigmoid), -30, 0, []float32{9.35762e-14}, []float32{0, 9.358e-14}},
		"a logarithm near 1":        {x.Do(ir.Log), 1, 0, []float32{4e-7, -4e-7}, []float32{6e-7}},
		"no logarithm":              {x.Do(ir.Log), -1, 0, []float32{nan}, []float32{0, -inf}},
		"a negative base":           {x.Do(ir.Power, y), -2, 3, []float32{-8, -8.000005}, []float32{8, nan, -8.001}},
		"a jump within reach":       {x.Do(ir.Sqrt).Do(ir.Floor), 9, 0, []float32{2, 3}, []float32{4}},
		"a jump out of reach":       {x.Do(ir.Sqrt).Do(ir.Floor), 9.001, 0, []float32{3}, []float32{2}},
		"an exact tie":              {x.Div(y).Do(ir.Nearest), 5, 2, []float32{2}, []float32{3}},
		"equal within reach":        {x.Do(ir.Sqrt).Do(ir.Equal, y), 4, steps(2, 1), []float32{0, 1}, []float32{2}},
		"equal out of reach":        {x.Do(ir.Sqrt).Do(ir.Equal, y), 4, 2.001, []float32{0}, []float32{1}},
		"either branch":             {x.Do(ir.Sqrt).Do(ir.Below, y).Do(ir.Choose, x, y), 4, 2, []float32{4, 2}, []float32{5}},
		"the other branch's NaN":    {y.Do(ir.Choose, y, x.Do(ir.Log)), -1, 2, []float32{2}, []float32{nan, steps(2, 1)}},
		"a root of nearly nothing":  {x.Do(ir.Exp).Sub(one).Do(ir.Sqrt), 0, 0, []float32{0, nan, 5e-4}, []float32{1e-3}},
		"a divisor that may vanish": {y.Div(x.Do(ir.Log)), 1, 1, []float32{inf, -inf, 1e7}, []float32{nan}},
	} {
		op, in := ir.Map{Formula: c.e.Formula()}, []*tensor.Tensor{tensor.FromFloat32([]float32{c.x}), tensor.FromFloat32([]float32{c.y})}
		e := oracle.Must(Expect(t.Context(), op, ir.Staging{}, slab.Sources(in)))(t)
		for i, value := range slices.Concat(c.right, c.wrong) {
			got := tensor.FromFloat32([]float32{value})
			if err := e.Check(got); (err == nil) != (i < len(c.right)) || err == nil && e.Share(got) > 1 {
				t.Errorf("%s: %v gave %v, and a share of %v", name, value, err, e.Share(got))
			}
		}
	}
}

func TestIntegersKeepTheirLowBits(t *testing.T) {
	a, b := tensor.FromInt32([]int32{1 << 15, 1}, 1, 1, 2), tensor.FromInt32([]int32{1 << 15, 1}, 1, 2, 1)
	oracle.Refused(t, Check(ir.MatMul{}, ir.Staging{}, []*tensor.Tensor{a, b}, tensor.FromInt32([]int32{1 << 30}, 1, 1, 1)), "want exactly 1073741825", "at [0 0 0]")
	root, in := ir.Map{Formula: ir.Arg(0).Do(ir.Sqrt).Formula(), Int: true}, []*tensor.Tensor{tensor.FromFloat32([]float32{9, 10, -1})}
	oracle.Must(0, Check(root, ir.Staging{}, in, tensor.FromInt32([]int32{2, 3, 0})))(t)
	oracle.Refused(t, Check(root, ir.Staging{}, in, tensor.FromInt32([]int32{3, 2, 0})), "element 1 is 2, want 3, of [10]")
	oracle.Refused(t, Check(root, ir.Staging{}, in, tensor.FromInt32([]int32{3, 3, math.MinInt32})), "element 2")
}

func TestEachArrayOpPassesTheReferenceAndNoWrongElement(t *testing.T) {
	type inputs = []*tensor.Tensor
	w := ir.Window{Size: [2]int{2, 3}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 2}, Before: [2]int{1, 2}, After: [2]int{0, 1}}
	images, patches := oracle.Seeded(1, 1, 2, 5, 6, 6), oracle.Seeded(2, 1, 2, 3, 5, 6, 2)
	codes := oracle.Must(reference.Eval(ir.Encode{Scale: 0.02, Zero: 9, Lo: -128, Hi: 127}, inputs{images}))(t)
	for op, in := range map[ir.Op]inputs{
		ir.Conv{Window: w, Groups: 1}:             {codes, oracle.Seeded(3, 1, 4, 36)},
		ir.Conv{Window: w, Groups: 3, Bias: true}: {images, oracle.Seeded(3, 1, 6, 12), oracle.Seeded(4, 1, 6)},
		ir.MatMul{}: {oracle.Seeded(5, 1, 1, 3, 7), oracle.Seeded(6, 1, 3, 7, 5)},
		ir.MatMul{TransposeA: true, TransposeB: true}: {oracle.Seeded(5, 1, 3, 7, 3), oracle.Seeded(6, 1, 1, 5, 7)},
		ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 2}:    {images},
		ir.Reduce{Reduction: ir.Least, Lo: 1, Hi: 2}:  {images},
		ir.Pool{Window: w, Reduction: ir.Sum}:         {images},
		ir.Pool{Window: w, Reduction: ir.Greatest}:    {images},
		ir.Fold{Window: w, Height: 5, Width: 6}:       {patches},
		ir.Scatter{Axis: 1, Size: 3}:                  {images, tensor.FromInt32([]int32{1, 1, -2, 0, 7})},
		ir.Decode{}:                                   {codes},
	} {
		got := oracle.Must(reference.Eval(op, in))(t)
		oracle.Must(0, Check(op, ir.Staging{}, in, got))(t)
		slab.Floats(got)[40] += 2e-4
		oracle.Refused(t, Check(op, ir.Staging{}, in, got), "element 40 is")
	}
}

func TestALongSumMayRoundButNotDropATerm(t *testing.T) {
	const n = 112 * 112
	x, got := oracle.Seeded(1, 1, 8, n), make([]float32, 8)
	check := func(terms int) error {
		clear(got)
		for i, v := range slab.Floats(x) {
			if i%n < terms {
				got[i/n] += v
			}
		}
		return Check(ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 2}, ir.Staging{}, []*tensor.Tensor{x}, tensor.FromFloat32(got, 8, 1))
	}
	oracle.Must(0, check(n))(t)
	oracle.Refused(t, check(n-1), "element")
}

func TestComputedWeightsAreStagedByTheirOwnRows(t *testing.T) {
	x, w := oracle.Seeded(1, 1, 3, 32), oracle.Seeded(2, 1e-9, 5, 32)
	staged := []*tensor.Tensor{oracle.Seeded(1, 1, 3, 32), oracle.Seeded(2, 1e-9, 5, 32)}
	for _, operand := range staged {
		for i, v := range slab.Floats(operand) {
			slab.Floats(operand)[i] = toElevenBits(v)
		}
	}
	in, f16 := []*tensor.Tensor{x, w}, ir.Staging{Type: tensor.F16}
	oracle.Must(0, Check(ir.Linear{}, f16, in, oracle.Must(reference.Eval(ir.Linear{}, staged))(t)))(t)
	oracle.Refused(t, Check(ir.Linear{}, f16, in, oracle.Must(reference.Eval(ir.Linear{}, in))(t)), "element")
}
