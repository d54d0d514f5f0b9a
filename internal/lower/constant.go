package lower

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/cpu/reference"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// deferred is a constant that is computed when it is first read. Most never are: a session holds them already,
// or a kernel takes the packed form.
type deferred struct {
	format tensor.Format
	shape  []int
	get    func() (*tensor.Tensor, error)
}

func (d deferred) Describe() (tensor.Format, []int) { return d.format, d.shape }

func (d deferred) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	t, err := d.get()
	if err != nil {
		return nil, err
	}
	return t.ReadRows(lo, hi)
}

// derive returns a Param that compute makes from others. Its name comes from the recipe and from theirs,
// so that it means the same contents at every size of the inputs.
func (l *lowering) derive(recipe string, format tensor.Format, shape []int, from []*ir.Node, compute func([]*tensor.Tensor) (*tensor.Tensor, error)) *ir.Node {
	label, sources := "constant", make([]tensor.Source, len(from))
	for i, n := range slices.Backward(from) {
		recipe, label, sources[i] = fmt.Sprintf("%s %q", recipe, n.Name), n.Name, n.Op.(ir.Param).Source
	}
	const digits = 16
	if at := len(label) - digits - 1; at > 0 && label[at] == '#' {
		label = label[:at]
	}
	digest := sha256.Sum256(fmt.Append(nil, recipe, format, shape))
	name := fmt.Sprintf("%s#%x", label, digest[:digits/2])
	if l.emitted[name] == nil {
		l.emitted[name] = l.add(name, ir.Param{Source: deferred{format, shape, sync.OnceValues(func() (_ *tensor.Tensor, err error) {
			in := make([]*tensor.Tensor, len(sources))
			for i, src := range sources {
				if in[i], err = slab.Whole(context.Background(), src); err != nil {
					return nil, err
				}
			}
			return compute(in)
		})}})
	}
	return l.emitted[name]
}

// fold returns the result of an op on Params.
func (l *lowering) fold(op ir.Op, inputs []*ir.Node) *ir.Node {
	t := must(ir.Result(op, inputs...))
	switch op := op.(type) {
	case ir.Take:
		checkIndices(must(read(inputs[1]).Int32()), inputs[0].Type.Sizes()[op.Axis])
	case ir.Encode, ir.Quantize:
		// Their scales lie as the device wants them only if it makes them.
		return l.add(l.node.Name+"."+stepName(op), op, inputs...)
	}
	return l.derive(fmt.Sprintf("%#v", op), t.Format, t.Sizes(), inputs, func(in []*tensor.Tensor) (*tensor.Tensor, error) { return reference.Eval(op, in) })
}

func checkIndices[T int | int32](indices []T, size int) {
	for _, i := range indices {
		if int(i) < -size || int(i) >= size {
			failf("the index %d is outside an axis of %d", i, size)
		}
	}
}

func read(param *ir.Node) *tensor.Tensor {
	return must(slab.Whole(context.Background(), param.Op.(ir.Param).Source))
}

// constant returns the value of one of the network's constants, or of an attribute if it has no name.
func (l *lowering) constant(name string, c *network.Constant) *value {
	shape := solid(c.Shape)
	var n, stored *ir.Node
	switch {
	case ir.Count(c.Shape) == 0:
		return &value{elem: c.Elem, shape: c.Shape}
	case name == "" && c.Source == nil:
		return l.integers(c.Elem, c.Ints(), c.Shape...)
	case c.Mutable:
		n = l.add(name, ir.Variable{Initial: tensor.FromFloat32(must(c.Float32()), shape...)})
	case name == "":
		n = l.floats(must(c.Float32()), shape...).node
	case c.Source == nil:
		n = l.add(name, ir.Param{Source: deferred{ir.Index, shape, sync.OnceValues(func() (*tensor.Tensor, error) {
			return saturated(c.Ints(), shape), nil
		})}})
	case len(c.Shape) == 0:
		n = l.add(name, ir.Param{Source: tensor.FromFloat32(must(c.Float32()))})
	default:
		if n = l.add(name, ir.Param{Source: c.Source}); n.Type.Format != ir.Float {
			stored, n = n, l.derive("f32", ir.Float, shape, []*ir.Node{n}, func(in []*tensor.Tensor) (*tensor.Tensor, error) {
				values, err := in[0].Float32()
				return tensor.FromFloat32(values, shape...), err
			})
		}
	}
	v := held(c.Elem, n, identity(len(c.Shape)))
	v.stored = stored
	return v
}

// saturated keeps the meaning of the largest int64, which slices use for "to the end".
func saturated(values, shape []int) *tensor.Tensor {
	words := make([]int32, len(values))
	for i, v := range values {
		words[i] = int32(min(max(v, math.MinInt32), math.MaxInt32))
	}
	return tensor.FromInt32(words, solid(shape)...)
}

func (l *lowering) literal(elem network.Elem, t *tensor.Tensor, shape []int) *value {
	if ir.Count(shape) == 0 {
		return &value{elem: elem, shape: shape}
	}
	n := l.derive(string(t.Data), t.Format, t.Shape, nil, func([]*tensor.Tensor) (*tensor.Tensor, error) { return t, nil })
	return held(elem, n, identity(len(shape)))
}

func (l *lowering) integers(elem network.Elem, values []int, shape ...int) *value {
	return l.literal(elem, saturated(values, shape), shape)
}

func (l *lowering) floats(values []float32, shape ...int) *value {
	return l.literal(network.F32, tensor.FromFloat32(values, solid(shape)...), shape)
}

// known returns the elements of a value that must not depend on what the inputs hold.
func (l *lowering) known(v *value) *tensor.Tensor {
	if !v.isConstant() {
		failf("%s must follow from constants and shapes, not from what the inputs hold", v.node.Name)
	}
	if v.node == nil {
		return &tensor.Tensor{Shape: []int{0}, Format: formatOf(v.elem)}
	}
	return read(l.plain(v))
}

func (l *lowering) ints(v *value) []int {
	if v.elem.IsFloat() {
		failf("it needs integers, not %v %v", v.elem, v.shape)
	}
	words := must(l.known(v).Int32())
	values := make([]int, len(words))
	for i, w := range words {
		values[i] = int(w)
	}
	return values
}

// numbers returns the elements of a constant of any type.
func (l *lowering) numbers(v *value) []float32 {
	return must(l.known(l.cast(v, network.F32)).Float32())
}

// only returns the one element of a list.
func only[T any](list []T) T {
	if len(list) != 1 {
		failf("it needs a scalar, not %d values", len(list))
	}
	return list[0]
}

func lowerConstant(l *lowering) *value {
	switch attrs := l.node.Attrs; {
	case attrs["value_float"] != nil:
		return l.floats([]float32{l.float("value_float", 0)})
	case attrs["value_int"] != nil:
		return l.integers(network.Int64, []int{attr(l, "value_int", 0)})
	case attrs["value_floats"] != nil:
		values := attr[[]float32](l, "value_floats", nil)
		return l.floats(values, len(values))
	case attrs["value_ints"] != nil:
		values := attr[[]int](l, "value_ints", nil)
		return l.integers(network.Int64, values, len(values))
	case attrs["value"] == nil:
		failf("it has no value that is numbers")
	}
	return l.constant("", attr[*network.Constant](l, "value", nil))
}

func lowerConstantOfShape(l *lowering) *value {
	fill := l.constant("", attr(l, "value", network.Floats([]float32{0})))
	return l.expand(l.reshape(fill, nil), l.ints(l.in(0)))
}

// maxRange bounds what a Range makes the host allocate.
const maxRange = 1 << 26

func lowerRange(l *lowering) *value {
	elem := l.in(0).elem
	number := func(i int) float64 {
		if elem.IsFloat() {
			return float64(only(l.numbers(l.in(i))))
		}
		return float64(only(l.ints(l.in(i))))
	}
	start, step := number(0), number(2)
	count := max(math.Ceil((number(1)-start)/step), 0)
	if !(count <= maxRange) {
		failf("it cannot make %v elements", count)
	}
	ints, floats := make([]int, int(count)), make([]float32, int(count))
	for i := range ints {
		ints[i], floats[i] = int(start)+i*int(step), float32(start+float64(i)*step)
	}
	if elem.IsFloat() {
		return l.floats(floats, len(floats))
	}
	return l.integers(elem, ints, len(ints))
}
