// Package autodiff adds reverse-mode gradients to a graph of fixed shapes. Its conventions are PyTorch's, and
// docs/training.md lists them.
package autodiff

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// Tape is a copy of a graph, to which nodes are being added. A mistake ends the Rewrite with an error.
type Tape struct {
	// Updates holds what the graph's Assigns wrote. They happen after all else, so that gradients can read the variables.
	Updates []Update

	nodes, outputs []*ir.Node
	named          map[string]*ir.Node
	shared         map[step]*ir.Node
	products       map[*ir.Node]product
	// scope starts the names of the nodes that are made on the way to another.
	scope string
}

// Update is an Assign that has yet to happen.
type Update struct {
	Variable, Value *ir.Node
	With            string
}

type failure struct{ err error }

// Rewrite returns g with what extend adds, less the nodes that no output or Assign needs. Its outputs are g's and then extend's.
// Casts, which may be nil or give nil, says which Linears are float8 products.
func Rewrite(g *ir.Graph, casts func(linear *ir.Node) *Casts, extend func(*Tape)) (_ *ir.Graph, err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			err = p.err
		default:
			panic(p)
		}
	}()
	t := &Tape{named: map[string]*ir.Node{}, shared: map[step]*ir.Node{}, products: map[*ir.Node]product{}}
	for _, n := range g.Nodes {
		t.named[n.Name] = n // reserved until its copy is made
	}
	for _, n := range g.Nodes {
		t.copy(n, casts)
	}
	for _, n := range g.Outputs {
		t.outputs = append(t.outputs, t.Find(n.Name))
	}
	extend(t)
	for _, u := range t.Updates {
		t.Add(u.Variable.Name+".update", ir.Assign{With: u.With}, u.Variable, u.Value)
	}
	return t.finish()
}

func (t *Tape) copy(n *ir.Node, casts func(*ir.Node) *Casts) {
	var inputs []*ir.Node
	for _, in := range n.Inputs {
		if _, assigned := in.Op.(ir.Assign); assigned {
			t.Failf("node %s reads a variable after its update", n.Name)
		}
		inputs = append(inputs, t.Find(in.Name))
	}
	var p product
	switch op := n.Op.(type) {
	case ir.Assign:
		t.Updates = append(t.Updates, Update{inputs[0], inputs[1], op.With})
		delete(t.named, n.Name)
		return
	case ir.Linear:
		if p.operands = slices.Clone(inputs); casts != nil && !inputs[0].Type.Format.Quantized() && !inputs[1].Type.Format.Quantized() {
			p.casts = casts(n)
		}
		if t.scope = n.Name; p.casts != nil {
			inputs[0], inputs[1] = t.cast(inputs[0], p.casts.Output[0]), t.cast(inputs[1], p.casts.Output[1])
		}
	}
	delete(t.named, n.Name)
	if c := t.Add(n.Name, n.Op, inputs...); p.casts != nil {
		t.products[c] = p
	}
}

func (t *Tape) finish() (*ir.Graph, error) {
	live := map[*ir.Node]bool{}
	for _, n := range t.outputs {
		live[n] = true
	}
	for _, n := range slices.Backward(t.nodes) {
		switch n.Op.(type) {
		case ir.Input, ir.Assign, ir.Store:
			live[n] = true
		}
		for _, in := range n.Inputs {
			live[in] = live[in] || live[n]
		}
	}
	g := &ir.Graph{Nodes: slices.DeleteFunc(t.nodes, func(n *ir.Node) bool { return !live[n] }), Outputs: t.outputs}
	if err := ir.Verify(g); err != nil {
		return nil, err
	}
	return g, nil
}

// Failf ends the Rewrite.
func (*Tape) Failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

// Find returns the tape's node of that name, or nil.
func (t *Tape) Find(name string) *ir.Node { return t.named[name] }

// Add appends a node. If its name is taken it gets a number too, unless it is a leaf, which sessions know by name.
func (t *Tape) Add(name string, op ir.Op, inputs ...*ir.Node) *ir.Node {
	if ir.IsLeaf(op) {
		t.claim(name)
	}
	for base, count := name, 2; t.named[name] != nil; count++ {
		name = fmt.Sprint(base, count)
	}
	result, err := ir.Result(op, inputs...)
	if err != nil {
		t.Failf("node %s (%s): %w", name, ir.Kind(op), err)
	}
	n := &ir.Node{Name: name, Op: op, Inputs: inputs, Type: result, Origins: []string{name}}
	t.nodes, t.named[name] = append(t.nodes, n), n
	return n
}

func (t *Tape) claim(name string) {
	if t.named[name] != nil {
		t.Failf("the name %s is needed for training, but the graph has it", name)
	}
}

// Output makes n's value an output of that name.
func (t *Tape) Output(name string, n *ir.Node) {
	t.claim(name)
	t.outputs = append(t.outputs, t.Add(name, ir.Reshape{Shape: n.Type.Sizes()}, n))
}

// step is an op on one node.
type step struct {
	op string
	on *ir.Node
}

// emit adds a node in the current scope. One that reads a single node is made only once.
func (t *Tape) emit(op ir.Op, inputs ...*ir.Node) *ir.Node {
	kind := ir.Kind(op)
	name := t.scope + "." + string(kind[0]|0x20) + kind[1:]
	if len(inputs) > 1 {
		return t.Add(name, op, inputs...)
	}
	key := step{fmt.Sprintf("%#v", op), inputs[0]}
	if t.shared[key] == nil {
		t.shared[key] = t.Add(name, op, inputs...)
	}
	return t.shared[key]
}
