// Package lower turns a network into the graph that devices run, for given sizes of its inputs.
// It computes what is constant on the host, keeps images channels-last, and puts quantized operands on integer kernels.
package lower

import (
	"fmt"
	"maps"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// lowering is a network on its way to a graph.
type lowering struct {
	net    *network.Network
	values map[string]*value
	// producers holds the nodes up to the one at hand, by their first outputs.
	producers map[string]*network.Node
	// nodes holds all that was emitted, needed or not, and emitted finds a node again by its op and inputs.
	nodes   []*ir.Node
	emitted map[string]*ir.Node
	// fixedNames marks the nodes that the network names, and updates lists what its variables become.
	fixedNames map[*ir.Node]bool
	updates    [][2]*ir.Node

	// node is the one being lowered, and unread the attributes that it has not been asked for.
	node   *network.Node
	unread network.Attrs
}

// failure is the panic with which a lowering ends early, so that operators read as straight lines.
type failure struct{ err error }

func failf(format string, args ...any) { panic(failure{fmt.Errorf(format, args...)}) }

func must[T any](value T, err error) T {
	if err != nil {
		failf("%w", err)
	}
	return value
}

// Lower returns n's graph for inputs of these shapes. Integers and bools are int32 in it, and a scalar has the shape [1].
// A node's result has the node's name, unless it is an output. Mutable constants are Variables, which Assigns at the end update.
func Lower(n *network.Network, shapes map[string][]int) (g *ir.Graph, err error) {
	l := &lowering{net: n, values: map[string]*value{}, producers: map[string]*network.Node{}, emitted: map[string]*ir.Node{}, fixedNames: map[*ir.Node]bool{}}
	defer func() {
		switch p := recover().(type) {
		case nil:
		case failure:
			if err = p.err; l.node.Op != "" {
				err = l.node.Blame(err)
			}
		default:
			panic(p)
		}
	}()
	for _, port := range n.Inputs {
		l.node = &network.Node{Name: port.Name}
		l.values[port.Name] = l.input(port, shapes[port.Name])
	}
	table := operators()
	for _, l.node = range n.Nodes {
		l.lowerNode(table)
	}
	return l.finish(), nil
}

func (l *lowering) lowerNode(table map[string]operator) {
	op, known := table[l.node.Op]
	if !known {
		failf("the operator is not supported")
	}
	l.unread = maps.Clone(l.node.Attrs)
	if l.wants(0) {
		l.producers[l.node.Outputs[0]] = l.node
	}
	first := len(l.nodes)
	results := op.lower(l)
	if len(l.unread) > 0 {
		failf("the attribute %s is not supported", slices.Min(slices.Collect(maps.Keys(l.unread))))
	}
	for i, name := range l.node.Outputs {
		if name == "" {
			continue
		}
		if i >= len(results) {
			failf("output %d (%s) is not supported", i, name)
		}
		if l.values[name] = results[i]; op.computes {
			l.values[name] = l.rounded(results[i])
		}
	}
	if l.wants(0) {
		if n := l.values[l.node.Outputs[0]].node; slices.Contains(l.nodes[first:], n) && !ir.IsLeaf(n.Op) {
			n.Name = l.node.Name
		}
	}
}

// finish lays out the outputs, drops what they do not need and makes names distinct.
func (l *lowering) finish() *ir.Graph {
	g, live := &ir.Graph{}, map[*ir.Node]bool{}
	for _, port := range l.net.Outputs {
		l.node = &network.Node{Name: port.Name}
		v := l.lookup(port.Name)
		if v.node == nil {
			failf("output %s would have the shape %v, which is empty", port.Name, v.shape)
		}
		n := l.plain(v)
		if ir.IsLeaf(n.Op) || l.fixedNames[n] {
			n = l.add(port.Name, ir.Reshape{Shape: n.Type.Sizes()}, n)
		}
		n.Name, l.fixedNames[n], live[n], g.Outputs = port.Name, true, true, append(g.Outputs, n)
	}
	for _, update := range l.updates {
		live[l.add(update[0].Name+".update", ir.Assign{}, update[:]...)] = true
	}
	taken := map[string]bool{}
	for _, n := range slices.Backward(l.nodes) {
		if _, input := n.Op.(ir.Input); live[n] || input {
			g.Nodes, taken[n.Name] = append(g.Nodes, n), taken[n.Name] || l.fixedNames[n]
			for _, in := range n.Inputs {
				live[in] = true
			}
		}
	}
	slices.Reverse(g.Nodes)
	g.Nodes = decodingLate(g.Nodes)
	for _, n := range g.Nodes {
		for base, count := n.Name, 2; taken[n.Name] && !l.fixedNames[n]; count++ {
			n.Name = fmt.Sprint(base, count)
		}
		taken[n.Name], n.Origins = true, []string{n.Name}
	}
	return must(g, ir.Verify(g))
}

// decodingLate moves each Decode to just before its first reader. A skip connection then waits as bytes, and a device
// that fuses neighbours need not write its floats at all.
func decodingLate(nodes []*ir.Node) (order []*ir.Node) {
	waiting := map[*ir.Node]bool{}
	release := func(nodes []*ir.Node) {
		for _, n := range nodes {
			if waiting[n] {
				order, waiting[n] = append(order, n), false
			}
		}
	}
	for _, n := range nodes {
		if _, waiting[n] = n.Op.(ir.Decode); !waiting[n] {
			release(n.Inputs)
			order = append(order, n)
		}
	}
	release(nodes)
	return order
}

func (l *lowering) lookup(name string) *value {
	if l.values[name] == nil {
		c := l.net.Constants[name]
		if c == nil {
			failf("nothing before it gives %q", name)
		}
		label := name
		if l.net.IsOutput(name) { // which takes the name
			label += ".constant"
		}
		l.values[name] = l.constant(label, c)
	}
	return l.values[name]
}

// in returns an input that the node must have.
func (l *lowering) in(i int) *value {
	if l.node.Input(i) == "" {
		failf("input %d is missing", i)
	}
	return l.lookup(l.node.Input(i))
}

// optional returns an input, or nil.
func (l *lowering) optional(i int) *value {
	if l.node.Input(i) == "" {
		return nil
	}
	return l.in(i)
}

// all returns the node's inputs, of which there is at least one.
func (l *lowering) all() []*value {
	values := make([]*value, max(len(l.node.Inputs), 1))
	for i := range values {
		values[i] = l.in(i)
	}
	return values
}

// wants reports whether the node has that output.
func (l *lowering) wants(output int) bool {
	return output < len(l.node.Outputs) && l.node.Outputs[output] != ""
}

// attr returns an attribute of the node, or fallback if it has none. One that nobody asks for is an error.
func attr[T any](l *lowering, name string, fallback T) T {
	given, present := l.node.Attrs[name]
	if !present {
		return fallback
	}
	delete(l.unread, name)
	value, ok := given.(T)
	if !ok {
		failf("the attribute %s must be a %T, not %v", name, fallback, given)
	}
	return value
}

func (l *lowering) flag(name string) bool { return attr(l, name, 0) != 0 }

func (l *lowering) float(name string, fallback float32) float32 { return attr(l, name, fallback) }

// list returns integers that older opsets hold in an attribute and newer ones in the second input, or nil if there are none.
func (l *lowering) list(name string) []int {
	if v := l.optional(1); v != nil {
		return l.ints(v)
	}
	return slices.Clone(attr[[]int](l, name, nil))
}

// update has each run leave next in a mutable constant.
func (l *lowering) update(variable, next *value) {
	if _, ok := variable.node.Op.(ir.Variable); !ok {
		failf("%s is not mutable", variable.node.Name)
	}
	l.updates = append(l.updates, [2]*ir.Node{variable.node, l.plain(l.reshape(next, variable.shape))})
}
