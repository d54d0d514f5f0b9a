// Package graph builds the networks that package runtime runs.
//
// Each method of a [Builder] adds a named node. Values between nodes are f32, and a row is a value's last axis.
// The first mistake is kept and reported by [Builder.Build], so a network needs no error checks of its own.
package graph

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Graph is a verified network. It never changes, and any number of sessions may load it.
type Graph ir.Sealed

// String prints one node a line, with its type.
func (g *Graph) String() string {
	if inner := ir.Unseal((*ir.Sealed)(g)); inner != nil {
		return inner.String()
	}
	return ""
}

// Value is the result of a node. The zero Value stands for an absent bias.
type Value struct{ node *ir.Node }

// Dim is the length of an axis.
type Dim struct{ dim ir.Dim }

// Size returns a fixed length.
func Size(n int) Dim { return Dim{ir.Dim{Size: n}} }

// Symbol returns a length, such as a batch size, that each run takes from its inputs.
// It may be 0 only if it is the first axis wherever it appears.
func Symbol(name string) Dim { return Dim{ir.Dim{Symbol: name}} }

// Builder makes a Graph. The zero Builder is ready to use.
type Builder struct{ inner ir.Builder }

// Build returns the graph that gives the outputs, each under its node's name.
func (b *Builder) Build(outputs ...Value) (*Graph, error) {
	g, err := b.inner.Finish(nodes(outputs)...)
	if err != nil {
		return nil, err
	}
	return (*Graph)(ir.Seal(g)), nil
}

func nodes(values []Value) []*ir.Node {
	list := make([]*ir.Node, len(values))
	for i, v := range values {
		list[i] = v.node
	}
	return list
}

func (b *Builder) add(name string, op ir.Op, inputs ...Value) Value {
	return Value{b.inner.Add(name, op, nodes(inputs)...)}
}

// Input declares an F32 or Int32 tensor that each run supplies.
func (b *Builder) Input(name string, code tensor.DType, shape ...Dim) Value {
	t := ir.Type{Format: tensor.Format{Code: code}}
	for _, d := range shape {
		t.Shape = append(t.Shape, d.dim)
	}
	return b.add(name, ir.Input{Type: t})
}

// Param declares a constant. A session reads the source when it loads the graph, and again if its GPU is lost.
func (b *Builder) Param(name string, source tensor.Source) Value {
	return b.add(name, ir.Param{Source: source})
}

// Embedding dequantizes the rows of a table that an Int32 input chooses.
// A Linear that reads the same Param shares its packed memory.
func (b *Builder) Embedding(name string, table, ids Value) Value {
	return b.add(name, ir.Embedding{}, table, ids)
}

// Quantize quantizes x on the device for a Linear or ScaledMatMul, with an f32 scale for each block.
// Blocks span whole rows or a multiple of 32 columns. E4M3 and E5M2 take any such block. Int8 is asymmetric
// by row, which is torchao's rule, and symmetric by group.
func (b *Builder) Quantize(name string, x Value, code tensor.DType, block tensor.Block) Value {
	format := tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: block}
	if code.IsInt() && block.Cols == 0 {
		format.Shift = tensor.ZeroPoint
	}
	return b.add(name, ir.Quantize{Format: format}, x)
}

// Linear is x·wᵀ + bias, for a Param w of shape [outputs, inputs] in any format.
// With Int8 x and integer w, the sums are integers.
func (b *Builder) Linear(name string, x, w, bias Value) Value {
	if bias.node == nil {
		return b.add(name, ir.Linear{}, x, w)
	}
	return b.add(name, ir.Linear{Bias: true}, x, w, bias)
}

// ScaledMatMul is [Builder.Linear] for operands that must both be scaled float8, E4M3 or E5M2 on either side.
func (b *Builder) ScaledMatMul(name string, x, w, bias Value) Value {
	for _, v := range []Value{x, w} {
		if v.node != nil && !v.node.Type.Format.Code.IsFloat8() {
			b.inner.Fail(fmt.Errorf("node %s (ScaledMatMul): %s must be e4m3 or e5m2, not %v", name, v.node.Name, v.node.Type))
		}
	}
	return b.Linear(name, x, w, bias)
}

// RMSNorm is x / √(mean(x²) + epsilon) × weight, for each row.
func (b *Builder) RMSNorm(name string, x, weight Value, epsilon float32) Value {
	return b.add(name, ir.RMSNorm{Epsilon: epsilon}, x, weight)
}

// LayerNorm is (x − mean) / √(variance + epsilon) × weight + bias, for each row.
func (b *Builder) LayerNorm(name string, x, weight, bias Value, epsilon float32) Value {
	return b.add(name, ir.LayerNorm{Epsilon: epsilon}, x, weight, bias)
}

// Add sums two values of one shape.
func (b *Builder) Add(name string, x, y Value) Value { return b.add(name, ir.Add{}, x, y) }

// Mul multiplies two values of one shape, element by element.
func (b *Builder) Mul(name string, x, y Value) Value { return b.add(name, ir.Mul{}, x, y) }

// SiLU is x × sigmoid(x).
func (b *Builder) SiLU(name string, x Value) Value {
	return b.add(name, ir.Activate{Function: ir.SiLU}, x)
}

// GELUTanh is the tanh approximation of GELU.
func (b *Builder) GELUTanh(name string, x Value) Value {
	return b.add(name, ir.Activate{Function: ir.GELU}, x)
}

// ArgMax gives the Int32 index of the first greatest value in each row of a matrix, or −1 if the row has a NaN.
func (b *Builder) ArgMax(name string, x Value) Value { return b.add(name, ir.ArgMax{}, x) }
