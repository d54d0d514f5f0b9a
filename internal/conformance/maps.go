package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

var (
	nan      = float32(math.NaN())
	infinity = float32(math.Inf(1))
)

// edges returns the values at which verbs tie, overflow, underflow or have no result, in both signs, and some plain ones.
func edges() []float32 {
	values := []float32{
		0, 0.1, 0.49999997, 0.5, 1, 1.0000001, 1.5, 2, 2.5, 3, 7.3, 20, 87, 88.5, 104, 464, 65519, 65520, 8388607.5, 3e9, 1e20, 3e38, infinity,
		1 + 0x1p-8, 1 + 0x3p-11, 1e-3, 0x1p-10, 0x3p-17, 0x1.0002p-25, 1e-20, 0x1p-126, 1e-40,
	}
	for _, v := range values {
		values = append(values, -v)
	}
	return slices.Concat(values, normal(seeded(), 1, 12), []float32{nan})
}

func (s *suite) maps() {
	x, y, z := ir.Arg(0), ir.Arg(1), ir.Arg(2)
	s.deal("exact verbs of one operand", func(t *trial) {
		onEdges(t, false, x.Do(ir.Negate), x.Do(ir.Magnitude), x.Do(ir.Floor), x.Do(ir.Nearest), x.As(tensor.F16), x.As(tensor.BF16), x.As(tensor.E4M3), x.As(tensor.E5M2))
	})
	s.deal("exact verbs of two operands", exactVerbs)
	s.deal("inexact verbs", inexactVerbs)
	s.deal("verbs are not fused", func(t *trial) {
		onEdges(t, false, x.Mul(y).Sub(x), x.Add(y).Sub(y), x.Div(y).Mul(y), x.Mul(ir.Num(0)), x.Sub(x), x.Do(ir.Equal, x), x.Div(ir.Num(3)), x.Do(ir.Greater, ir.Num(0)))
	})
	s.deal("to int32", func(t *trial) { onEdges(t, true, x, x.Mul(y), x.Do(ir.Below, y), x.Do(ir.Exp).Do(ir.Floor)) })
	s.deal("from int32", func(t *trial) {
		b := t.bench()
		in := []*ir.Node{b.given("x", words(5, 33)), b.given("y", tensor.FromInt32([]int32{0, 1, -1, 1<<24 + 1, math.MinInt32}, 5, 1))}
		b.check(b.Add("floats", ir.Map{Formula: x.Add(y).Formula()}, in...), b.Add("integers", ir.Map{Formula: x.Sub(y).Formula(), Int: true}, in...))
	})
	for _, c := range []struct {
		e      *ir.Expr
		shapes [][]int
	}{
		{x.Do(ir.Greater, ir.Num(0)), [][]int{{3, 9001}}},
		{x.Mul(y).Add(z).Clamp(ir.Num(0), ir.Num(6)), [][]int{{2, 5, 7, 33}, {1, 1, 1, 33}, {1, 1, 1, 33}}},
		{x.Div(y).Do(ir.Nearest).Add(z), [][]int{{2, 70, 3}, {1, 70, 1}, {1, 1, 1}}},
		{x.Sub(y).Do(ir.Exp), [][]int{{5, 1100}, {5, 1}}},
		{x.Do(ir.Tanh).Mul(x.Do(ir.Sigmoid)).Add(x.Do(ir.Erf)).Do(ir.Magnitude).Do(ir.Sqrt).Do(ir.Log), [][]int{{2000}}},
		{ir.Num(-infinity), [][]int{{1}}},
		{y, [][]int{{3, 1}, {1, 5}}},
		{x.Sub(y).Mul(z).Add(ir.Arg(3).Do(ir.Below, ir.Arg(4)).Do(ir.Choose, ir.Arg(5), x)), [][]int{
			{2, 1, 2, 1, 3, 1, 2, 1}, {1, 3, 1, 2, 1, 2, 1, 5}, {2, 3, 2, 2, 3, 2, 2, 5}, {1, 1, 1, 1, 1, 1, 1, 1}, {1, 3, 2, 1, 1, 1, 2, 5}, {2, 1, 1, 1, 1, 1, 1, 1},
		}},
	} {
		s.deal(fmt.Sprint(c.e.Formula(), c.shapes), func(t *trial) {
			b, in := t.bench(), []*ir.Node(nil)
			for i, shape := range c.shapes {
				if name := fmt.Sprint("x", i); i == 2 {
					in = append(in, b.param(name, noise(name, shape...)))
				} else {
					in = append(in, b.array(name, shape...))
				}
			}
			b.check(b.Add("y", ir.Map{Formula: c.e.Formula()}, in...))
		})
	}
}

func exactVerbs(t *trial) {
	x, y := ir.Arg(0), ir.Arg(1)
	list := []*ir.Expr{x.Do(ir.Choose, y, x)}
	for v := ir.Plus; v <= ir.Through; v++ {
		list = append(list, x.Do(v, y))
	}
	onEdges(t, false, list...)
}

func inexactVerbs(t *trial) {
	x := ir.Arg(0)
	onEdges(t, false, x.Do(ir.Sqrt), x.Do(ir.Exp), x.Do(ir.Log), x.Do(ir.Tanh), x.Do(ir.Erf), x.Do(ir.Sigmoid), x.Do(ir.Power, ir.Arg(1)))
}

// onEdges checks formulas on every pair of edges. A third operand chooses among them, so that they cost one pipeline.
func onEdges(t *trial, integers bool, list ...*ir.Expr) {
	b, values := t.bench(), edges()
	e, which := list[0], make([]float32, len(list))
	for i := 1; i < len(list); i++ {
		e, which[i] = ir.Arg(2).Do(ir.Equal, ir.Num(float32(i))).Do(ir.Choose, list[i], e), float32(i)
	}
	b.check(b.Add("y", ir.Map{Formula: e.Formula(), Int: integers},
		b.given("a", tensor.FromFloat32(values, 1, 1, len(values))), b.given("b", tensor.FromFloat32(values, 1, len(values), 1)),
		b.given("which", tensor.FromFloat32(which, len(list), 1, 1))))
}
