package graph

import (
	"slices"

	"github.com/vkquant/vkquant/internal/network"
)

// Reshape gives x's elements another shape, which may use the symbols of any input. One Size(-1) takes what is left.
func (b *Builder) Reshape(name string, x Value, shape ...Dim) Value {
	return b.add(name, "Reshape", func(s *step) *value {
		v, given, rest := s.array(x), slices.Clone(shape), slices.Index(shape, Size(-1))
		if rest >= 0 {
			given[rest] = Size(1)
		}
		if len(shape) == 0 || slices.ContainsFunc(given, func(d Dim) bool { return d.Size() < 1 && d.Symbol() == "" }) {
			failf("%v needs axes that are positive or symbols, with at most one -1", shape)
		}
		left, whole := quotient(v.shape, given)
		if !whole || rest < 0 && left.Size() > 1 {
			failf("%v cannot become %v", v, shape)
		}
		if rest >= 0 {
			given[rest] = left
		}
		return s.op("Reshape", nil, v, s.target(v, shape)).shaped(given...)
	})
}

// target returns a shape as Reshape reads it for v, where 0 keeps an axis. Other symbols come from the inputs.
func (s *step) target(v *value, shape []Dim) *value {
	var parts []*value
	var run []int
	flush := func() {
		if len(run) > 0 {
			parts, run = append(parts, s.ints(run...)), nil
		}
	}
	for i, d := range shape {
		if d.Symbol() == "" || i < len(v.shape) && v.shape[i] == d {
			run = append(run, d.Size())
			continue
		}
		at := slices.IndexFunc(s.Inputs, func(p network.Port) bool { return slices.Contains(p.Shape, d.dim) })
		if at < 0 {
			failf("no input has the symbol %s", d)
		}
		flush()
		input := s.Inputs[at]
		parts = append(parts, s.op("Gather", nil, s.op("Shape", nil, &value{name: input.Name}), s.ints(slices.Index(input.Shape, d.dim))))
	}
	if flush(); len(parts) == 1 {
		return parts[0]
	}
	return s.op("Concat", attrs{"axis": 0}, parts...)
}

// lastAxes reshapes the last count axes of v.
func (s *step) lastAxes(v *value, count int, to ...int) *value {
	kept := len(v.shape) - count
	return s.op("Reshape", nil, v, s.ints(append(make([]int, kept), to...)...)).shaped(slices.Concat(v.shape[:kept], sizes(to...))...)
}

// Flatten joins all axes but the first.
func (b *Builder) Flatten(name string, x Value) Value {
	return b.add(name, "Flatten", func(s *step) *value {
		first := s.array(x).dim(0)
		rest, _ := quotient(x.v.shape[1:], nil)
		return s.op("Flatten", nil, x.v).shaped(first, rest)
	})
}

// Transpose gives the value whose axis i is axis order[i] of x.
func (b *Builder) Transpose(name string, x Value, order ...int) Value {
	return b.add(name, "Transpose", func(s *step) *value { return s.transpose(s.array(x), order...) })
}

func (s *step) transpose(v *value, order ...int) *value {
	if len(order) != len(v.shape) || len(order) == 0 {
		failf("%v is no order for the axes of %v", order, v)
	}
	var shape []Dim
	for _, axis := range order {
		shape = append(shape, v.dim(axis))
	}
	return s.op("Transpose", attrs{"perm": v.distinct(order)}, v).shaped(shape...)
}

// distinct resolves axes, of which none may repeat.
func (v *value) distinct(axes []int) (resolved []int) {
	for _, axis := range axes {
		if slices.Contains(resolved, v.axis(axis)) {
			failf("the axes %v repeat", axes)
		}
		resolved = append(resolved, v.axis(axis))
	}
	return resolved
}

// Slice keeps indices lo to hi−1 of an axis.
func (b *Builder) Slice(name string, x Value, axis, lo, hi int) Value {
	return b.add(name, "Slice", func(s *step) *value {
		v := s.array(x)
		length := v.dim(axis).Size()
		if lo < 0 || hi <= lo || length > 0 && hi > length {
			failf("%v has no indices %d to %d on axis %d", v, lo, hi-1, axis)
		}
		// A symbolic axis may prove too short, which Gather refuses and Slice would hide.
		if length == 0 {
			indices := s.op("Range", nil, s.integer(lo), s.integer(hi), s.integer(1))
			return s.op("Gather", attrs{"axis": axis}, v, indices).shaped(v.with(axis, Size(hi-lo))...)
		}
		return s.op("Slice", nil, v, s.ints(lo), s.ints(hi), s.ints(axis)).shaped(v.with(axis, Size(hi-lo))...)
	})
}

// Concat joins values of one type along an axis.
func (b *Builder) Concat(name string, axis int, parts ...Value) Value {
	return b.add(name, "Concat", func(s *step) *value {
		if len(parts) == 0 {
			failf("it has nothing to join")
		}
		first, total, fixed := s.array(parts[0]), 0, true
		var inputs []*value
		for _, part := range parts {
			v := s.array(part).ofRank(len(first.shape))
			if v.mustHave(first.with(axis, v.dim(axis))...); v.elem != first.elem {
				failf("%s is %v, but %s is %v", v.name, v.elem, first.name, first.elem)
			}
			inputs, total, fixed = append(inputs, v), total+v.dim(axis).Size(), fixed && v.dim(axis).Size() > 0
		}
		if !fixed {
			total = 0
		}
		return s.op("Concat", attrs{"axis": axis}, inputs...).shaped(first.with(axis, Size(total))...)
	})
}
