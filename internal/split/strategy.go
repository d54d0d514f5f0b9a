package split

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
)

// Strategy is a way to divide graphs among some ranks.
type Strategy struct {
	assign func(g *ir.Graph, known placed) assignment
	ranks  int
}

// ByTensor gives each rank a part of every layer.
func ByTensor(ranks int) Strategy {
	return Strategy{func(g *ir.Graph, known placed) assignment { return byTensor(g, ranks, known) }, ranks}
}

// ByLayer gives rank 0 the nodes of layers.0 up to, and without, layers.count, and rank 1 all others.
func ByLayer(count int) Strategy {
	homes := []cut{{only(0, 2), entire, 1}, {only(1, 2), entire, 1}}
	return Strategy{func(g *ir.Graph, _ placed) assignment {
		a := assignment{}
		for _, n := range g.Nodes {
			if ir.IsLeaf(n.Op) {
				continue
			}
			home, layer := homes[1], 0
			if _, err := fmt.Sscanf(n.Name, "layers.%d.", &layer); err == nil && layer < count {
				home = homes[0]
			}
			chosen := choice{by: home.shares, out: home}
			for _, in := range n.Inputs {
				if _, taken := a[in]; resident(in) && !taken {
					a[in] = choice{by: home.shares, out: home}
				}
				chosen.in = append(chosen.in, home)
			}
			a[n] = chosen
		}
		a.followStorage(g)
		return a
	}, 2}
}

// Load is what one rank holds of a graph.
type Load struct {
	// Params has the bytes of each, by name.
	Params map[string]int64
	// StateRow is the bytes of one row of every State together, and WidestRow those of the widest.
	StateRow, WidestRow int64
}

// Measure returns each rank's load, and reads no weights.
func (s Strategy) Measure(g *ir.Graph) []Load {
	loads, seen := make([]Load, s.ranks), map[key]bool{}
	for rank := range loads {
		loads[rank].Params = map[string]int64{}
	}
	a := s.assign(g, savedCut)
	for _, n := range g.Nodes {
		for i, in := range n.Inputs {
			k := key{in, a[n].input(i)}
			if !resident(in) || seen[k] {
				continue
			}
			seen[k] = true
			for rank := range loads {
				if k.cut.holds(rank) {
					loads[rank].add(in, k.cut.typeOf(in.Type, rank))
				}
			}
		}
	}
	return loads
}

func (l *Load) add(leaf *ir.Node, part ir.Type) {
	if !is[ir.State](leaf) {
		l.Params[leaf.Name] += int64(bytesOf(part))
		return
	}
	row := int64(part.Width().Size * part.Format.Code.Bits() / 8)
	l.StateRow, l.WidestRow = l.StateRow+row, max(l.WidestRow, row)
}
