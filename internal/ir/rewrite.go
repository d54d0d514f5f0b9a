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
// The result is for running only: its formulas have lost the terms that serve gradients.
func Fuse(g *Graph) (*Graph, error) {
	reads := map[*Node]int{}
	for _, n := range g.Nodes {
		for _, in := range n.Inputs {
			reads[in]++
		}
	}
	for _, n := range g.Outputs {
		reads[n]++
	}
	fused, copies := &Graph{}, map[*Node]*Node{}
	f := fuser{reads: map[*Node]int{}, absorbed: map[*Node]bool{}, stale: map[*Node]bool{}}
	for _, n := range g.Nodes {
		c := &Node{Name: n.Name, Op: withoutThrough(n.Op, len(n.Inputs)), Type: n.Type, Origins: n.Origins}
		for _, in := range n.Inputs {
			c.Inputs = append(c.Inputs, copies[in])
		}
		for more := true; more; {
			more = f.absorb(c, foldBinary) || f.absorb(c, foldFormula) || f.absorb(c, foldReshape)
		}
		if overwrites(c) {
			f.stale[c.Inputs[0]] = true
		}
		copies[n], f.reads[c], fused.Nodes = c, reads[n], append(fused.Nodes, c)
	}
	fused.Nodes = slices.DeleteFunc(fused.Nodes, func(n *Node) bool { return f.absorbed[n] })
	for _, n := range g.Outputs {
		fused.Outputs = append(fused.Outputs, copies[n])
	}
	return fused, Verify(fused)
}

// fuser is what Fuse knows of the nodes that it has copied.
type fuser struct {
	reads           map[*Node]int
	absorbed, stale map[*Node]bool
}

// absorb folds into the reader one producer that nothing else reads. The rule gives what they become, or a nil op.
func (f fuser) absorb(reader *Node, rule func(producer, reader *Node) (Op, []*Node)) bool {
	for _, producer := range reader.Inputs {
		others := len(slices.DeleteFunc(slices.Clone(reader.Inputs), func(in *Node) bool { return in == producer }))
		// The producer moves to its reader's place, so it must not pass an Assign to a variable that it reads.
		if f.reads[producer] != len(reader.Inputs)-others || slices.ContainsFunc(producer.Inputs, func(in *Node) bool { return f.stale[in] }) {
			continue
		}
		op, inputs := rule(producer, reader)
		if op == nil {
			continue
		}
		for _, in := range slices.Concat(producer.Inputs, reader.Inputs) {
			f.reads[in]--
		}
		for _, in := range inputs {
			f.reads[in]++
		}
		reader.Op, reader.Inputs, reader.Origins, f.absorbed[producer] = op, inputs, slices.Concat(producer.Origins, reader.Origins), true
		return true
	}
	return false
}

func foldBinary(producer, reader *Node) (Op, []*Node) {
	for _, rule := range fusions {
		if op, ok := rule(producer.Op, reader.Op); ok && reader.Inputs[0] != reader.Inputs[1] {
			return op, append(slices.Clone(producer.Inputs), reader.Inputs[1-slices.Index(reader.Inputs, producer)])
		}
	}
	return nil, nil
}

// FormulaOf returns what a Map, an Add or a Mul computes, or nil for another op.
func FormulaOf(op Op) Formula {
	switch op := op.(type) {
	case Map:
		return op.Formula
	case Add:
		return Arg(0).Add(Arg(1)).Formula()
	case Mul:
		return Arg(0).Mul(Arg(1)).Formula()
	}
	return nil
}

// foldFormula joins two formulas, unless the producer is broadcast and so would be evaluated more often.
// Every term rounds by itself, so no bit changes.
func foldFormula(producer, reader *Node) (Op, []*Node) {
	if !is[Map](producer) && !is[Map](reader) || FormulaOf(producer.Op) == nil || FormulaOf(reader.Op) == nil ||
		!producer.Type.Equal(Type{Float, reader.Type.Shape}) {
		return nil, nil
	}
	var inputs []*Node
	var result func(n *Node) *Expr
	result = func(n *Node) *Expr {
		if n != reader && n != producer {
			if !slices.Contains(inputs, n) {
				inputs = append(inputs, n)
			}
			return Arg(slices.Index(inputs, n))
		}
		var args []*Expr
		for _, in := range n.Inputs {
			args = append(args, result(in))
		}
		exprs := FormulaOf(n.Op).Exprs(args...)
		return exprs[len(exprs)-1]
	}
	if f := result(reader).Formula(); len(f) <= MaxTerms && len(inputs) <= MaxOperands {
		return Map{Formula: f, Int: reader.Type.Format == Index}, inputs
	}
	return nil, nil
}

// foldReshape drops a Reshape that another follows, or that gives a computed value the shape that it has.
func foldReshape(producer, reader *Node) (Op, []*Node) {
	idle := func(n *Node) bool {
		return is[Reshape](n) && n.Type.Equal(n.Inputs[0].Type) && !IsLeaf(n.Inputs[0].Op) && !overwrites(n.Inputs[0])
	}
	switch {
	case idle(reader):
		return producer.Op, producer.Inputs
	case idle(producer), is[Reshape](producer) && is[Reshape](reader):
		inputs := slices.Clone(reader.Inputs)
		for i, in := range inputs {
			if in == producer {
				inputs[i] = producer.Inputs[0]
			}
		}
		return reader.Op, inputs
	}
	return nil, nil
}

// withoutThrough replaces each Through of a Map with its value.
func withoutThrough(op Op, operands int) Op {
	m, _ := op.(Map)
	if !slices.ContainsFunc(m.Formula, func(t Term) bool { return t.Verb == Through }) {
		return op
	}
	args := make([]*Expr, operands)
	for i := range args {
		args[i] = Arg(i)
	}
	exprs := m.Formula.Exprs(args...)
	for i, t := range m.Formula {
		if t.Verb == Through {
			*exprs[i] = *exprs[t.A]
		}
	}
	return Map{Formula: exprs[len(exprs)-1].Formula(), Int: m.Int}
}
