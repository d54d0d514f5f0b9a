package lower

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// deferred is a constant that is computed when it is first read. Most never are: a session holds them already,
// or a kernel takes the packed form.
type deferred struct {
	format tensor.Format
	shape  []int
	make   func() (*tensor.Tensor, error)

	// Weights pass through several forms, so a result is held firmly only until its last row has been read.
	mu      sync.Mutex
	result  weak.Pointer[tensor.Tensor]
	reading atomic.Pointer[tensor.Tensor]
}

func (d *deferred) Describe() (tensor.Format, []int) { return d.format, d.shape }

func (d *deferred) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	t, err := whole(d)
	if err != nil {
		return nil, err
	}
	if d.reading.Store(t); hi >= ir.Count(d.shape[:len(d.shape)-1]) {
		d.reading.Store(nil)
	}
	return t.ReadRows(lo, hi)
}

// whole returns all of a source, which the caller must not change.
func whole(src tensor.Source) (t *tensor.Tensor, err error) {
	d, ok := src.(*deferred)
	if !ok {
		return slab.Whole(context.Background(), src)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if t = d.result.Value(); t == nil {
		if t, err = d.make(); err == nil {
			d.result = weak.Make(t)
		}
	}
	return t, err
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
		l.emitted[name] = l.add(name, ir.Param{Source: &deferred{format: format, shape: shape, make: func() (_ *tensor.Tensor, err error) {
			in := make([]*tensor.Tensor, len(sources))
			for i, src := range sources {
				if in[i], err = whole(src); err != nil {
					return nil, err
				}
			}
			return compute(in)
		}}})
	}
	return l.emitted[name]
}

// fold returns the result of an op on Params.
func (l *lowering) fold(op ir.Op, inputs []*ir.Node) *ir.Node {
	t := must(ir.Result(op, inputs...))
	compute := func(in []*tensor.Tensor) (*tensor.Tensor, error) { return reference.Eval(op, in) }
	switch op := op.(type) {
	case ir.Reshape:
		compute = func(in []*tensor.Tensor) (*tensor.Tensor, error) {
			return &tensor.Tensor{Shape: op.Shape, Format: t.Format, Data: in[0].Data}, nil
		}
	case ir.Encode, ir.Quantize:
		// Their scales lie as the device wants them only if it makes them.
		return l.add(l.node.Name+"."+stepName(op), op, inputs...)
	}
	return l.derive(fmt.Sprintf("%#v", op), t.Format, t.Sizes(), inputs, compute)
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
		n = l.add(name, ir.Param{Source: &deferred{format: ir.Index, shape: shape, make: func() (*tensor.Tensor, error) {
			return saturated(c.Ints(), shape), nil
		}}})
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
	listable(ir.Count(v.shape))
	return must(whole(l.plain(v).Op.(ir.Param).Source))
}

func (l *lowering) ints(v *value) []int {
	if v.elem.IsFloat() {
		failf("it needs integers, not %v %v", v.elem, v.shape)
	}
	return widen(codec.View[int32](l.known(v).Data))
}

func widen(words []int32) []int {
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
	c := l.node.Literal()
	if clear(l.unread); c == nil {
		failf("it has no value that is numbers")
	}
	return l.constant("", c)
}

func lowerConstantOfShape(l *lowering) *value {
	fill := l.constant("", attr(l, "value", network.Floats([]float32{0})))
	return l.expand(l.reshape(fill, nil), l.ints(l.in(0)))
}

// maxList bounds what a small file can make the host allocate.
const maxList = 1 << 26

// listable returns a length if the host may list that many elements.
func listable(length int) int {
	if length < 0 || length > maxList {
		failf("it cannot list %d elements", length)
	}
	return length
}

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
	if step == 0 || !(count <= maxList) {
		failf("it cannot make %v elements in steps of %v", count, step)
	}
	ints, floats := make([]int, int(count)), make([]float32, int(count))
	for i := range ints {
		ints[i], floats[i] = int(start)+i*int(step), float32(start+float64(i)*step)
	}
	if elem.IsFloat() {
		return l.cast(l.floats(floats, len(floats)), elem)
	}
	return l.integers(elem, ints, len(ints))
}
