// Package excerpt cuts a few nodes out of a graph, with the values that reached them, so that they can run alone.
package excerpt

import (
	"context"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Excerpt is some nodes, in order, and the value of every other node that they read, by name.
type Excerpt struct {
	Nodes  []*ir.Node
	Values map[string]tensor.Source
}

// Graph returns the nodes as a graph, and its inputs. Symbols stay symbols, so a device picks the same kernels.
func (e Excerpt) Graph() (*ir.Graph, map[string]*tensor.Tensor, error) {
	var b ir.Builder
	copies, inputs := map[*ir.Node]*ir.Node{}, map[string]*tensor.Tensor{}
	for _, n := range e.Nodes {
		// A quantized operand from outside becomes a constant, whose fixed shape a residual must share.
		fixed := slices.ContainsFunc(n.Inputs, func(from *ir.Node) bool {
			_, quantized := from.Op.(ir.Quantize)
			return quantized && !slices.Contains(e.Nodes, from)
		})
		var in []*ir.Node
		for _, from := range n.Inputs {
			if _, done := copies[from]; !done {
				copies[from] = e.standIn(&b, from, fixed, inputs)
			}
			in = append(in, copies[from])
		}
		copies[n] = b.Add(n.Name, n.Op, in...)
	}
	var outputs []*ir.Node
	for _, n := range e.Nodes {
		if !slices.ContainsFunc(e.Nodes, func(later *ir.Node) bool { return slices.Contains(later.Inputs, n) }) {
			outputs = append(outputs, reader(&b, copies[n]))
		}
	}
	g, err := b.Finish(outputs...)
	return g, inputs, err
}

// standIn adds what gives the value of a node outside the excerpt, and notes any input that this takes.
func (e Excerpt) standIn(b *ir.Builder, n *ir.Node, fixed bool, inputs map[string]*tensor.Tensor) *ir.Node {
	value := e.Values[n.Name]
	format, shape := value.Describe()
	switch op := n.Op.(type) {
	case ir.State, ir.Store:
		return b.Add(n.Name, ir.State{Code: format.Code, Cols: shape[1], Initial: value.(*tensor.Tensor)})
	case ir.Variable, ir.Assign:
		return b.Add(n.Name, ir.Variable{Initial: value.(*tensor.Tensor)})
	case ir.Param, ir.Quantize:
		return b.Add(n.Name, ir.Param{Source: value})
	case ir.Encode:
		// Its values give the same codes again, and a device's choice of kernel may depend on the op.
		values, err := value.(*tensor.Tensor).Float32()
		b.Fail(err)
		inputs[n.Name+".values"] = tensor.FromFloat32(values, shape...)
		return b.Add(n.Name, op, b.Add(n.Name+".values", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(shape...)}}))
	case ir.Input:
	default:
		if format == ir.Index { // as an input, an index out of range would be refused
			return b.Add(n.Name, ir.Param{Source: value})
		}
	}
	t := ir.Type{Format: format, Shape: ir.Fixed(shape...)}
	for axis, d := range n.Type.Shape {
		if d.Symbol != "" && !fixed {
			t.Shape[axis] = d
		}
	}
	inputs[n.Name] = value.(*tensor.Tensor)
	return b.Add(n.Name, ir.Input{Type: t})
}

// reader returns n, or a node that needs it if it cannot be an output itself.
func reader(b *ir.Builder, n *ir.Node) *ir.Node {
	if n == nil {
		return nil
	}
	switch n.Op.(type) {
	case ir.Store:
		return b.Add(n.Name+".reader", ir.Add{}, n.Inputs[1], n.Inputs[1])
	case ir.Assign:
		return b.Add(n.Name+".reader", ir.Add{}, n, n)
	case ir.Encode:
		return b.Add(n.Name+".reader", ir.Decode{}, n)
	case ir.Quantize:
		k := n.Type.Width().Size
		zeros := b.Add(n.Name+".reader.weight", ir.Param{Source: tensor.FromFloat32(make([]float32, k), 1, k)})
		return b.Add(n.Name+".reader", ir.Linear{}, n, zeros)
	}
	return n
}

// Own returns the excerpt with every value in memory, so that it outlives the files that they came from.
func (e Excerpt) Own(ctx context.Context) (_ Excerpt, err error) {
	e.Values = maps.Clone(e.Values)
	for name, src := range e.Values {
		if e.Values[name], err = slab.Whole(ctx, src); err != nil {
			return e, err
		}
	}
	return e, nil
}

// Window returns the excerpt cut down to about that many rows of its weights, those behind one element of its result.
// It gives false if that would leave nothing out.
func (e Excerpt) Window(element, rows int) (_ Excerpt, ok bool, err error) {
	at := slices.IndexFunc(e.Nodes, func(n *ir.Node) bool { return n.Use(0) == ir.Weights || len(n.Inputs) > 1 && n.Use(1) == ir.Weights })
	if at < 0 {
		return e, false, nil
	}
	n := e.Nodes[at]
	if conv, ok := n.Op.(ir.Conv); ok && conv.Groups > 1 {
		return e, false, nil
	}
	_, lookup := n.Op.(ir.Embedding)
	table := n.Inputs[1].Name
	if lookup {
		table = n.Inputs[0].Name
	}
	_, l, err := slab.Layout(e.Values[table])
	if rows = slab.Step(l, rows); err != nil || rows >= l.Rows {
		return e, false, err
	}
	whole := e.Values
	e.Values = maps.Clone(whole)
	row := element % l.Rows
	if lookup {
		ids := e.Values[n.Inputs[1].Name].(*tensor.Tensor)
		list := codec.View[int32](ids.Data)
		row = int(list[element/l.Cols])
		e.Values[n.Inputs[1].Name] = tensor.FromInt32(slices.Repeat([]int32{int32(row % rows)}, len(list)), ids.Shape...)
	}
	lo := row - row%rows
	hi := min(lo+rows, l.Rows)
	if e.Values[table], err = slab.Read(e.Values[table], lo, hi); err != nil || lookup {
		return e, true, err
	}
	// A bias and a residual are as wide as the result. One that is also x cannot be cut.
	added := slices.Clone(n.Inputs[2:])
	for _, later := range e.Nodes[at+1:] {
		added = append(added, slices.DeleteFunc(slices.Clone(later.Inputs), func(in *ir.Node) bool { return in == n })...)
	}
	for _, in := range added {
		if in == e.Nodes[0].Inputs[0] {
			return e, false, nil
		}
		if e.Values[in.Name], err = columns(whole[in.Name], lo, hi); err != nil {
			return e, false, err
		}
	}
	return e, true, nil
}

// columns returns columns lo to hi−1 of an f32 value.
func columns(src tensor.Source, lo, hi int) (*tensor.Tensor, error) {
	t, err := slab.Whole(context.Background(), src)
	if err != nil {
		return nil, err
	}
	shape := slices.Clone(t.Shape)
	var kept []float32
	for row := range slices.Chunk(codec.View[float32](t.Data), shape[len(shape)-1]) {
		kept = append(kept, row[lo:hi]...)
	}
	shape[len(shape)-1] = hi - lo
	return tensor.FromFloat32(kept, shape...), nil
}
