package graph

import (
	"slices"

	"github.com/vkquant/vkquant/internal/network"
)

// Sum adds x along the axes, which it drops, or along all if there are none.
func (b *Builder) Sum(name string, x Value, axes ...int) Value {
	return b.add(name, "Sum", func(s *step) *value { return s.reduce("ReduceSum", s.floats(x), axes...) })
}

// Mean averages x along the axes, which it drops, or along all if there are none. Over axes 2 and 3 it is global average pooling.
func (b *Builder) Mean(name string, x Value, axes ...int) Value {
	return b.add(name, "Mean", func(s *step) *value { return s.reduce("ReduceMean", s.floats(x), axes...) })
}

func (s *step) reduce(op string, v *value, axes ...int) *value {
	a := attrs{"keepdims": 0}
	if axes = v.distinct(axes); len(axes) == 0 {
		return s.op(op, a, v).shaped()
	}
	var shape []Dim
	for axis, d := range v.shape {
		if !slices.Contains(axes, axis) {
			shape = append(shape, d)
		}
	}
	if op == "ReduceSum" {
		return s.op(op, a, v, s.ints(axes...)).shaped(shape...)
	}
	a["axes"] = axes
	return s.op(op, a, v).shaped(shape...)
}

// Softmax is exp(x) / Σ exp(x), for each row.
func (b *Builder) Softmax(name string, x Value) Value {
	return b.add(name, "Softmax", func(s *step) *value { return s.op("Softmax", attrs{"axis": s.floats(x).axis(-1)}, x.v) })
}

// ArgMax gives the Int32 index of the first greatest value in each row, or −1 if the row has a NaN.
func (b *Builder) ArgMax(name string, x Value) Value {
	return b.add(name, "ArgMax", func(s *step) *value {
		y := s.op("ArgMax", attrs{"axis": -1, "keepdims": 0}, s.floats(x))
		return s.finish(y.typed(network.Int64).shaped(x.v.with(-1)...), network.Int32)
	})
}

// MeanSquaredError is the F32 mean of (x − target)² over all elements.
func (b *Builder) MeanSquaredError(name string, x, target Value) Value {
	return b.add(name, "MeanSquaredError", func(s *step) *value {
		s.floats(target).mustHave(s.floats(x).shape...)
		miss := s.op("Sub", nil, s.cast(x.v, network.F32), s.cast(target.v, network.F32))
		return s.reduce("ReduceMean", s.op("Mul", nil, miss, miss))
	})
}

// CrossEntropy is the F32 mean of −log softmax(row)[label] over the rows of logits, each of which has an Int32 label.
// Rows whose label is negative, such as −1, are left out. A run refuses an input whose label is beyond the classes.
func (b *Builder) CrossEntropy(name string, logits, labels Value) Value {
	return b.add(name, "CrossEntropy", func(s *step) *value {
		s.indices(labels).mustHave(s.floats(logits).with(-1)...)
		list := make([]int, logits.v.fixed(-1))
		for i := range list {
			list[i] = i
		}
		classes := &value{name: s.fresh("classes")}
		s.Constants[classes.name] = network.Integers(network.Int32, list, len(list))
		// The lookup changes nothing, but has the labels' range checked.
		checked := s.op("Min", nil, labels.v, s.op("Gather", nil, classes, labels.v))
		hot := s.op("Equal", nil, s.op("Unsqueeze", nil, checked, s.ints(-1)), classes)
		picked := s.op("Where", nil, hot, s.op("LogSoftmax", nil, s.cast(logits.v, network.F32)), s.float(0))
		counted := s.op("GreaterOrEqual", nil, s.cast(labels.v, network.F32), s.float(0)).typed(network.Bool)
		total, count := s.reduce("ReduceSum", picked), s.reduce("ReduceSum", s.cast(counted, network.F32))
		return s.op("Div", nil, s.op("Neg", nil, total), count).typed(network.F32)
	})
}
