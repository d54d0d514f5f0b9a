package lower

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

func (l *lowering) take(x *value, axis int, indices *value) *value {
	shape := slices.Concat(x.shape[:axis], indices.shape, x.shape[axis+1:])
	if slices.Contains(shape, 0) {
		return &value{elem: x.elem, shape: shape}
	}
	if indices.isConstant() {
		for _, i := range l.ints(indices) {
			if i < -x.shape[axis] || i >= x.shape[axis] {
				failf("the index %d is outside an axis of %d", i, x.shape[axis])
			}
		}
	}
	if indices.rank() == 1 {
		return held(x.elem, l.emit(ir.Take{Axis: slices.Index(x.order, axis)}, l.laid(x, x.order), l.plain(indices)), x.order)
	}
	return l.shaped(x.elem, l.emit(ir.Take{Axis: axis}, l.plain(x), l.plain(indices)), shape...)
}

func lowerGather(l *lowering) *value {
	x, indices := l.in(0), l.in(1)
	axis := x.axis(attr(l, "axis", 0))
	if axis == 0 && x.rank() == 2 && x.packed != nil {
		return l.embedding(x, indices)
	}
	return l.take(x, axis, indices)
}

// embedding keeps the table packed if the host can check the ids, which it can for an input.
func (l *lowering) embedding(table, ids *value) *value {
	if table.rank() != 2 {
		failf("a table has 2 axes, not the shape %v", table.shape)
	}
	if _, given := l.plain(ids).Op.(ir.Input); !given {
		return l.take(table, 0, ids)
	}
	shape := append(slices.Clone(ids.shape), table.shape[1])
	if !table.isConstant() {
		return l.shaped(table.elem, l.emit(ir.Take{IDs: true}, l.plain(table), l.plain(ids)), shape...)
	}
	return l.shaped(table.elem, l.emit(ir.Embedding{}, l.weights(table, 0, 1), l.plain(ids)), shape...)
}

// exactIntegers is how far an f32, and so a formula, can count.
const exactIntegers = 1 << 24

// takeAt gathers from x's leading axes, of which each has a value of coordinates. Those broadcast together.
func (l *lowering) takeAt(x *value, coordinates []*value) *value {
	lead := x.shape[:len(coordinates)]
	if ir.Count(lead) > exactIntegers {
		failf("it cannot index more than 2²⁴ places, as %v has", lead)
	}
	// One coordinate out of range must not pass for another place.
	place := l.floats([]float32{0})
	for axis, c := range coordinates {
		i, size := ir.Arg(1), ir.Num(float32(lead[axis]))
		i = i.Do(ir.Below, ir.Num(0)).Do(ir.Choose, i.Add(size), i)
		inside := atMost(ir.Num(0), i).Mul(i.Do(ir.Below, size))
		place = l.apply(network.F32, inside.Do(ir.Choose, ir.Arg(0).Mul(size).Add(i), ir.Num(float32(math.Inf(1)))), place, c)
	}
	return l.take(l.reshape(x, append([]int{ir.Count(lead)}, x.shape[len(lead):]...)), 0, l.cast(place, network.Int64))
}

func lowerGatherElements(l *lowering) *value {
	x, indices := l.in(0), l.in(1)
	if indices.rank() != x.rank() {
		failf("the indices %v do not fit the shape %v", indices.shape, x.shape)
	}
	var coordinates []*value
	for axis, size := range indices.shape {
		coordinates = append(coordinates, l.indices(size, axis, x.rank()))
	}
	axis := x.axis(attr(l, "axis", 0))
	coordinates[axis] = indices
	return l.takeAt(x, coordinates)
}

func lowerGatherND(l *lowering) *value {
	x, indices, batch := l.in(0), l.in(1), attr(l, "batch_dims", 0)
	last := indices.axis(-1)
	if batch < 0 || batch > last || indices.node == nil || batch+indices.shape[last] > x.rank() || !slices.Equal(x.shape[:batch], indices.shape[:batch]) {
		failf("the indices %v do not fit the shape %v with %d batch axes", indices.shape, x.shape, batch)
	}
	var coordinates []*value
	for axis := range batch {
		coordinates = append(coordinates, l.indices(x.shape[axis], axis, last))
	}
	for i := range indices.shape[last] {
		coordinates = append(coordinates, l.reshape(l.slice(indices, last, i, 1), indices.shape[:last]))
	}
	return l.takeAt(x, coordinates)
}
