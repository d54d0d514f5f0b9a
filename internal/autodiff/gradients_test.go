package autodiff

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

type tensors = map[string]*tensor.Tensor

// run returns the value of each node.
func run(t *testing.T, g *ir.Graph, inputs tensors) tensors {
	values := tensors{}
	for _, n := range g.Nodes {
		var in []*tensor.Tensor
		for _, operand := range n.Inputs {
			in = append(in, values[operand.Name])
		}
		switch op := n.Op.(type) {
		case ir.Input:
			values[n.Name] = inputs[n.Name]
		case ir.Variable:
			values[n.Name] = oracle.Must(slab.All(t.Context(), op.Initial))(t)
		case ir.Param:
			values[n.Name] = oracle.Must(slab.All(t.Context(), op.Source))(t)
		default:
			values[n.Name] = oracle.Must(reference.Eval(op, in))(t)
		}
	}
	return values
}

func input(shape ...int) ir.Op {
	return ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(shape...)}}
}

// differentiate returns the graph of y = op(operands), with the gradient of each operand that is a tensor of floats.
// The gradient of x0 is dx0, and that of y is the input seed. Other operands are Params.
func differentiate(t *testing.T, op ir.Op, operands ...any) (*ir.Graph, tensors) {
	var b ir.Builder
	var nodes []*ir.Node
	inputs := tensors{}
	for i, operand := range operands {
		name := fmt.Sprint("x", i)
		if shape, ok := operand.([]int); ok {
			operand = oracle.Seeded(uint64(i+1), 0.5, shape...)
		}
		if x, ok := operand.(*tensor.Tensor); ok {
			inputs[name], operand = x, input(x.Shape...)
		}
		nodes = append(nodes, b.Add(name, operand.(ir.Op)))
	}
	g := oracle.Must(b.Finish(b.Add("y", op, nodes...)))(t)
	g = oracle.Must(Rewrite(g, nil, func(tape *Tape) {
		var of []*ir.Node
		for name := range inputs {
			of = append(of, tape.Find(name))
		}
		y := tape.Find("y")
		for i, gradient := range tape.Gradients(y, tape.Add("seed", input(shapeOf(y)...)), of...) {
			if gradient != nil {
				tape.Output("d"+of[i].Name, gradient)
			}
		}
	}))(t)
	inputs["seed"] = oracle.Seeded(99, 1, shapeOf(g.Find("y"))...)
	return g, inputs
}

// expectSlopes compares every element of every gradient with a central difference.
func expectSlopes(t *testing.T, op ir.Op, operands ...any) {
	t.Helper()
	g, inputs := differentiate(t, op, operands...)
	values, forward := run(t, oracle.Must(ir.Fuse(g))(t), inputs), oracle.Must(ir.Prune(g, []string{"y"}))(t)
	loss := func() (sum float64) {
		for i, y := range oracle.Floats(run(t, forward, inputs)["y"]) {
			sum += float64(y) * float64(oracle.Floats(inputs["seed"])[i])
		}
		return sum
	}
	for name, x := range inputs {
		if name == "seed" {
			continue
		}
		if values["d"+name] == nil || !slices.Equal(values["d"+name].Shape, x.Shape) {
			t.Fatalf("%s: %s has the gradient %v", ir.Describe(op), name, values["d"+name])
		}
		for i, got := range oracle.Floats(values["d"+name]) {
			const step = 1.0 / 1024
			at := &oracle.Floats(x)[i]
			was := *at
			*at = was + step
			above := loss()
			*at = was - step
			want := (above - loss()) / (2 * step)
			if *at = was; !(math.Abs(float64(got)-want) < 3e-3*(1+math.Abs(want))) {
				t.Fatalf("%s: element %d of %s has the gradient %v, want %v", ir.Describe(op), i, name, got, want)
			}
		}
	}
}

func mapOf(e expr) ir.Op { return ir.Map{Formula: e.Formula()} }

func shape(sizes ...int) []int { return sizes }

func constant(sizes ...int) ir.Param { return ir.Param{Source: oracle.Seeded(7, 0.5, sizes...)} }

func TestFormulas(t *testing.T) {
	a, b := ir.Arg(0), ir.Arg(1)
	positive := a.Mul(a).Add(ir.Num(0.5))
	for _, verb := range []ir.Verb{ir.Negate, ir.Magnitude, ir.Exp, ir.Tanh, ir.Erf, ir.Sigmoid} {
		expectSlopes(t, mapOf(a.Do(verb)), shape(2, 5))
		expectSlopes(t, mapOf(a.Do(verb).Mul(a)), shape(2, 5))
	}
	expectSlopes(t, mapOf(positive.Do(ir.Sqrt).Add(positive.Do(ir.Log))), shape(7))
	for _, verb := range []ir.Verb{ir.Plus, ir.Minus, ir.Product, ir.Lesser, ir.Greater} {
		expectSlopes(t, mapOf(a.Do(verb, b)), shape(2, 1, 3, 1), shape(1, 4, 3, 2))
	}
	for _, e := range []expr{b.Div(positive), positive.Do(ir.Power, b), a.Do(ir.Below, b).Do(ir.Choose, positive, b)} {
		expectSlopes(t, mapOf(e), shape(3, 4), shape(1, 4))
	}
	expectSlopes(t, ir.Add{}, shape(5), shape(5))
	expectSlopes(t, ir.Mul{}, shape(5), shape(5))
	for f := ir.SiLU; f <= ir.Times; f++ {
		expectSlopes(t, ir.Activate{Function: f, Cap: 0.7}, shape(9))
		expectSlopes(t, ir.Activate{Function: f, Cap: 0.7, Gated: true}, shape(9), shape(9))
	}
}

func TestAFormulaAtTheLimitsIsSplit(t *testing.T) {
	e, operands := ir.Arg(0), slices.Repeat([]any{shape(2, 3), shape(1, 3), shape(2, 1)}, ir.MaxOperands/3)
	for i := 1; len(e.Formula()) <= ir.MaxTerms-3; i++ {
		e = e.Do(ir.Tanh).Mul(ir.Arg(i % ir.MaxOperands)).Add(e)
	}
	expectSlopes(t, mapOf(e), operands...)
}

func TestConventions(t *testing.T) {
	a, b, zero := ir.Arg(0), ir.Arg(1), ir.Num(0)
	const g = 1 + 0x1p-9
	for i, c := range []struct {
		e    expr
		want []float32 // for a = −1, 0, 1, 2 and b = 0
	}{
		{zero.Do(ir.Greater, a), []float32{0, 0, g, g}},
		{a.Clamp(zero, ir.Num(1)), []float32{0, g, g, 0}},
		{a.Do(ir.Greater, b), []float32{0, g / 2, g, g}},
		{a.Do(ir.Magnitude), []float32{-g, 0, g, g}},
		{a.Do(ir.Nearest).Add(a.Do(ir.Floor)), nil},
		{a.Do(ir.Through, zero), nil},
		{a.Do(ir.Log).Do(ir.Through, a.Add(a)), []float32{2 * g, 2 * g, 2 * g, 2 * g}},
		{a.As(tensor.BF16), []float32{1, 1, 1, 1}},
		{a.As(tensor.F16), []float32{g, g, g, g}},
		{a.Do(ir.Power, b), []float32{0, 0, 0, 0}},
	} {
		graph, inputs := differentiate(t, mapOf(c.e), tensor.FromFloat32([]float32{-1, 0, 1, 2}), tensor.FromFloat32([]float32{0}))
		inputs["seed"] = tensor.FromFloat32([]float32{g, g, g, g})
		if got := run(t, graph, inputs)["dx0"]; (got == nil) != (c.want == nil) || got != nil && !slices.Equal(oracle.Floats(got), c.want) {
			t.Errorf("case %d gave %v, want %v", i, got, c.want)
		}
	}
}

func TestProducts(t *testing.T) {
	expectSlopes(t, ir.Linear{Bias: true, Residual: true}, shape(2, 3, 4), shape(5, 4), shape(5), shape(2, 3, 5))
	expectSlopes(t, ir.Linear{Bias: true}, shape(4), shape(1, 4), shape(1))
	expectSlopes(t, ir.Linear{}, shape(3, 4), ir.Param{Source: oracle.Must(oracle.Seeded(1, 1, 5, 4).Cast(tensor.BF16))(t)})
	for i := range 4 {
		op, a, b := ir.MatMul{TransposeA: i&1 != 0, TransposeB: i&2 != 0}, shape(2, 3, 4), shape(2, 4, 5)
		if op.TransposeA {
			a = shape(1, 4, 3)
		}
		if op.TransposeB {
			b = shape(1+i&1, 5, 4)
		}
		expectSlopes(t, op, a, b)
	}
}

func TestWindows(t *testing.T) {
	w, images := ir.Window{Size: [2]int{2, 3}, Stride: [2]int{2, 1}, Dilation: [2]int{1, 2}, Before: [2]int{1, 0}, After: [2]int{0, 2}}, shape(2, 4, 5, 4)
	expectSlopes(t, ir.Unfold{Window: w, Fill: 1}, images)
	expectSlopes(t, ir.Fold{Window: w, Height: 4, Width: 5}, shape(1, 2, 3, 6, 2))
	for r := ir.Sum; r <= ir.Least; r++ {
		expectSlopes(t, ir.Pool{Window: w, Reduction: r}, shape(2, 4, 5, 2))
		expectSlopes(t, ir.Reduce{Reduction: r, Lo: 1, Hi: 3}, shape(2, 3, 2, 2))
	}
	expectSlopes(t, ir.Conv{Window: w, Groups: 1}, images, constant(3, 24))
	expectSlopes(t, ir.Conv{Window: w, Groups: 2, Bias: true}, images, constant(6, 12), shape(6))
}

func TestMoves(t *testing.T) {
	for _, axes := range [][]ir.Axis{
		{{From: 2, Step: 1, Size: 5}, {From: 0, Start: -1, Step: 1, Size: 5}, {From: 1, Start: 1, Step: 1, Size: 2}},
		{{From: 0, Start: 1, Size: 3}, {From: 2, Start: 4, Step: -2, Size: 4}, {From: 1, Start: 3, Step: -1, Size: 3}},
		{{From: 1, Start: -2, Step: 3, Size: 3}, {From: 0, Start: 1, Step: 7, Size: 1}, {From: 2, Start: 1, Step: 2, Size: 2}},
	} {
		expectSlopes(t, ir.Rearrange{Axes: axes, Fill: 2}, shape(2, 4, 5))
	}
	expectSlopes(t, ir.Reshape{Shape: shape(3, 2)}, shape(6))
	expectSlopes(t, ir.Concat{Axis: 1}, shape(2, 3, 2), constant(2, 1, 2), shape(2, 2, 2))
	expectSlopes(t, ir.Take{Axis: 1}, shape(2, 4, 3), ir.Param{Source: tensor.FromInt32([]int32{1, -1, 1, 0}, 2, 2)})
}

func TestNorms(t *testing.T) {
	expectSlopes(t, ir.LayerNorm{Epsilon: 0.01}, shape(2, 3, 5), shape(5), shape(5))
	expectSlopes(t, ir.LayerNorm{Epsilon: 0.01}, shape(5), constant(5), shape(5))
	expectSlopes(t, ir.RMSNorm{Epsilon: 0.01}, shape(3, 5), shape(5))
	expectSlopes(t, ir.RMSNorm{Epsilon: 0.01}, shape(3, 8), shape(4))
}

func TestGradientsReadAVariableBeforeItsUpdate(t *testing.T) {
	var b ir.Builder
	v, x := b.Add("v", ir.Variable{Initial: tensor.FromFloat32([]float32{3, 4})}), b.Add("x", input(2))
	y := b.Add("y", ir.Reduce{Reduction: ir.Sum, Hi: 1}, b.Add("product", ir.Mul{}, v, x))
	b.Add("update", ir.Assign{With: "y"}, v, x)
	g := oracle.Must(Rewrite(oracle.Must(b.Finish(y))(t), nil, func(tape *Tape) {
		tape.Output("dx", tape.Gradients(tape.Find("y"), tape.Find("y"), tape.Find("x"))[0])
	}))(t)
	values := run(t, g, tensors{"x": tensor.FromFloat32([]float32{1, 2})})
	if dx, after := oracle.Floats(values["dx"]), oracle.Floats(values["v"]); !slices.Equal(dx, []float32{33, 44}) || !slices.Equal(after, []float32{1, 2}) ||
		g.Nodes[len(g.Nodes)-1].Op != (ir.Assign{With: "y"}) {
		t.Errorf("got the gradient %v and the variable %v from\n%v", dx, after, g)
	}
}
