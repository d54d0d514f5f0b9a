package conformance

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// arrays covers the ops of networks other than language models.
func (s *suite) arrays() {
	s.group("map", s.maps)
	s.group("move", s.moves)
	s.group("sum", s.sums)
	s.group("window", s.windows)
	s.group("conv", s.convs)
	s.group("operands", s.operands)
	s.group("variables", s.variables)
}

// noise returns Gaussian values that the name and shape seed.
func noise(name string, shape ...int) *tensor.Tensor {
	rng := seeded(append([]int{int(crc32.ChecksumIEEE([]byte(name)))}, shape...)...)
	return tensor.FromFloat32(normal(rng, 1, ir.Count(shape)), shape...)
}

// marred is noise with a NaN first, and infinities in the middle and last.
func marred(shape ...int) *tensor.Tensor {
	t := noise("marred", shape...)
	values := codec.View[float32](t.Data)
	values[0], values[len(values)/2], values[len(values)-1] = nan, -infinity, infinity
	return t
}

// words returns int32 of every size. Moved as floats, the small ones would flush and the negative ones be NaN.
func words(shape ...int) *tensor.Tensor {
	rng, values := seeded(shape...), make([]int32, ir.Count(shape))
	for i := range values {
		values[i] = int32(rng.Uint32()) >> rng.IntN(32)
	}
	return tensor.FromInt32(values, shape...)
}

// unary returns the case of an op on one input.
func unary(op ir.Op, fill func(shape ...int) *tensor.Tensor, shape ...int) (name string, run func(*trial)) {
	return fmt.Sprintf("%s%v/%v", ir.Kind(op), op, shape), func(t *trial) {
		b := t.bench()
		b.check(b.Add("y", op, b.given("x", fill(shape...))))
	}
}

func plain(shape ...int) *tensor.Tensor { return noise("x", shape...) }

// transposing returns the op that puts the axes of a shape in another order.
func transposing(shape []int, order ...int) (op ir.Rearrange) {
	for _, from := range order {
		op.Axes = append(op.Axes, ir.Axis{From: from, Step: 1, Size: shape[from]})
	}
	return op
}

// sliced pads, reverses and skips.
var sliced = ir.Rearrange{Fill: -infinity, Axes: []ir.Axis{{From: 1, Start: 8, Step: -2, Size: 7}, {From: 0, Start: -1, Step: 1, Size: 5}, {From: 2, Start: 1, Step: 3, Size: 12}}}

// moves covers the ops that only move elements.
func (s *suite) moves() {
	for _, c := range [][2][]int{
		{{33, 65}, {1, 0}},
		{{2, 3, 9, 7}, {0, 2, 3, 1}},
		{{2, 5, 3, 36}, {0, 2, 1, 3}},
		{{2, 3, 1, 2, 3, 2, 2, 3}, {7, 5, 6, 0, 2, 1, 4, 3}},
	} {
		s.deal(unary(transposing(c[0], c[1]...), marred, c[0]...))
	}
	s.deal(unary(sliced, plain, 3, 7, 33))
	s.deal(unary(ir.Rearrange{Fill: -7, Axes: []ir.Axis{{From: 0, Size: 3}, {From: 1, Start: -2, Step: 1, Size: 37}}}, words, 1, 33))
	s.deal(unary(ir.Rearrange{Axes: []ir.Axis{{From: 0, Start: 2, Step: -1, Size: 3}, {From: 1, Start: 1, Size: 70}}}, words, 3, 2))
	s.deal("reshape", func(t *trial) {
		b := t.bench()
		x := b.Add("flat", ir.Reshape{Shape: []int{105}}, b.given("x", marred(3, 5, 7)))
		again := b.Add("again", ir.Reshape{Shape: []int{105}}, b.Add("sum", ir.Add{}, x, x))
		b.check(x, again, b.Add("twice", ir.Add{}, again, x), b.Add("constant", ir.Reshape{Shape: []int{3, 5}}, b.param("words", words(5, 3))))
	})
	for axis := range 3 {
		s.deal(fmt.Sprint("concat/", axis), func(t *trial) { concat(t, axis) })
	}
	for axis := range 3 {
		s.deal(fmt.Sprint("take/", axis), func(t *trial) { take(t, axis) })
	}
	s.deal("an input index is checked", func(t *trial) {
		b := t.bench()
		b.check(b.Add("y", ir.Take{}, b.array("x", 5, 3), b.given("at", tensor.FromInt32([]int32{4, -5}))))
		b.inputs["at"] = codec.Bytes([]int32{0, -6})
		if err := b.program.Run(t.ctx, b.call()); err == nil || !strings.Contains(err.Error(), "at[1] is -6") {
			t.failf("an index beyond the axis gave %v", err)
		}
	})
}

// concat joins floats, or on the middle axis integers. One operand is a constant, and one comes twice.
func concat(t *trial, axis int) {
	b, in := t.bench(), []*ir.Node(nil)
	for i, size := range []int{1, 33, 4, 3, 2}[:1+2*axis] {
		shape := slices.Replace([]int{2, 3, 5}, axis, axis+1, size)
		value, name := []func(...int) *tensor.Tensor{marred, words, plain}[axis](shape...), fmt.Sprint("x", i)
		if i == 1 {
			in = append(in, b.param(name, value))
		} else {
			in = append(in, b.given(name, value))
		}
	}
	b.check(b.Add("y", ir.Concat{Axis: axis}, append(in, in[0])...))
}

// strayIndices declares indices [3, 4] for an axis of 7, which the host does not see. They repeat, leave out 3, count from
// the end and go out of range.
func (b *bench) strayIndices() *ir.Node {
	return b.Add("at", ir.Reshape{Shape: []int{3, 4}}, b.given("indices", tensor.FromInt32([]int32{6, 0, -1, 7, 2, 2, -7, -8, math.MaxInt32, 2, math.MinInt32, 1})))
}

func take(t *trial, axis int) {
	b, shape := t.bench(), slices.Replace([]int{2, 3, 33}, axis, axis+1, 7)
	b.check(b.Add("y", ir.Take{Axis: axis}, b.given("x", []func(...int) *tensor.Tensor{plain, words, marred}[axis](shape...)), b.strayIndices()))
}

func scatter(t *trial, axis int) {
	b, shape := t.bench(), slices.Replace([]int{2, 3, 33}, axis, axis+1, 3, 4)
	b.check(b.Add("y", ir.Scatter{Axis: axis, Size: 7}, b.given("x", []func(...int) *tensor.Tensor{plain, marred, plain}[axis](shape...)), b.strayIndices()))
}

// sums covers Reduce, Scatter and MatMul.
func (s *suite) sums() {
	for i, shape := range [][]int{{3, 1, 5001, 1}, {5, 7, 7, 33}, {1, 60, 50, 3}, {70, 3, 1, 1}, {1, 257, 257, 1}, {5, 1, 1, 1}} {
		s.deal(unary(ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 3}, []func(...int) *tensor.Tensor{plain, marred}[i%4/3], shape...))
		s.deal(unary(ir.Reduce{Reduction: ir.Greatest + ir.Reduction(i%2), Lo: 1, Hi: 3}, []func(...int) *tensor.Tensor{marred, plain}[i/4], shape...))
	}
	for axis := range 3 {
		s.deal(fmt.Sprint("scatter/", axis), func(t *trial) { scatter(t, axis) })
	}
	s.deal("scatter/many", func(t *trial) {
		b, at := t.bench(), words(700)
		for i, word := range codec.View[int32](at.Data) {
			codec.View[int32](at.Data)[i] = word % 300
		}
		b.check(b.Add("y", ir.Scatter{Size: 290}, b.array("x", 700, 3), b.given("at", at)))
	})
	for i, sides := range [][5]int{{3, 3, 33, 31, 65}, {1, 2, 5, 1, 3}, {2, 1, 70, 160, 33}, {1, 1, 1, 1001, 1}, {2, 2, 3, 64, 130}, {5, 5, 17, 16, 4}} {
		s.deal(matMul(ir.MatMul{TransposeA: i&1 != 0, TransposeB: i&2 != 0}, []func(...int) *tensor.Tensor{plain, marred}[i/5], sides))
	}
	// These wrap, and pass 2²⁴ where they do not.
	s.deal(matMul(ir.MatMul{TransposeB: true}, words, [5]int{2, 1, 5, 33, 3}))
	s.deal(matMul(ir.MatMul{TransposeA: true}, words, [5]int{2, 2, 33, 3, 65}))
}

// matMul takes the two batch sizes, then M, K and N.
func matMul(op ir.MatMul, fill func(...int) *tensor.Tensor, sides [5]int) (name string, run func(*trial)) {
	return fmt.Sprintf("matmul%v/%v", op, sides), func(t *trial) {
		b, left, right := t.bench(), []int{sides[0], sides[2], sides[3]}, []int{sides[1], sides[3], sides[4]}
		if op.TransposeA {
			slices.Reverse(left[1:])
		}
		if op.TransposeB {
			slices.Reverse(right[1:])
		}
		b.check(b.Add("y", op, b.given("a", fill(left...)), b.given("b", fill(right...))))
	}
}

// arrayTour reaches each op on arrays in few pipelines.
func (s *suite) arrayTour() {
	s.add("exact verbs", exactVerbs)
	s.add("inexact verbs", inexactVerbs)
	s.add(unary(sliced, plain, 3, 7, 33))
	s.add(unary(transposing([]int{33, 65}, 1, 0), plain, 33, 65))
	s.add("concat", func(t *trial) { concat(t, 1) })
	s.add("take", func(t *trial) { take(t, 1) })
	s.add("scatter", func(t *trial) { scatter(t, 1) })
	s.add(unary(ir.Reduce{Reduction: ir.Sum, Lo: 1, Hi: 2}, plain, 3, 5001))
	s.add(matMul(ir.MatMul{TransposeB: true}, plain, [5]int{2, 1, 33, 31, 65}))
	s.add(matMul(ir.MatMul{}, words, [5]int{2, 2, 5, 33, 3}))
	s.add("unfold and fold", func(t *trial) { unfoldAndFold(t, skewed, 3) })
	s.add("conv net", func(t *trial) {
		b := t.bench()
		b.check(b.convNet())
	})
	s.add("descent", descent)
	s.probe(IntegerImages)
}
