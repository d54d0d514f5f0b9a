package lower

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

// value is a value of the network, and the node that holds it.
type value struct {
	elem  network.Elem
	shape []int
	// node is nil if the value has no elements. Its axis i is the value's axis order[i], so a transpose costs nothing
	// until somebody needs another order.
	node  *ir.Node
	order []int

	// stored is the Param of a float constant, in the format in which it is stored.
	stored *ir.Node
	// grid is set for an activation's 8-bit codes and their values, and packed for the values of constant codes.
	grid   *grid
	packed *packed
	// floats is set for integers that are quicker to compute as the f32 that a Cast would make of them.
	floats *value
}

func (v *value) rank() int { return len(v.shape) }

func (v *value) isConstant() bool {
	if v.node == nil {
		return true
	}
	_, ok := v.node.Op.(ir.Param)
	return ok
}

// axis resolves an axis that may count from the end.
func (v *value) axis(i int) int { return within(i, v.rank()) }

func within(axis, rank int) int {
	if axis < -rank || axis >= rank {
		failf("there is no axis %d among %d", axis, rank)
	}
	return (axis + rank) % rank
}

// identity returns 0 to n−1.
func identity(n int) []int {
	order := make([]int, n)
	for i := range order {
		order[i] = i
	}
	return order
}

func permuted(list, order []int) []int {
	out := make([]int, len(order))
	for i, from := range order {
		out[i] = list[from]
	}
	return out
}

func inverse(order []int) []int {
	out := make([]int, len(order))
	for i, from := range order {
		out[from] = i
	}
	return out
}

// solid gives a scalar the one axis that a graph demands.
func solid(shape []int) []int {
	if len(shape) == 0 {
		return []int{1}
	}
	return shape
}

func formatOf(elem network.Elem) tensor.Format {
	if elem.IsFloat() {
		return ir.Float
	}
	return ir.Index
}

// held returns the value that n holds in the given order of axes.
func held(elem network.Elem, n *ir.Node, order []int) *value {
	return &value{elem: elem, shape: permuted(n.Type.Sizes(), inverse(order)), node: n, order: order}
}

// shaped returns the value of that shape whose elements n holds in row-major order.
func (l *lowering) shaped(elem network.Elem, n *ir.Node, shape ...int) *value {
	return &value{elem: elem, shape: shape, node: l.view(n, solid(shape)...), order: identity(len(shape))}
}

func (l *lowering) reshape(v *value, shape []int) *value {
	switch {
	case slices.Equal(v.shape, shape):
		return v
	case ir.Count(v.shape) != ir.Count(shape) || slices.Min(solid(shape)) < 0:
		failf("the shape %v cannot become %v", v.shape, shape)
	case v.node == nil:
		return &value{elem: v.elem, shape: shape}
	}
	y := l.shaped(v.elem, l.plain(v), shape...)
	if v.grid != nil {
		y.grid = &grid{v.grid.encode, l.reshape(v.grid.from, shape)}
	}
	return y
}

// raised puts axes of 1 before v's, up to the rank.
func (l *lowering) raised(v *value, rank int) *value {
	if v.rank() > rank {
		failf("the shape %v has more than %d axes", v.shape, rank)
	}
	return l.reshape(v, append(slices.Repeat([]int{1}, rank-v.rank()), v.shape...))
}

// along returns a vector or a scalar as a value of the rank, lying along the axis.
func (l *lowering) along(v *value, axis, rank int) *value {
	shape := slices.Repeat([]int{1}, rank)
	shape[axis] = ir.Count(v.shape)
	return l.reshape(v, shape)
}

// transposed returns the value whose axis i is v's axis perm[i].
func transposed(v *value, perm ...int) *value {
	if !slices.Equal(slices.Sorted(slices.Values(perm)), identity(v.rank())) {
		failf("%v is no order for the axes of %v", perm, v.shape)
	}
	t := &value{elem: v.elem, shape: permuted(v.shape, perm), node: v.node, order: permuted(inverse(perm), v.order), stored: v.stored}
	if p := v.packed; p != nil {
		t.packed = &packed{transposed(p.codes, perm...), transposed(p.scale, perm...), transposed(p.zero, perm...), p.block}
	}
	if v.grid != nil {
		t.grid = &grid{v.grid.encode, transposed(v.grid.from, perm...)}
	}
	return t
}

// plain returns the node that holds v in row-major order.
func (l *lowering) plain(v *value) *ir.Node { return l.laid(v, identity(v.rank())) }

// laid returns the node that holds v in an order of axes.
func (l *lowering) laid(v *value, order []int) *ir.Node {
	if v.node == nil {
		failf("a value of shape %v has no elements", v.shape)
	}
	long := func(order []int) []int {
		return slices.DeleteFunc(slices.Clone(order), func(axis int) bool { return v.shape[axis] == 1 })
	}
	if slices.Equal(long(v.order), long(order)) {
		return l.view(v.node, solid(permuted(v.shape, order))...)
	}
	axes := make([]ir.Axis, len(order))
	for i, axis := range order {
		axes[i] = ir.Axis{From: slices.Index(v.order, axis), Step: 1, Size: v.shape[axis]}
	}
	return l.emit(ir.Rearrange{Axes: axes}, v.node)
}

// view gives n's elements a shape.
func (l *lowering) view(n *ir.Node, shape ...int) *ir.Node {
	if _, reshaped := n.Op.(ir.Reshape); reshaped {
		n = n.Inputs[0]
	}
	if slices.Equal(n.Type.Sizes(), shape) {
		return n
	}
	return l.emit(ir.Reshape{Shape: shape}, n)
}

// rearranged lets change edit the run of indices that each of v's axes keeps. What lies outside is fill.
func (l *lowering) rearranged(v *value, fill float32, change func(axes []ir.Axis)) *value {
	axes, shape := make([]ir.Axis, v.rank()), make([]int, v.rank())
	for i, size := range v.shape {
		axes[i] = ir.Axis{From: slices.Index(v.order, i), Step: 1, Size: size}
	}
	before := slices.Clone(axes)
	if change(axes); slices.Equal(axes, before) {
		return v
	}
	laid := make([]ir.Axis, len(axes))
	for i, a := range axes {
		shape[i] = a.Size
	}
	if least := slices.Min(shape); least < 0 {
		failf("there is no shape %v", shape)
	} else if least == 0 {
		return &value{elem: v.elem, shape: shape}
	}
	for i, axis := range v.order {
		laid[i] = axes[axis]
	}
	return held(v.elem, l.emit(ir.Rearrange{Axes: laid, Fill: fill}, l.laid(v, v.order)), v.order)
}

// emit returns the node for an op: an earlier one that is the same, a Param if its inputs are all constant, or a new one.
func (l *lowering) emit(op ir.Op, inputs ...*ir.Node) *ir.Node {
	key, constant := fmt.Sprintf("%#v", op), true
	for _, in := range inputs {
		_, param := in.Op.(ir.Param)
		key, constant = fmt.Sprintf("%s %p", key, in), constant && param
	}
	if l.emitted[key] == nil {
		if constant {
			l.emitted[key] = l.fold(op, inputs)
		} else {
			l.emitted[key] = l.add(l.node.Name+"."+stepName(op), op, inputs...)
		}
	}
	return l.emitted[key]
}

func stepName(op ir.Op) string {
	kind := ir.Kind(op)
	return string(kind[0]|0x20) + kind[1:]
}

func (l *lowering) add(name string, op ir.Op, inputs ...*ir.Node) *ir.Node {
	n := &ir.Node{Name: name, Op: op, Inputs: inputs, Type: must(ir.Result(op, inputs...))}
	if ir.Count(n.Type.Sizes()) > math.MaxInt32 {
		failf("a value of shape %v is too large", n.Type.Sizes())
	}
	l.nodes, l.fixedNames[n] = append(l.nodes, n), ir.IsLeaf(op)
	return n
}

func (l *lowering) input(port network.Port, shape []int) *value {
	if len(shape) != len(port.Shape) && (len(port.Shape) != 0 || ir.Count(shape) != 1) || slices.Contains(shape, 0) {
		failf("input %s needs %d axes, none empty, not the shape %v", port.Name, len(port.Shape), shape)
	}
	n := l.add(port.Name, ir.Input{Type: ir.Type{Format: formatOf(port.Elem), Shape: ir.Fixed(solid(shape)...)}})
	return held(port.Elem, n, identity(len(port.Shape)))
}

// apply evaluates a formula over values, broadcasting them as NumPy does. The largest keeps its order of axes.
func (l *lowering) apply(elem network.Elem, e *ir.Expr, operands ...*value) *value {
	if shape := commonShape(operands...); slices.Contains(shape, 0) {
		return &value{elem: elem, shape: shape}
	}
	nodes, order := l.broadcast(operands...)
	return held(elem, l.emit(ir.Map{Formula: e.Formula(), Int: !elem.IsFloat()}, nodes...), order)
}

// broadcast returns the operands' nodes with one rank and order.
func (l *lowering) broadcast(operands ...*value) (nodes []*ir.Node, order []int) {
	rank := len(commonShape(operands...))
	order = l.raised(costliest(operands), rank).order
	for _, v := range operands {
		nodes = append(nodes, l.laid(l.raised(v, rank), order))
	}
	return nodes, order
}

// costliest returns the value that each run would take longest to put in another order.
func costliest(values []*value) *value {
	cost := func(v *value) int {
		if v.isConstant() {
			return 0
		}
		return ir.Count(v.shape)
	}
	return slices.MaxFunc(values, func(a, b *value) int { return cmp.Compare(cost(a), cost(b)) })
}

// commonShape returns the shape to which values broadcast.
func commonShape(values ...*value) []int {
	var shape []int
	for _, v := range values {
		shape = append(slices.Repeat([]int{1}, max(v.rank()-len(shape), 0)), shape...)
		for i, size := range v.shape {
			if at := &shape[len(shape)-v.rank()+i]; *at == 1 {
				*at = size
			} else if size != 1 && size != *at {
				failf("the shapes %v and %v do not broadcast", values[0].shape, v.shape)
			}
		}
	}
	return shape
}

// rounded narrows the result of arithmetic, which is done in f32, to its own type.
func (l *lowering) rounded(v *value) *value {
	switch {
	case v.elem == network.F16 || v.elem == network.BF16:
		return l.apply(v.elem, ir.Arg(0).As(v.elem.DType()), v)
	case !v.elem.IsFloat() && v.elem != network.Bool && v.elem.Bits() < 32:
		return l.wrapped(v, v.elem)
	}
	return v
}
