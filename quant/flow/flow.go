package flow

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
)

// draft is a network that is being rewritten.
type draft struct {
	*network.Network
	// taken holds the names of all its values and nodes.
	taken map[string]bool
}

func open(g *graph.Graph) (*draft, error) {
	n := ir.NetworkOf((*ir.Sealed)(g))
	if n == nil {
		return nil, errors.New("the graph is not a network that was built or opened")
	}
	d := &draft{n.Clone(), map[string]bool{}}
	d.noteNames()
	return d, nil
}

func (d *draft) noteNames() {
	for name := range d.Constants {
		d.taken[name] = true
	}
	for _, port := range d.Inputs {
		d.taken[port.Name] = true
	}
	for _, node := range d.Nodes {
		for _, name := range append([]string{node.Name}, node.Outputs...) {
			d.taken[name] = true
		}
	}
}

func (d *draft) seal() (*graph.Graph, error) {
	d.Prune()
	sealed, err := lower.Seal(d.Network)
	return (*graph.Graph)(sealed), err
}

func (d *draft) fresh(base string) string {
	name := network.Fresh(base, func(name string) bool { return d.taken[name] })
	d.taken[name] = true
	return name
}

func (d *draft) constant(base string, c *network.Constant) string {
	name := d.fresh(base)
	d.Constants[name] = c
	return name
}

// add appends a node that is named after its one output, and returns that.
func (d *draft) add(base, op string, attrs network.Attrs, inputs ...string) string {
	name := d.fresh(base)
	d.Nodes = append(d.Nodes, &network.Node{Name: name, Op: op, Inputs: inputs, Outputs: []string{name}, Attrs: attrs})
	return name
}

// redirect has the nodes that read one value read another.
func (d *draft) redirect(from, to string) {
	for _, node := range d.Readers(from) {
		substitute(node.Inputs, from, to)
	}
}

func substitute(names []string, from, to string) {
	for i, name := range names {
		if name == from {
			names[i] = to
		}
	}
}

func (d *draft) node(name string) *network.Node {
	return d.Nodes[slices.IndexFunc(d.Nodes, func(node *network.Node) bool { return node.Name == name })]
}

// quantizer is a FakeQuantize node with its attributes read.
type quantizer struct {
	*network.Node
	fake.Quantizer
}

// reopen returns a prepared graph's network, and its quantizers in order.
func reopen(prepared *graph.Graph) (*draft, []quantizer, error) {
	d, err := open(prepared)
	if err != nil {
		return nil, nil, err
	}
	var list []quantizer
	for _, node := range d.Nodes {
		if node.Op != network.FakeQuantize {
			continue
		}
		q, err := fake.Read(node)
		if err != nil {
			return nil, nil, node.Blame(err)
		}
		list = append(list, quantizer{node, q})
	}
	if list == nil {
		return nil, nil, errors.New("the graph has no fake quantizers: call flow.Prepare first")
	}
	return d, list, nil
}

// ownsState reports whether the quantizer has an observer of its own, rather than none or another's.
func (d *draft) ownsState(q quantizer) bool { return d.Constants[q.Input(fake.StateA)] != nil }

// state returns the two parts of the state that a quantizer uses, which must have seen data.
func (d *draft) state(q quantizer) (parts [2][]float32, err error) {
	if !q.Observes() {
		return parts, nil
	}
	owner := q.Node
	if leader := d.Producer(q.Input(fake.StateA)); leader != nil {
		owner = leader
	}
	for i := range parts {
		c := d.Constants[owner.Input(fake.StateA+i)]
		if c == nil {
			return parts, errors.New("its observer has no state")
		}
		if parts[i], err = c.Float32(); err != nil {
			return parts, err
		}
	}
	for i := range max(len(parts[0]), len(parts[1]), 1) {
		if i >= min(len(parts[0]), len(parts[1])) {
			return parts, errors.New("its observer's state is not whole")
		}
		if _, seen := q.Range(parts[0][i], parts[1][i]); !seen {
			return parts, fmt.Errorf("the observer of %s has seen no data: call flow.Calibrate, or train, first", q.Input(fake.X))
		}
	}
	return parts, nil
}

// settle makes a quantizer that does not wait for milestones.
func (q quantizer) settle(frozen bool) {
	if q.Frozen, q.Milestones = frozen, nil; q.Input(fake.Step) != "" {
		q.Inputs[fake.Step] = ""
	}
	q.Node.Attrs = q.Quantizer.Attrs()
}

// Freeze returns a prepared graph for evaluation: it quantizes whatever the milestones say,
// and its runs move no observer and no batch norm.
func Freeze(prepared *graph.Graph) (*graph.Graph, error) {
	d, quantizers, err := reopen(prepared)
	if err != nil {
		return nil, err
	}
	for _, q := range quantizers {
		if _, err := d.state(q); err != nil {
			return nil, q.Blame(err)
		}
		q.settle(true)
	}
	fake.FreezeNorms(d.Network)
	return d.seal()
}
