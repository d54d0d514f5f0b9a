package graph

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Builder makes a Graph. The zero Builder is ready to use.
//
// A value is F32, F16, BF16 or Int32, and a row is its last axis. Arithmetic is done in f32 and rounded to the type of the result,
// which is that of the first operand unless a method says otherwise. A negative axis counts from the end.
type Builder struct {
	draft  *draft
	prefix string
}

// draft is the network so far, which a builder shares with its scopes.
type draft struct {
	network.Network
	names map[string]bool
	err   error
}

// opset is the dialect of the operators that have changed. Export expands later ones, or raises the opset for them.
const opset = 13

func (b *Builder) open() *draft {
	if b == nil {
		return &draft{err: errors.New("the builder is nil")}
	}
	if b.draft == nil {
		b.draft = &draft{Network: network.Network{Opset: opset, Constants: map[string]*network.Constant{}}, names: map[string]bool{}}
	}
	return b.draft
}

// Scope returns a builder that adds to the same graph, and puts name and a dot before the names of its nodes.
func (b *Builder) Scope(name string) *Builder {
	if b == nil || name == "" {
		return b
	}
	return &Builder{b.open(), b.prefix + name + "."}
}

// Value is the result of a node. The zero Value stands for an absent bias or mask.
type Value struct{ v *value }

// Scalar returns a number for [Builder.Add], [Builder.Sub], [Builder.Mul] or [Builder.Div]. It leaves the other operand's type as it is.
func Scalar(x float32) Value { return Value{&value{elem: network.F32, number: &x}} }

// Build returns the graph that gives the outputs, each under its node's name. It leaves out what they do not need, but for inputs.
func (b *Builder) Build(outputs ...Value) (*Graph, error) {
	d := b.open()
	if d.err != nil {
		return nil, d.err
	}
	if len(outputs) == 0 {
		return nil, errNoOutputs
	}
	n := d.Clone()
	for i, out := range outputs {
		switch v := out.v; {
		case v == nil || v.owner != d:
			return nil, fmt.Errorf("output %d is not a node of this graph", i)
		case n.Producer(v.name) == nil || v.quantized:
			return nil, fmt.Errorf("output %s must be a computed value that is not quantized", v.name)
		case n.IsOutput(v.name):
			return nil, fmt.Errorf("output %s is listed twice", v.name)
		}
		n.Outputs = append(n.Outputs, out.v.port())
	}
	n.Prune()
	return seal(n)
}

func seal(n *network.Network) (*Graph, error) {
	sealed, err := lower.Seal(n)
	return (*Graph)(sealed), err
}

// Input declares an F32 or Int32 tensor that each run supplies.
func (b *Builder) Input(name string, code tensor.DType, shape ...Dim) Value {
	return b.add(name, "Input", func(s *step) *value {
		t := ir.Type{Format: tensor.Format{Code: code}}
		for _, d := range shape {
			t.Shape = append(t.Shape, ir.Dim(d.dim))
		}
		check(ir.Result(ir.Input{Type: t}))
		v := &value{name: s.name, elem: elemOf(code), shape: slices.Clone(shape)}
		s.Inputs = append(s.Inputs, v.port())
		return v
	})
}

// Param declares a constant, whose type is its source's. One that is packed with scales counts as F32.
// A session reads the source when it first needs it, and again if its GPU is lost.
func (b *Builder) Param(name string, source tensor.Source) Value {
	return b.add(name, "Param", func(s *step) *value {
		t := check(ir.Result(ir.Param{Source: source}))
		c := &network.Constant{Elem: network.F32, Shape: t.Sizes(), Source: source}
		if !t.Format.Quantized() {
			c.Elem = elemOf(t.Format.Code)
		}
		if c.Elem == network.Int32 {
			c.Source, c.Data = nil, check(slab.All(context.Background(), source)).Data
		}
		s.Constants[s.name] = c
		return &value{name: s.name, elem: c.Elem, shape: sizes(c.Shape...), format: t.Format}
	})
}

func elemOf(code tensor.DType) network.Elem {
	elem, ok := map[tensor.DType]network.Elem{tensor.F32: network.F32, tensor.F16: network.F16, tensor.BF16: network.BF16, tensor.Int32: network.Int32}[code]
	if !ok {
		failf("a value without scales must be f32, f16, bf16 or int32, not %v", code)
	}
	return elem
}
