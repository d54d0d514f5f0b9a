package calibrate

import (
	"fmt"
	"github.com/vkquant/vkquant/internal/ir"
	"os"
	"slices"
)

func (m *measurer) debug(n *ir.Node, g matrix) {
	if os.Getenv("QD") == "" || !slices.ContainsFunc(m.Graph.Nodes, func(l *ir.Node) bool { return is[ir.Linear](l) && origin(l.Inputs[0]) == n }) {
		return
	}
	x := m.value(n)
	delete(m.values, n)
	var tot, first float64
	for t := range g.rows {
		for lo := 0; lo+32 <= g.cols; lo += 32 {
			var a float32
			for _, v := range x.row(t)[lo : lo+32] {
				a = max(a, v, -v)
			}
			s := a / 127
			if s == 0 {
				continue
			}
			for j, v := range x.row(t)[lo : lo+32] {
				q := float32(v/s+0x1.8p23) - 0x1.8p23
				e := float64((v - q*s) * g.row(t)[lo+j])
				tot += e * e
				if t%256 == 0 {
					first += e * e
				}
			}
		}
	}
	fmt.Fprintf(os.Stderr, "ACT %s %.7f %.7f\n", n.Name, tot/2/float64(m.tokens()), first/2/float64(m.tokens()))
}
