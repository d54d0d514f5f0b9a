package split

import (
	"cmp"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// choice is how the ranks share a node. With the zero choice each computes all of it.
type choice struct {
	by *shares
	// in has the cut in which each operand is needed, and leaves out those at the end that are whole.
	in        []cut
	out       cut
	reduction ir.Reduction
}

func (c choice) input(i int) cut {
	if i < len(c.in) {
		return c.in[i]
	}
	return cut{}
}

// assignment has the choices for a graph.
type assignment map[*ir.Node]choice

// placed returns the cut that a leaf was given in an earlier graph, if it has one.
type placed func(leaf *ir.Node) (cut, bool)

// result stands among the indices of a node's operands for its result.
const result = -1

type reader struct {
	node    *ir.Node
	operand int
}

// assigner cuts a graph along its tensors.
type assigner struct {
	assignment
	ranks   int
	readers map[*ir.Node][]reader
	// load is the bytes of weights that each rank has so far.
	load []int
}

// byTensor gives a layer its outputs' cut, unless an earlier layer's cut has reached its inputs. So attention and a
// feed-forward each begin with a column split and end with a row split. Tables of tokens are cut by rows.
func byTensor(g *ir.Graph, ranks int, known placed) assignment {
	a := &assigner{assignment{}, ranks, map[*ir.Node][]reader{}, make([]int, ranks)}
	widths := map[ir.Dim]bool{}
	var fixed []*ir.Node
	for _, n := range g.Nodes {
		for i, in := range n.Inputs {
			a.readers[in] = append(a.readers[in], reader{n, i})
		}
		if is[ir.Linear](n) {
			widths[n.Inputs[1].Type.Width()] = true
		}
		if !resident(n) {
			continue
		}
		if c, ok := known(n); ok {
			a.assignment[n], fixed = choice{by: c.shares, out: c}, append(fixed, n)
		}
	}
	for _, n := range fixed {
		if c := a.assignment[n].out; c.divides() {
			(&flood{assigner: a, shares: c.shares, nodes: []*ir.Node{n}}).spread()
		}
	}
	for _, n := range g.Nodes {
		if is[ir.Linear](n) {
			a.seed(n, 1)
		}
	}
	for _, n := range g.Nodes {
		// A table of another width, such as RoPE's, is too small to be worth a sum.
		if looksUp(n) && len(n.Inputs[0].Type.Shape) == 2 && widths[n.Type.Width()] {
			a.seed(n, 0)
		}
	}
	a.followStorage(g)
	return a.assignment
}

// followStorage makes each write have the cut of what it overwrites, which cannot change.
func (a assignment) followStorage(g *ir.Graph) {
	for _, n := range g.Nodes {
		if c := a[n.Storage()].out; n.Storage() != n {
			a[n] = choice{by: c.shares, in: []cut{c, c}, out: c}
		}
	}
}

// seed cuts the rows of a node's operand, if no cut has reached either.
func (a *assigner) seed(n *ir.Node, operand int) {
	if _, taken := a.assignment[n.Inputs[operand]]; taken || n.Inputs[operand].Type.Shape[0].Size < 2 {
		return
	}
	f := &flood{assigner: a, shares: &shares{}}
	if f.claim(n, operand, cut{f.shares, 0, 1}); f.nodes != nil {
		f.spread()
		f.settle()
	}
}

// flood spreads one cut. If its shares are not yet settled, each node that it reaches may make their steps coarser.
type flood struct {
	*assigner
	shares *shares
	step   fraction
	nodes  []*ir.Node
}

// fraction is in its lowest terms. The zero value divides every other.
type fraction struct{ num, den int }

// join returns the least multiple of both f and num/den.
func (f fraction) join(num, den int) fraction {
	common := gcd(num, den)
	return fraction{lcm(max(f.num, 1), num/common), gcd(f.den, den/common)}
}

// steps counts those in a whole, of which the last may be short.
func (f fraction) steps() int { return codec.CeilDiv(f.den, f.num) }

func (f *flood) spread() {
	for i := 0; i < len(f.nodes); i++ {
		n := f.nodes[i]
		chosen := f.assignment[n]
		for operand, c := range chosen.in {
			f.claim(n.Inputs[operand], result, c)
		}
		for _, r := range f.readers[n] {
			f.claim(r.node, r.operand, chosen.out)
		}
	}
}

// claim gives a node the choice in which an operand, or its result, has the cut, if there is one.
func (f *flood) claim(n *ir.Node, side int, c cut) {
	if _, taken := f.assignment[n]; taken || c.whole() {
		return
	}
	l, repeats, ok := follow(n, side, c)
	if !ok {
		return
	}
	chosen, step := choice{by: f.shares, reduction: l.reduction}, f.step
	take := func(of *ir.Node, e end, repeat int) cut {
		if e.unit == 0 {
			return cut{}
		}
		c, sizes, unit := cut{f.shares, e.axis, repeat}, of.Type.Sizes(), grain(of, e.axis)
		if ok = ok && unit > 0 && !slices.Contains(sizes[e.axis:], 0) && sizes[e.axis]%repeat == 0; !ok {
			return c
		}
		unit = lcm(unit, e.unit)
		ok = (repeat == 1 || unit == 1 && !l.single && !of.Type.Format.Quantized()) && f.allows(unit, c.run(sizes))
		step = step.join(unit, c.run(sizes))
		return c
	}
	for i, e := range l.in {
		chosen.in = append(chosen.in, take(n.Inputs[i], e, repeats[0]))
		// A matrix is held once, and a shard has it in only one cut.
		if other, taken := f.assignment[n.Inputs[i]]; taken && n.Use(i) == ir.Weights && other.out != chosen.in[i] {
			return
		}
	}
	chosen.out = take(n, l.out, repeats[1])
	// Gathering the operand costs less than leaving ranks idle, as groups wider than a head would.
	if !ok || l.reduction != 0 && f.shares.ends == nil && f.nodes != nil && step.steps() < min(f.ranks, f.step.steps()) {
		return
	}
	f.assignment[n], f.step, f.nodes = chosen, step, append(f.nodes, n)
}

// follow returns the link that has the cut on one side of a node, and the repeats of its operands and of its result.
func follow(n *ir.Node, side int, c cut) (l link, repeats [2]int, ok bool) {
	switch {
	case resident(n):
		return link{out: on(c.axis)}, [2]int{1: c.repeat}, true
	case is[ir.Reshape](n):
		in, out := c, c
		if side == result {
			in, ok = c.reshaped(n.Type.Sizes(), n.Inputs[0].Type.Sizes())
		} else {
			out, ok = c.reshaped(n.Inputs[0].Type.Sizes(), n.Type.Sizes())
		}
		return link{in: []end{on(in.axis)}, out: on(out.axis)}, [2]int{in.repeat, out.repeat}, ok
	}
	for _, l := range links(n) {
		e := l.out
		if side != result {
			e = slices.Concat(l.in, make([]end, len(n.Inputs)))[side]
		}
		if e.unit > 0 && e.axis == c.axis {
			return l, [2]int{c.repeat, c.repeat}, true
		}
	}
	return l, repeats, false
}

// allows reports whether settled shares cut a run at multiples of a unit.
func (f *flood) allows(unit, run int) bool {
	return !slices.ContainsFunc(f.shares.ends, func(end int) bool { return end < f.shares.of && end*run%(unit*f.shares.of) != 0 })
}

// settle deals out the steps. Those left over, such as the third KV head between two ranks, go to the ranks that hold least.
func (f *flood) settle() {
	order, steps := make([]int, f.ranks), f.step.steps()
	for rank := range order {
		order[rank] = rank
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(f.load[a], f.load[b]) })
	bytes := 0
	for _, n := range f.nodes {
		if is[ir.Param](n) || is[ir.Variable](n) {
			bytes += bytesOf(n.Type)
		}
	}
	s := f.shares
	s.ends, s.of = make([]int, f.ranks+1), f.step.den
	for rank := range f.ranks {
		count := steps / f.ranks
		if slices.Contains(order[:steps%f.ranks], rank) {
			count++
		}
		s.ends[rank+1] = min(s.ends[rank]+count*f.step.num, s.of)
		lo, hi := s.span(rank, bytes)
		f.load[rank] += hi - lo
	}
}

func is[T ir.Op](n *ir.Node) bool {
	_, ok := n.Op.(T)
	return ok
}

// resident reports whether a node is a leaf that a device holds.
func resident(n *ir.Node) bool { return ir.IsLeaf(n.Op) && !is[ir.Input](n) }

func bytesOf(t ir.Type) int {
	l, _ := t.Format.Layout(t.Sizes()...) // the graph is verified
	return l.Bytes()
}
