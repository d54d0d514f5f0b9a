package split

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// key is a node's value in one cut.
type key struct {
	node *ir.Node
	cut  cut
}

// piece is a graph that a rank's device runs between two exchanges.
type piece struct {
	nodes []*ir.Node
	// made has the node for each value, and named says which names are taken.
	made  map[key]*ir.Node
	named map[string]bool
	// By name: the leaves that the device holds, and the host's values for the inputs and outputs.
	leaves map[string]leaf
	values map[string]*value
	// outputs grows after the piece has ended, as later ones turn out to need its values.
	outputs []*ir.Node
}

// leaf is a resident node of the whole graph, and the cut in which a piece reads it.
type leaf struct {
	key
	// own, if set, is the part, which is then no mere slice.
	own tensor.Source
}

// graph returns what is needed of the piece, or nil if nothing is.
func (p *piece) graph() (*ir.Graph, error) {
	var names []string
	for _, n := range p.outputs {
		names = append(names, n.Name)
	}
	g, err := ir.Prune(&ir.Graph{Nodes: p.nodes, Outputs: p.outputs}, names)
	if err != nil || len(g.Nodes) == 0 {
		return nil, err
	}
	return g, nil
}

// builder rewrites a graph for one rank, as steps that are pieces or work on the host.
// Every rank's builder makes the same exchanges in the same order.
type builder struct {
	assignment
	rank, ranks int
	symbols     []string

	steps   []step
	outputs []*value
	open    *piece
	homes   map[*ir.Node]*piece
	host    map[key]*value
	err     error
}

func build(g *ir.Graph, a assignment, rank, ranks int) (*builder, error) {
	b := &builder{assignment: a, rank: rank, ranks: ranks, homes: map[*ir.Node]*piece{}, host: map[key]*value{}}
	b.symbols, _ = ir.Symbols(g)
	b.endPiece()
	inputs := 0
	for _, n := range g.Nodes {
		switch {
		case is[ir.Input](n):
			v := b.newValue(n.Type)
			inputs++
			v.input, b.host[key{node: n}] = inputs, v
		case !ir.IsLeaf(n.Op) && !n.Type.Format.Quantized():
			b.add(n)
		}
		if b.err != nil {
			return nil, b.err
		}
	}
	b.endPiece()
	for _, n := range g.Outputs {
		b.outputs = append(b.outputs, b.output(n))
	}
	return b, b.err
}

func (b *builder) endPiece() {
	if b.open != nil {
		b.steps = append(b.steps, step{piece: b.open})
	}
	b.open = &piece{made: map[key]*ir.Node{}, named: map[string]bool{}, leaves: map[string]leaf{}, values: map[string]*value{}}
}

func (b *builder) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

// emit adds a node to the open piece.
func (b *builder) emit(name string, op ir.Op, inputs ...*ir.Node) *ir.Node {
	p := b.open
	for p.named[name] {
		name += "'"
	}
	n := &ir.Node{Name: name, Op: op, Inputs: inputs, Origins: []string{name}}
	if b.err == nil {
		var err error
		if n.Type, err = ir.Result(op, inputs...); err != nil {
			b.fail(fmt.Errorf("rank %d's part of node %s: %w", b.rank, name, err))
		}
	}
	p.nodes, p.named[name] = append(p.nodes, n), true
	return n
}

// add computes the rank's part of a node.
func (b *builder) add(n *ir.Node) {
	chosen := b.assignment[n]
	// First come the exchanges, in which even a rank with no part joins, and which may end the piece.
	for i, in := range n.Inputs {
		b.fetch(key{in, chosen.input(i)})
	}
	var rows *value
	if table := tableCut(n, chosen); table.divides() {
		rows = b.localRows(n, table)
	}
	if b.homes[n] = b.open; !chosen.by.holds(b.rank) {
		return
	}
	op, operands := b.adapt(n, chosen)
	inputs := make([]*ir.Node, operands)
	for i := range inputs {
		switch k := (key{n.Inputs[i], chosen.input(i)}); {
		case i == 1 && rows != nil:
			inputs[i] = b.receive(n.Name+".rows", rows)
		case i == 1 && is[ir.Permute](n) && k.cut.divides():
			inputs[i] = b.order(k)
		default:
			inputs[i] = b.local(k)
		}
	}
	b.open.made[key{n, chosen.out}] = b.emit(n.Name, op, inputs...)
}

// adapt returns the op for the rank's part, and how many of the operands it takes.
func (b *builder) adapt(n *ir.Node, chosen choice) (ir.Op, int) {
	op, operands, shape := n.Op, len(n.Inputs), chosen.out.typeOf(n.Type, b.rank).Sizes()
	switch o := op.(type) {
	case ir.Linear:
		if chosen.reduction != 0 && chosen.by.first() != b.rank { // the sum takes the bias once
			op, operands = ir.Linear{}, 2
		}
	case ir.Attention:
		o.Heads, o.KVHeads = shape[1]/o.HeadDim, shape[1]/o.HeadDim/(o.Heads/o.KVHeads)
		op = o
	case ir.Assign:
		op = ir.Assign{} // the whole graph was pruned to those that happen
	case ir.Reshape:
		op = ir.Reshape{Shape: shape}
	case ir.Scatter:
		op = ir.Scatter{Axis: o.Axis, Size: shape[o.Axis]}
	case ir.Rearrange:
		o.Axes = slices.Clone(o.Axes)
		for axis := range o.Axes {
			o.Axes[axis].Size = shape[axis]
		}
		op = o
	}
	return op, operands
}

// has reports whether the rank's device makes or keeps a value in that cut.
func (b *builder) has(k key) bool {
	chosen := b.assignment[k.node]
	return !is[ir.Input](k.node) && chosen.out == k.cut && chosen.reduction == 0
}

// fetch makes any exchange that a value needs. Constants can be read in any cut, and quantized values cannot leave a
// device, so each piece that needs one makes it.
func (b *builder) fetch(k key) {
	switch n := k.node; {
	case is[ir.Param](n):
	case n.Type.Format.Quantized():
		b.fetch(key{n.Inputs[0], k.cut})
	case !b.has(k):
		b.onHost(k)
	}
}

// local returns the open piece's node for a value that has been fetched.
func (b *builder) local(k key) *ir.Node {
	n, made := k.node, b.open.made[k]
	switch {
	case made != nil && b.assignment[n].reduction == 0:
		return made
	case is[ir.Param](n), b.has(k) && resident(n.Storage()):
		made = b.resident(key{n.Storage(), k.cut})
	case n.Type.Format.Quantized():
		made = b.emit(n.Name, n.Op, b.local(key{n.Inputs[0], k.cut}))
	default:
		return b.receive(n.Name, b.onHost(k))
	}
	b.open.made[k] = made
	return made
}

func (b *builder) resident(k key) *ir.Node {
	op, part := k.node.Op, k.cut.typeOf(k.node.Type, b.rank)
	switch o := op.(type) {
	case ir.Param:
		src, err := partOf(o.Source, k.cut, b.rank)
		if err != nil {
			b.fail(fmt.Errorf("%s: %w", k.node.Name, err))
		}
		op = ir.Param{Source: src}
	case ir.State:
		op = ir.State{Code: o.Code, Cols: part.Width().Size}
	case ir.Variable: // whose values come from its buffer, so any of the right shape will do
		op = ir.Variable{Initial: &tensor.Tensor{Shape: part.Sizes(), Format: ir.Float, Data: o.Initial.Data[:bytesOf(part)]}}
	}
	n := b.emit(k.node.Name, op)
	b.open.leaves[n.Name] = leaf{key: k}
	return n
}

func (b *builder) order(k key) *ir.Node {
	own, err := orderPart(k.node, k.cut, b.rank)
	if err != nil {
		b.fail(err)
	}
	n := b.emit(k.node.Name, ir.Param{Source: own})
	b.open.leaves[n.Name] = leaf{k, own}
	return n
}

// receive returns the open piece's input for a value of the host.
func (b *builder) receive(name string, v *value) *ir.Node {
	if v.piece != b.open {
		v.piece, v.node = b.open, b.emit(name, ir.Input{Type: v.typ})
		b.open.values[v.node.Name] = v
	}
	return v.node
}

// send brings to the host what the rank has computed of a node, and ends the piece if that is the open one.
func (b *builder) send(n *ir.Node) *value {
	chosen, home := b.assignment[n], b.homes[n]
	v, made := b.newValue(chosen.out.typeOf(n.Type, b.rank)), (*ir.Node)(nil)
	switch {
	case is[ir.State](n.Storage()):
		b.fail(fmt.Errorf("%s cannot pass between devices", n.Storage().Name))
	case !chosen.by.holds(b.rank):
		return v
	case resident(n.Storage()):
		home, made = b.open, b.emit(n.Name+".copy", ir.Reshape{Shape: v.typ.Sizes()}, b.local(key{n, chosen.out}))
	default:
		made = home.made[key{n, chosen.out}]
	}
	if b.err != nil {
		return v
	}
	home.outputs, home.values[made.Name] = append(home.outputs, made), v
	if home == b.open {
		b.endPiece()
	}
	return v
}
