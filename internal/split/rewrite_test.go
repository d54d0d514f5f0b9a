package split

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// grower adds random nodes to a graph.
type grower struct {
	ir.Builder
	*rand.Rand
	count  int
	values []*ir.Node
}

func (g *grower) add(op ir.Op, inputs ...*ir.Node) *ir.Node {
	g.count++
	return g.Add(fmt.Sprint("n", g.count), op, inputs...)
}

func (g *grower) constant(shape ...int) *ir.Node {
	return g.add(ir.Param{Source: oracle.Seeded(g.Uint64(), 0.25, shape...)})
}

func (g *grower) size() int { return []int{1, 2, 3, 4, 6, 12}[g.IntN(6)] }

// alike returns a value of that shape: an earlier one if there is one.
func (g *grower) alike(shape []int) *ir.Node {
	for _, i := range g.Perm(len(g.values)) {
		if slices.Equal(g.values[i].Type.Sizes(), shape) {
			return g.values[i]
		}
	}
	return g.constant(shape...)
}

func (g *grower) grow(x, ids *ir.Node) *ir.Node {
	shape := x.Type.Sizes()
	axis, width := g.IntN(len(shape)), shape[len(shape)-1]
	switch g.IntN(11) {
	case 0, 1:
		outputs := g.size()
		return g.add(ir.Linear{Bias: true}, x, g.constant(outputs, width), g.constant(outputs))
	case 2:
		shape[axis] = []int{1, shape[axis]}[g.IntN(2)]
		return g.add(ir.Map{Formula: ir.Arg(0).Mul(ir.Arg(1)).Add(ir.Arg(0)).Do(ir.Tanh).Formula()}, x, g.alike(shape))
	case 3:
		var to []int
		left := ir.Count(shape)
		for range 3 {
			if size := g.size(); left%size == 0 {
				to, left = append(to, size), left/size
			}
		}
		return g.add(ir.Reshape{Shape: slices.Insert(to, g.IntN(len(to)+1), left)}, x)
	case 4:
		var axes []ir.Axis
		for _, from := range g.Perm(len(shape)) {
			axes = append(axes, ir.Axis{From: from, Step: 1, Size: shape[from]})
		}
		axes[axis] = []ir.Axis{axes[axis], {From: axes[axis].From, Size: 4}, {From: axes[axis].From, Start: 1, Step: 1, Size: axes[axis].Size}}[g.IntN(3)]
		return g.add(ir.Rearrange{Axes: axes}, x)
	case 5:
		return g.add(ir.Reduce{Reduction: ir.Sum + ir.Reduction(g.IntN(3)), Lo: axis, Hi: axis + 1 + g.IntN(len(shape)-axis)}, x)
	case 6:
		a := g.add(ir.Reshape{Shape: []int{ir.Count(shape[:axis]), shape[axis], ir.Count(shape[axis+1:])}}, x)
		swap := g.IntN(2) == 0
		return g.add(ir.MatMul{TransposeA: swap, TransposeB: !swap}, a, g.alike(a.Type.Sizes()))
	case 7:
		return g.add(ir.Concat{Axis: axis}, x, g.alike(shape))
	case 8:
		return g.add(ir.RMSNorm{Epsilon: 1}, x, g.constant(width/gcd(width, g.size())))
	case 9:
		if shape[0] > 1 && len(shape) < 4 {
			taken := g.add(ir.Take{}, x, ids)
			return g.add(ir.Add{}, x, g.add(ir.Scatter{Size: shape[0]}, taken, ids))
		}
	}
	return g.add(ir.LayerNorm{Epsilon: 1}, x, g.constant(width), g.constant(width))
}

func TestAnyGraphGivesWhatItDoesOnOneDevice(t *testing.T) {
	reached := map[string]bool{}
	for seed := range uint64(400) {
		g := &grower{Rand: rand.New(rand.NewPCG(seed, 0))}
		x, ids := input(&g.Builder, "x", ir.Float, 2, 4), input(&g.Builder, "ids", ir.Index, 3)
		g.values = []*ir.Node{g.add(ir.Linear{}, x, g.constant(12, 4))}
		for len(g.values) < 12 {
			if n := g.grow(g.values[max(len(g.values)-1-g.IntN(2), 0)], ids); ir.Count(n.Type.Sizes()) <= 600 {
				g.values = append(g.values, n)
			}
		}
		graph := oracle.Must(g.Finish(g.values[9:]...))(t)
		inputs, ranks := []*tensor.Tensor{oracle.Seeded(seed, 1, 2, 4), tensor.FromInt32([]int32{1, -1, 1})}, 2+int(seed%4)
		got := oracle.Must(evaluate(t.Context(), New(ByTensor(ranks), references(ranks)), graph, inputs...))(t)
		agree(t, fmt.Sprintf("%d ranks of\n%v", ranks, graph), got, oracle.Must(evaluate(t.Context(), reference.New(), graph, inputs...))(t))
		for n, chosen := range byTensor(graph, ranks, savedCut) {
			reached[fmt.Sprint(ir.Kind(n.Op), " ", chosen.reduction)], reached[fmt.Sprint("repeats ", chosen.out.repeat > 1)] = true, true
		}
	}
	for _, want := range []string{"Linear sum", "MatMul sum", "MatMul none", "Reduce least", "Reduce greatest", "Take sum", "Scatter none", "Concat none", "RMSNorm none", "repeats true"} {
		if !reached[want] {
			t.Errorf("no graph had %q", want)
		}
	}
}

func TestAFeedForwardTakesOneSum(t *testing.T) {
	g := feedForward(t)
	b := oracle.Must(build(g, byTensor(g, 2, savedCut), 1, 2))(t)
	want := `x = Input(): f32 [3 8]
up.weight = Param(): f32 [3 8]
up = Linear(x, up.weight): f32 [3 3]
activation = Activate{Function:silu Cap:0 Gated:false}(up): f32 [3 3]
down.weight = Param(): f32 [8 3]
down = Linear(activation, down.weight): f32 [3 8]
return down
`
	if got := oracle.Must(b.steps[0].piece.graph())(t).String(); got != want || len(b.steps) != 2 {
		t.Errorf("there are %d steps, and the first is\n%s", len(b.steps), got)
	}
}

func TestAPartHasTheValuesOfTheWhole(t *testing.T) {
	const rows, cols = 40, 200
	for _, scheme := range []string{
		"f16", "int3,group=16,asym", "int5,row", "int1,tensor", "int4,group=48,offset", "e4m3,block=16", "e5m2,tensor", "int8,group=256,asym",
	} {
		whole := oracle.Must(quant.Quantize(oracle.Seeded(1, 1, rows, cols), scheme, quant.Search))(t)
		want := oracle.Must(whole.Float32())(t)
		var b ir.Builder
		param := b.Add("w", ir.Param{Source: whole})
		for axis, size := range whole.Shape {
			unit := grain(param, axis)
			c := cut{&shares{[]int{0, unit, 2 * unit, size}, size}, axis, 1}
			for rank := range 3 {
				part := oracle.Must(slab.All(t.Context(), oracle.Must(partOf(whole, c, rank))(t)))(t)
				first := [2]int{}
				first[axis] = rank * unit
				for i, x := range oracle.Must(part.Float32())(t) {
					if at := (first[0]+i/part.Shape[1])*cols + first[1] + i%part.Shape[1]; x != want[at] {
						t.Fatalf("%s, axis %d, rank %d: element %d is %v, want %v", scheme, axis, rank, i, x, want[at])
					}
				}
			}
		}
	}
}
