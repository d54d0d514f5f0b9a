package conformance

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

func (s *suite) variables() {
	s.deal("descent", descent)
	s.deal("assigned only with an output", assignedWith)
	s.deal("a view keeps the old value", func(t *trial) {
		b := t.bench()
		u, v := b.variable("u", 33), b.variable("v", 33)
		first, second := noise("u", 33).Data, noise("v", 33).Data
		old := b.Add("old", ir.Reshape{Shape: []int{33}}, u)
		b.Add("u.next", ir.Assign{}, u, v)
		b.Add("v.next", ir.Assign{}, v, old)
		b.compile(old)
		for _, want := range [][]byte{first, second, first} {
			t.expect(b.run(), codec.View[float32](want), nil)
		}
	})
}

// descent multiplies by weights before and after it changes them, so that a copy kept from an earlier run would show.
func descent(t *trial) {
	b := t.bench()
	x, w, bias := b.array("x", 9, 35), b.variable("w", 33, 35), b.variable("bias", 33)
	before := b.Add("before", ir.Linear{Bias: true}, x, w, bias)
	step := ir.Map{Formula: ir.Arg(0).Sub(ir.Arg(1).Mul(ir.Num(0.5))).Formula()}
	w = b.Add("w.next", ir.Assign{}, w, b.Add("stepped", step, w, b.array("gradient", 33, 35)))
	b.compile(before, b.Add("after", ir.Linear{Bias: true}, x, w, b.Add("bias.next", ir.Assign{}, bias, b.array("fresh", 33))))
	after := b.watch().Outputs[1]
	t.expect(codec.View[float32](b.watch().Outputs[0]), codec.View[float32](after), nil)
}

// assignedWith runs two programs on one variable, of which one may change it.
func assignedWith(t *trial) {
	b := t.bench()
	v, x := b.variable("v", 3, 5), b.array("x", 3, 5)
	read, sum := b.Add("read", ir.Reshape{Shape: []int{15}}, v), b.Add("sum", ir.Add{}, v, x)
	b.Add("v.next", ir.Assign{With: "sum"}, v, sum)
	g, programs := must(b.Finish(read, sum))(t), map[string]ir.Program{}
	for _, output := range []string{"read", "sum"} {
		b.compileGraph(must(ir.Prune(g, []string{output}))(t))
		programs[output] = b.program
	}
	want := slices.Clone(codec.View[float32](b.states["v"].Data))
	for _, output := range []string{"read", "sum", "sum", "read", "read", "sum"} {
		for i := 0; output == "sum" && i < len(want); i++ {
			want[i] += codec.View[float32](b.inputs["x"])[i]
		}
		b.program = programs[output]
		t.expect(b.run(), want, nil)
	}
}
