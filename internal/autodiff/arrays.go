package autodiff

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// restore is the transpose of a Rearrange whose operand has the shape.
func (t *Tape) restore(op ir.Rearrange, g *ir.Node, shape []int) *ir.Node {
	axes := make([]ir.Axis, len(shape))
	for i, a := range op.Axes {
		sizes, stride, sign := shapeOf(g), max(a.Step, -a.Step), 1
		if a.Step < 0 {
			sign = -1
		}
		switch {
		case a.Size == 1:
		case stride == 0:
			g = t.emit(ir.Reduce{Reduction: ir.Sum, Lo: i, Hi: i + 1}, g)
		case stride > 1: // zeros take the places that were stepped over
			g = t.view(g, ir.Count(sizes[:i+1]), 1, ir.Count(sizes[i+1:]))
			padded := whole(shapeOf(g))
			padded[1].Size, sizes[i] = stride, a.Size*stride
			g = t.view(t.rearranged(g, padded), sizes...)
		}
		axes[a.From] = ir.Axis{From: i, Start: -a.Start * sign, Step: sign, Size: shape[a.From]}
	}
	return t.rearranged(g, axes)
}

func (t *Tape) split(n *ir.Node, op ir.Concat, g *ir.Node) (parts []*ir.Node) {
	start := 0
	for _, in := range n.Inputs {
		axes := whole(shapeOf(in))
		axes[op.Axis].Start = start
		parts, start = append(parts, t.rearranged(g, axes)), start+axes[op.Axis].Size
	}
	return parts
}

// toFirst gives each element of g to the first place at which runs, along the middle one of its three axes, equals chosen.
func (t *Tape) toFirst(runs, chosen, g *ir.Node) *ir.Node {
	shape := shapeOf(runs)
	if shape[1] > 1<<24 {
		t.Failf("node %s chooses among more than 2²⁴ values, which is too many for a gradient", chosen.Name)
	}
	places, place := t.places(shape[1]), ir.Arg(2)
	found := t.apply(ir.Arg(0).Do(ir.Equal, ir.Arg(1)).Do(ir.Choose, place, ir.Num(float32(shape[1]))), runs, t.view(chosen, shape[0], 1, shape[2]), places)
	first := t.emit(ir.Reduce{Reduction: ir.Least, Lo: 1, Hi: 2}, found)
	return t.apply(place.Do(ir.Equal, ir.Arg(0)).Do(ir.Choose, ir.Arg(1), ir.Num(0)), first, t.view(g, shapeOf(first)...), places)
}

// fold sums patches, in any shape, into images.
func (t *Tape) fold(w ir.Window, patches *ir.Node, images []int) *ir.Node {
	patches = t.view(patches, images[0], w.Places(0, images[1]), w.Places(1, images[2]), w.Taps(), images[3])
	return t.emit(ir.Fold{Window: w, Height: images[1], Width: images[2]}, patches)
}

func (t *Tape) pool(n *ir.Node, op ir.Pool, g *ir.Node) *ir.Node {
	x := shapeOf(n.Inputs[0])
	runs := []int{ir.Count(shapeOf(n)[:3]), op.Window.Taps(), x[3]}
	if op.Reduction == ir.Sum {
		return t.fold(op.Window, t.spread(t.view(g, runs[0], 1, runs[2]), runs), x)
	}
	patches := t.emit(ir.Unfold{Window: op.Window, Fill: float32(math.NaN())}, n.Inputs[0]) // padding equals nothing
	return t.fold(op.Window, t.toFirst(t.view(patches, runs...), n, g), x)
}

// norm serves LayerNorm, and RMSNorm, which has no bias and does not centre. With z for the normalized x and h for g × weight,
// the gradient of x is (h − mean(h) − z × mean(h × z)) / deviation.
func (t *Tape) norm(n *ir.Node, epsilon float32, g *ir.Node) []*ir.Node {
	x, run, centres := n.Inputs[0], n.Inputs[1].Type.Width().Size, len(n.Inputs) == 3
	shape := shapeOf(x)
	if run != x.Type.Width().Size {
		shape = []int{ir.Count(shape) / run, run}
	}
	x, g = t.view(x, shape...), t.view(g, shape...)
	a, b, count, last := ir.Arg(0), ir.Arg(1), ir.Num(float32(run)), len(shape)-1
	sum := func(n *ir.Node) *ir.Node { return t.summed(n, append(slices.Clone(shape[:last]), 1)) }
	centred := func(n *ir.Node) *ir.Node {
		if !centres {
			return n
		}
		return t.apply(a.Sub(b.Div(count)), n, sum(n))
	}
	x = centred(x)
	gain := t.apply(ir.Num(1).Div(a.Div(count).Add(ir.Num(epsilon)).Do(ir.Sqrt)), sum(t.apply(a.Mul(a), x)))
	z, h := t.apply(a.Mul(b), x, gain), t.apply(a.Mul(b), g, t.view(n.Inputs[1], append(ones(last), run)...))
	dx := t.apply(a.Sub(b.Mul(ir.Arg(2).Div(count))).Mul(ir.Arg(3)), centred(h), z, sum(t.apply(a.Mul(b), h, z)), gain)
	return []*ir.Node{t.view(dx, shapeOf(n)...), t.columnSums(t.apply(a.Mul(b), g, z)), t.columnSums(g)}[:len(n.Inputs)]
}
