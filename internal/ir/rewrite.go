package ir

import (
	"fmt"
	"slices"
)

// Prune returns the part of g that the named outputs need, along with every Store and the Assigns that go with them.
func Prune(g *Graph, outputs []string) (*Graph, error) {
	pruned, live := &Graph{}, map[*Node]bool{}
	for _, name := range outputs {
		n := g.Find(name)
		if !slices.Contains(g.Outputs, n) {
			return nil, fmt.Errorf("the graph has no output %q: it gives %s", name, names(g.Outputs))
		}
		pruned.Outputs, live[n] = append(pruned.Outputs, n), true
	}
	for _, n := range slices.Backward(g.Nodes) {
		assign, assigns := n.Op.(Assign)
		if live[n] || is[Store](n) || assigns && (assign.With == "" || slices.Contains(outputs, assign.With)) {
			pruned.Nodes = append(pruned.Nodes, n)
			for _, in := range n.Inputs {
				live[in] = true
			}
		}
	}
	slices.Reverse(pruned.Nodes)
	return pruned, Verify(pruned)
}

// fusion folds a producer into the commutative binary node that is its only reader.
// It returns the fused op, whose inputs are the producer's followed by the reader's other one.
type fusion func(producer, reader Op) (Op, bool)

var fusions = []fusion{
	func(producer, reader Op) (Op, bool) {
		linear, ok := producer.(Linear)
		return Linear{Bias: linear.Bias, Residual: true}, ok && !linear.Residual && reader == Add{}
	},
	func(producer, reader Op) (Op, bool) {
		act, ok := producer.(Activate)
		return Activate{Function: act.Function, Cap: act.Cap, Gated: true}, ok && !act.Gated && reader == Mul{}
	},
}

// Fuse returns g with fewer, larger nodes. A fused node has its last part's name, and all parts as its origins.
func Fuse(g *Graph) (*Graph, error) {
	readers := map[*Node]int{}
	for _, n := range g.Nodes {
		for _, in := range n.Inputs {
			readers[in]++
		}
	}
	for _, n := range g.Outputs {
		readers[n]++
	}
	fused, copies, absorbed := &Graph{}, map[*Node]*Node{}, map[*Node]bool{}
	for _, n := range g.Nodes {
		c := &Node{Name: n.Name, Op: n.Op, Type: n.Type, Origins: n.Origins}
		for _, in := range n.Inputs {
			c.Inputs = append(c.Inputs, copies[in])
		}
		// A producer that moved to its reader's place might pass an Assign to a variable that it reads.
		for side, in := range n.Inputs {
			if producer := copies[in]; len(n.Inputs) == 2 && readers[in] == 1 && !slices.ContainsFunc(in.Inputs, isVariable) && absorb(c, producer, 1-side) {
				absorbed[producer] = true
				break
			}
		}
		copies[n], fused.Nodes = c, append(fused.Nodes, c)
	}
	fused.Nodes = slices.DeleteFunc(fused.Nodes, func(n *Node) bool { return absorbed[n] })
	for _, n := range g.Outputs {
		fused.Outputs = append(fused.Outputs, copies[n])
	}
	return fused, Verify(fused)
}

func absorb(reader, producer *Node, other int) bool {
	for _, rule := range fusions {
		if op, ok := rule(producer.Op, reader.Op); ok {
			reader.Op = op
			reader.Inputs = append(slices.Clone(producer.Inputs), reader.Inputs[other])
			reader.Origins = slices.Concat(producer.Origins, reader.Origins)
			return true
		}
	}
	return false
}
