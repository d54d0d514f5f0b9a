package autodiff

import (
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// Gradients returns the gradient of Σ seed × y for each of some f32 nodes, or nil for one that y does not vary with.
// The seed is one number, or has y's rank and broadcasts to it.
func (t *Tape) Gradients(y, seed *ir.Node, of ...*ir.Node) []*ir.Node {
	if t.scope = seed.Name; len(seed.Type.Shape) != len(y.Type.Shape) {
		seed = t.view(seed, ones(len(y.Type.Shape))...)
	}
	forward, varies := slices.Clone(t.nodes), map[*ir.Node]bool{}
	wantedBy := func(n *ir.Node) []bool {
		var wanted []bool
		for _, in := range t.operands(n) {
			wanted = append(wanted, varies[in])
		}
		return wanted
	}
	for _, n := range forward {
		wanted := wantedBy(n)
		if f := formulaOf(n.Op); f != nil {
			wanted = varying(f, wanted)[len(f)-1:]
		}
		varies[n] = slices.Contains(of, n) || n.Type.Format != ir.Index && slices.Contains(wanted, true)
	}
	// Until an op needs all of it, a gradient has 1 for an axis along which it is constant.
	sums, gradients := map[*ir.Node]*ir.Node{y: seed}, make([]*ir.Node, len(of))
	for _, n := range slices.Backward(forward) {
		if sums[n] == nil || !varies[n] {
			continue
		}
		t.scope = n.Name + ".backward"
		for i := range of {
			if of[i] == n {
				gradients[i] = t.spread(sums[n], shapeOf(n))
			}
		}
		wanted := wantedBy(n)
		if !slices.Contains(wanted, true) {
			continue
		}
		for i, part := range t.backward(n, sums[n], wanted) {
			switch in := t.operands(n)[i]; {
			case part == nil || !wanted[i]:
			case sums[in] == nil:
				sums[in] = part
			default:
				sums[in] = t.apply(ir.Arg(0).Add(ir.Arg(1)), sums[in], part)
			}
		}
	}
	return gradients
}

// backward returns the gradients of n's first operands, given its own. It may give some that are not wanted, which are dropped.
func (t *Tape) backward(n, g *ir.Node, wanted []bool) []*ir.Node {
	if f := formulaOf(n.Op); f != nil {
		return t.formula(n, f, g, wanted)
	}
	if op, ok := n.Op.(ir.Reduce); ok && op.Reduction == ir.Sum {
		return []*ir.Node{g}
	}
	g = t.spread(g, shapeOf(n))
	x := shapeOf(n.Inputs[0])
	switch op := n.Op.(type) {
	case ir.Linear:
		return t.linear(n, op, g, wanted)
	case ir.MatMul:
		return t.matMul(n, op, g)
	case ir.Conv:
		return t.conv(n, op, g)
	case ir.LayerNorm:
		return t.norm(n, op.Epsilon, g)
	case ir.RMSNorm:
		return t.norm(n, op.Epsilon, g)
	case ir.Reshape:
		return []*ir.Node{t.view(g, x...)}
	case ir.Rearrange:
		return []*ir.Node{t.restore(op, g, x)}
	case ir.Concat:
		return t.split(n, op, g)
	case ir.Reduce:
		runs := t.view(n.Inputs[0], ir.Count(x[:op.Lo]), ir.Count(x[op.Lo:op.Hi]), ir.Count(x[op.Hi:]))
		return []*ir.Node{t.view(t.toFirst(runs, n, g), x...)}
	case ir.Take:
		return []*ir.Node{t.emit(ir.Scatter{Axis: op.Axis, Size: x[op.Axis]}, g, n.Inputs[1])}
	case ir.Unfold:
		return []*ir.Node{t.fold(op.Window, g, x)}
	case ir.Fold:
		return []*ir.Node{t.emit(ir.Unfold{Window: op.Window}, g)}
	case ir.Pool:
		return []*ir.Node{t.pool(n, op, g)}
	}
	t.refuse(n)
	return nil
}

func (t *Tape) refuse(n *ir.Node) {
	t.Failf("node %s (%s) has no gradient, but lies between a weight and the loss", n.Name, ir.Kind(n.Op))
}
