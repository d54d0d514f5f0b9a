package autodiff

import (
	"context"
	"fmt"
	"sync"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// derived is a constant that is computed from another when a session first reads it.
type derived struct {
	ir.Type
	get func() (*tensor.Tensor, error)
}

func (d derived) Describe() (tensor.Format, []int) { return d.Format, d.Sizes() }

func (d derived) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	t, err := d.get()
	if err != nil {
		return nil, err
	}
	return t.ReadRows(lo, hi)
}

// move applies an op that only moves elements. On a Param it is done once, by the host.
func (t *Tape) move(op ir.Op, n *ir.Node) *ir.Node {
	if _, constant := n.Op.(ir.Param); !constant {
		return t.emit(op, n)
	}
	n = t.dense(n)
	result, err := ir.Result(op, n)
	if err != nil {
		t.Failf("node %s: %w", t.scope, err)
	}
	return t.derive(n, ir.Describe(op), result, func(x *tensor.Tensor) (*tensor.Tensor, error) { return reference.Eval(op, []*tensor.Tensor{x}) })
}

// dense returns the f32 values of weights that are stored narrower, and any other node as it is.
func (t *Tape) dense(n *ir.Node) *ir.Node {
	if _, constant := n.Op.(ir.Param); !constant || n.Type.Format == ir.Float || n.Type.Format == ir.Index {
		return n
	}
	return t.derive(n, "f32", ir.Type{Format: ir.Float, Shape: n.Type.Shape}, func(x *tensor.Tensor) (*tensor.Tensor, error) { return x.Cast(tensor.F32) })
}

func (t *Tape) derive(from *ir.Node, how string, result ir.Type, compute func(*tensor.Tensor) (*tensor.Tensor, error)) *ir.Node {
	return t.param(from.Name+"#"+how, derived{result, sync.OnceValues(func() (*tensor.Tensor, error) {
		x, err := slab.Whole(context.Background(), from.Op.(ir.Param).Source)
		if err != nil {
			return nil, err
		}
		return compute(x)
	})})
}

// param returns the Param of a name, which must say what it holds.
func (t *Tape) param(name string, src tensor.Source) *ir.Node {
	if n := t.Find(name); n != nil {
		return n
	}
	return t.Add(name, ir.Param{Source: src})
}

// places returns 0 to n−1, along the middle one of three axes.
func (t *Tape) places(n int) *ir.Node {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i)
	}
	return t.param(fmt.Sprint("#places", n), tensor.FromFloat32(values, 1, n, 1))
}
