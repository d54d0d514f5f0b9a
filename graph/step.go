package graph

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

type attrs = network.Attrs

// value is what a builder knows of a value of its network.
type value struct {
	owner *draft
	name  string
	elem  network.Elem
	shape []Dim
	// format is that of a Param, or of a Quantize, which alone is quantized in a way that only products can read.
	format    tensor.Format
	quantized bool
	// number is set for a Scalar, which belongs to no builder.
	number *float32
}

func (v *value) String() string { return fmt.Sprint(v.name, " ", v.shape) }

func (v *value) port() network.Port {
	p := network.Port{Name: v.name, Elem: v.elem, Shape: []network.Dim{}}
	for _, d := range v.shape {
		p.Shape = append(p.Shape, d.dim)
	}
	return p
}

// step is one call of a builder's method. It may take several nodes, which are named name/Operator,
// but for the chief one.
type step struct {
	*draft
	name  string
	chief *network.Node
}

// mistake is the panic with which a step ends early, so that methods read as straight lines.
type mistake struct{ error }

func failf(format string, args ...any) { panic(mistake{fmt.Errorf(format, args...)}) }

func check[T any](result T, err error) T {
	if err != nil {
		panic(mistake{err})
	}
	return result
}

// add runs a step. What define returns is a leaf, or the result of the step's last node.
func (b *Builder) add(name, kind string, define func(*step) *value) Value {
	d := b.open()
	switch {
	case d.err != nil:
	case name == "":
		d.err = errors.New("every node needs a name")
	case d.names[b.prefix+name]:
		d.err = fmt.Errorf("two nodes are named %q", b.prefix+name)
	}
	if d.err != nil {
		return Value{}
	}
	s, first := &step{draft: d, name: b.prefix + name}, len(d.Nodes)
	defer func() {
		switch p := recover().(type) {
		case nil:
		case mistake:
			d.err = fmt.Errorf("node %s (%s): %w", s.name, kind, p.error)
		default:
			panic(p)
		}
	}()
	d.names[s.name] = true
	v := define(s)
	if len(d.Nodes) > first {
		last := d.Nodes[len(d.Nodes)-1]
		if last.Outputs[0] = s.name; s.chief == nil {
			s.chief = last
		}
		s.chief.Name = s.name
	}
	v.owner, v.name = d, s.name
	return Value{v}
}

// fresh returns an unused name for a part of the step.
func (s *step) fresh(part string) string {
	name := s.name + "/" + part
	for i := 2; s.names[name]; i++ {
		name = fmt.Sprint(s.name, "/", part, i)
	}
	s.names[name] = true
	return name
}

// op adds a node, whose result has its first input's type and shape until the caller says otherwise. It leaves out nil inputs.
func (s *step) op(op string, a attrs, inputs ...*value) *value {
	y := &value{name: s.fresh(strings.TrimPrefix(op, "vkquant."))}
	node := &network.Node{Name: y.name, Op: op, Outputs: []string{y.name}, Attrs: a}
	for _, in := range inputs {
		if in != nil {
			node.Inputs = append(node.Inputs, in.name)
		}
	}
	if s.Nodes = append(s.Nodes, node); len(inputs) > 0 {
		y.elem, y.shape = inputs[0].elem, inputs[0].shape
	}
	return y
}

// finish makes y's node the chief one, and gives y a type.
func (s *step) finish(y *value, elem network.Elem) *value {
	s.chief = s.Producer(y.name)
	return s.cast(y, elem)
}

func (v *value) shaped(shape ...Dim) *value {
	v.shape = shape
	return v
}

func (v *value) typed(elem network.Elem) *value {
	v.elem = elem
	return v
}

func (s *step) cast(v *value, to network.Elem) *value {
	if v.elem == to {
		return v
	}
	return s.op("Cast", attrs{"to": int(to)}, v).typed(to)
}

// Literals are nodes, so that nobody takes them for weights.

func (s *step) float(x float32) *value {
	return s.op("Constant", attrs{"value_float": x}).typed(network.F32)
}

func (s *step) integer(i int) *value {
	return s.op("Constant", attrs{"value_int": i}).typed(network.Int64)
}

func (s *step) ints(list ...int) *value {
	return s.op("Constant", attrs{"value_ints": slices.Clone(list)}).typed(network.Int64)
}

// factor returns an operand that may be quantized.
func (s *step) factor(x Value) *value {
	switch {
	case x.v != nil && x.v.number != nil:
		failf("only Add, Sub, Mul and Div take a Scalar")
	case x.v == nil || x.v.owner != s.draft:
		failf("it has an input that is not a node of this graph")
	}
	return x.v
}

// array returns an operand of floats or integers.
func (s *step) array(x Value) *value {
	if s.factor(x).quantized {
		failf("%s is quantized, so only a Linear can read it", x.v.name)
	}
	return x.v
}

func (s *step) floats(x Value) *value {
	if !s.array(x).elem.IsFloat() {
		failf("%s must be floats, not %v", x.v.name, x.v.elem)
	}
	return x.v
}

func (s *step) indices(x Value) *value {
	if s.array(x).elem != network.Int32 {
		failf("%s must be int32, not %v", x.v.name, x.v.elem)
	}
	return x.v
}

// vector returns an operand of floats with one axis of that length.
func (s *step) vector(x Value, length Dim) *value {
	v := s.floats(x)
	v.mustHave(length)
	return v
}

// bias returns a vector, or nil for the zero Value.
func (s *step) bias(x Value, length Dim) *value {
	if x.v == nil {
		return nil
	}
	return s.vector(x, length)
}
