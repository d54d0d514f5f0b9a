package lower

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// position resolves a place that may count from the end, and keeps it from lo to hi.
func position(at, length, lo, hi int) int {
	if at < 0 {
		at += length
	}
	return min(max(at, lo), hi)
}

// distinct resolves axes, of which none may repeat.
func distinct(axes []int, rank int) []int {
	var out []int
	for _, axis := range axes {
		if slices.Contains(out, within(axis, rank)) {
			failf("the axes %v repeat", axes)
		}
		out = append(out, within(axis, rank))
	}
	return out
}

func lowerShape(l *lowering) *value {
	shape := l.in(0).shape
	n := len(shape)
	lo := position(attr(l, "start", 0), n, 0, n)
	hi := position(attr(l, "end", n), n, lo, n)
	return l.integers(network.Int64, shape[lo:hi], hi-lo)
}

func lowerReshape(l *lowering) *value {
	x, shape, keepsZero := l.in(0), l.ints(l.in(1)), l.flag("allowzero")
	for i, size := range shape {
		if size == 0 && !keepsZero {
			shape[i] = x.shape[x.axis(i)]
		}
	}
	if rest, i := -ir.Count(shape), slices.Index(shape, -1); i >= 0 && rest > 0 && ir.Count(x.shape)%rest == 0 {
		shape[i] = ir.Count(x.shape) / rest
	}
	return l.reshape(x, shape)
}

// matrix joins the axes before one, and those from it on.
func (l *lowering) matrix(x *value, axis int) *value {
	return l.reshape(x, []int{ir.Count(x.shape[:axis]), ir.Count(x.shape[axis:])})
}

func lowerFlatten(l *lowering) *value {
	x, axis := l.in(0), attr(l, "axis", 1)
	if axis != x.rank() {
		axis = x.axis(axis)
	}
	return l.matrix(x, axis)
}

// without returns a shape less some axes.
func without(shape, axes []int) []int {
	return permuted(shape, slices.DeleteFunc(identity(len(shape)), func(axis int) bool { return slices.Contains(axes, axis) }))
}

func lowerSqueeze(l *lowering) *value {
	x := l.in(0)
	if axes := l.list("axes"); axes != nil {
		return l.reshape(x, without(x.shape, distinct(axes, x.rank())))
	}
	return l.reshape(x, slices.DeleteFunc(slices.Clone(x.shape), func(size int) bool { return size == 1 }))
}

func lowerUnsqueeze(l *lowering) *value {
	x, axes := l.in(0), l.list("axes")
	shape := slices.Clone(x.shape)
	for _, axis := range slices.Sorted(slices.Values(distinct(axes, x.rank()+len(axes)))) {
		shape = slices.Insert(shape, axis, 1)
	}
	return l.reshape(x, shape)
}

func lowerTranspose(l *lowering) *value {
	reversed := identity(l.in(0).rank())
	slices.Reverse(reversed)
	return transposed(l.in(0), attr(l, "perm", reversed)...)
}

func lowerConcat(l *lowering) *value {
	parts := l.all()
	first, axis := parts[0], parts[0].axis(attr(l, "axis", 0))
	shape := slices.Clone(first.shape)
	for _, v := range parts[1:] {
		if v.rank() != first.rank() || !slices.Equal(without(v.shape, []int{axis}), without(shape, []int{axis})) {
			failf("the shapes %v and %v do not join on axis %d", first.shape, v.shape, axis)
		}
		shape[axis] += v.shape[axis]
	}
	if parts = slices.DeleteFunc(parts, func(v *value) bool { return v.node == nil }); len(parts) == 0 {
		return &value{elem: first.elem, shape: shape}
	}
	nodes, order := make([]*ir.Node, len(parts)), costliest(parts).order
	for i, v := range parts {
		nodes[i] = l.laid(v, order)
	}
	for len(nodes) > 1 {
		count := min(len(nodes), ir.MaxOperands)
		nodes = append([]*ir.Node{l.emit(ir.Concat{Axis: slices.Index(order, axis)}, nodes[:count:count]...)}, nodes[count:]...)
	}
	return held(first.elem, nodes[0], order)
}

func (l *lowering) slice(x *value, axis, start, size int) *value {
	return l.rearranged(x, 0, func(axes []ir.Axis) { axes[axis].Start, axes[axis].Size = start, size })
}

func lowerSplit(l *lowering) []*value {
	x, sizes := l.in(0), l.list("split")
	axis, count := x.axis(attr(l, "axis", 0)), attr(l, "num_outputs", len(l.node.Outputs))
	if length := x.shape[axis]; sizes == nil && count > 0 && count == len(l.node.Outputs) {
		sizes = slices.Repeat([]int{codec.CeilDiv(length, count)}, count)
		sizes[count-1] = length - sizes[0]*(count-1)
	}
	var parts []*value
	start := 0
	for _, size := range sizes {
		if size >= 0 {
			parts, start = append(parts, l.slice(x, axis, start, size)), start+size
		}
	}
	if start != x.shape[axis] || len(parts) != len(sizes) {
		failf("an axis of %d does not split into %v", x.shape[axis], sizes)
	}
	return parts
}

func lowerSlice(l *lowering) *value {
	x, starts, ends := l.in(0), l.ints(l.in(1)), l.ints(l.in(2))
	chosen, steps := identity(len(starts)), slices.Repeat([]int{1}, len(starts))
	if v := l.optional(3); v != nil {
		chosen = l.ints(v)
	}
	if v := l.optional(4); v != nil {
		steps = l.ints(v)
	}
	if len(ends) != len(starts) || len(chosen) != len(starts) || len(steps) != len(starts) || slices.Contains(steps, 0) {
		failf("the starts %v, ends %v, axes %v and steps %v do not agree", starts, ends, chosen, steps)
	}
	return l.rearranged(x, 0, func(axes []ir.Axis) {
		for i, axis := range distinct(chosen, x.rank()) {
			a, n := &axes[axis], x.shape[axis]
			if a.Step = min(max(steps[i], -n-1), n+1); a.Step > 0 {
				a.Start = position(starts[i], n, 0, n)
				a.Size = codec.CeilDiv(position(ends[i], n, a.Start, n)-a.Start, a.Step)
			} else {
				a.Start = position(starts[i], n, 0, n-1)
				a.Size = codec.CeilDiv(a.Start-position(ends[i], n, -1, a.Start), -a.Step)
			}
		}
	})
}

func (l *lowering) expand(x *value, shape []int) *value {
	if shape = commonShape(x, &value{shape: shape}); slices.Min(solid(shape)) < 0 {
		failf("there is no shape %v", shape)
	}
	return l.rearranged(l.raised(x, len(shape)), 0, func(axes []ir.Axis) {
		for i, size := range shape {
			if axes[i].Size != size {
				axes[i].Step, axes[i].Size = 0, size
			}
		}
	})
}

// repeated repeats an axis as a whole, or each of its indices in turn.
func (l *lowering) repeated(x *value, axis, times int, each bool) *value {
	if times == 1 {
		return x
	}
	at, shape := axis, slices.Clone(x.shape)
	if shape[axis] *= times; each {
		at++
	}
	with := func(size int) []int { return slices.Insert(slices.Clone(x.shape), at, size) }
	return l.reshape(l.expand(l.reshape(x, with(1)), with(times)), shape)
}

func lowerTile(l *lowering) *value {
	x, repeats := l.in(0), l.ints(l.in(1))
	if len(repeats) != x.rank() {
		failf("the repeats %v do not fit the shape %v", repeats, x.shape)
	}
	for axis, times := range repeats {
		x = l.repeated(x, axis, times, false)
	}
	return x
}

func lowerPad(l *lowering) *value {
	x, pads, mode, fill := l.in(0), l.list("pads"), attr(l, "mode", "constant"), l.float("value", 0)
	chosen := identity(x.rank())
	if v := l.optional(2); v != nil && v.node != nil {
		fill = only(l.numbers(v))
	}
	if v := l.optional(3); v != nil {
		chosen = distinct(l.ints(v), x.rank())
	}
	if len(pads) != 2*len(chosen) {
		failf("the pads %v do not fit %d axes", pads, len(chosen))
	}
	if mode == "constant" {
		return l.rearranged(x, fill, func(axes []ir.Axis) {
			for i, axis := range chosen {
				axes[axis].Start, axes[axis].Size = -pads[i], axes[axis].Size+pads[i]+pads[i+len(chosen)]
			}
		})
	}
	source := map[string]func(i, n int) int{
		"edge": func(i, n int) int { return min(max(i, 0), n-1) },
		"wrap": func(i, n int) int { return (i%n + n) % n },
		"reflect": func(i, n int) int {
			i = max(i, -i) % max(2*n-2, 1)
			return min(i, 2*n-2-i)
		},
	}[mode]
	if source == nil || x.node == nil {
		failf("the mode %q cannot pad the shape %v", mode, x.shape)
	}
	for i, axis := range chosen {
		n, before, after := x.shape[axis], pads[i], pads[i+len(chosen)]
		if size := n + before + after; size < 1 || size > maxList {
			failf("an axis of %d cannot be padded by %d and %d", n, before, after)
		} else if before != 0 || after != 0 {
			indices := identity(size)
			for j := range indices {
				indices[j] = source(j-before, n)
			}
			x = l.take(x, axis, l.integers(network.Int64, indices, size))
		}
	}
	return x
}

// indices returns 0 to n−1, lying along an axis.
func (l *lowering) indices(n, axis, rank int) *value {
	return l.along(l.integers(network.Int64, identity(listable(n)), n), axis, rank)
}

func lowerTrilu(l *lowering) *value {
	x, k := l.in(0), l.optional(1)
	if k == nil {
		k = l.integers(network.Int64, []int{0})
	}
	rows, cols := l.indices(x.shape[x.axis(-2)], 0, 2), l.indices(x.shape[x.axis(-1)], 1, 2)
	lo, hi := ir.Arg(2).Sub(ir.Arg(1)), ir.Arg(3)
	if attr(l, "upper", 1) == 0 {
		lo, hi = hi, lo
	}
	return l.apply(x.elem, lo.Do(ir.Below, hi).Do(ir.Choose, ir.Num(0), ir.Arg(0)), x, rows, cols, l.reshape(k, nil))
}

// blocks reads the side of the squares of pixels that are traded for channels.
func (l *lowering) blocks(x *value) int {
	side := attr(l, "blocksize", 0)
	if x.rank() != 4 || side < 1 || side > maxList {
		failf("the shape %v has no blocks of %d", x.shape, side)
	}
	return side
}

func lowerDepthToSpace(l *lowering) *value {
	x := l.in(0)
	side, mode := l.blocks(x), attr(l, "mode", "DCR")
	n, c, h, w := x.shape[0], x.shape[1]/(side*side), x.shape[2], x.shape[3]
	switch mode {
	case "DCR":
		x = transposed(l.reshape(x, []int{n, side, side, c, h, w}), 0, 3, 4, 1, 5, 2)
	case "CRD":
		x = transposed(l.reshape(x, []int{n, c, side, side, h, w}), 0, 1, 4, 2, 5, 3)
	default:
		failf("the mode %q does not exist", mode)
	}
	return l.reshape(x, []int{n, c, h * side, w * side})
}

func lowerSpaceToDepth(l *lowering) *value {
	x := l.in(0)
	side := l.blocks(x)
	n, c, h, w := x.shape[0], x.shape[1], x.shape[2]/side, x.shape[3]/side
	return l.reshape(transposed(l.reshape(x, []int{n, c, h, side, w, side}), 0, 3, 5, 1, 2, 4), []int{n, c * side * side, h, w})
}
