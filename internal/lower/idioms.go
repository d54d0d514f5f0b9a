package lower

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
)

// Exporters spell out the operators that their opset lacks. The last node of such an idiom lowers to the one op,
// and the others are dropped unless something else reads them.

// pattern reports whether the value of that name was computed in some way.
type pattern func(name string) bool

// anything notes the name, for a later same.
func anything(note *string) pattern {
	return func(name string) bool {
		*note = name
		return name != ""
	}
}

func same(note *string) pattern { return func(name string) bool { return name == *note } }

// made matches the result of an operator on two operands, or on a first one. Those of Add and Mul may be in either order.
func (l *lowering) made(op string, operands ...pattern) pattern {
	return func(name string) bool {
		node := l.producers[name]
		if node == nil || node.Op != op {
			return false
		}
		matches := func(first, second int) bool {
			return operands[0](node.Input(first)) && (len(operands) == 1 || operands[1](node.Input(second)))
		}
		return matches(0, 1) || (op == "Add" || op == "Mul") && matches(1, 0)
	}
}

// scalar matches a constant without axes that passes the test.
func (l *lowering) scalar(test func(float32) bool) pattern {
	return func(name string) bool {
		v := l.values[name]
		return v != nil && v.isConstant() && v.rank() == 0 && test(only(l.numbers(v)))
	}
}

func (l *lowering) number(want float32) pattern {
	return l.scalar(func(v float32) bool { return v == want })
}

// rowMean matches a mean over the last axis, which stays.
func (l *lowering) rowMean(of pattern) pattern {
	return func(name string) bool {
		if !l.made("ReduceMean", of)(name) {
			return false
		}
		x := l.values[l.producers[name].Input(0)]
		return x.rank() > 0 && slices.Equal(l.values[name].shape, kept(x.shape, []int{x.rank() - 1}))
	}
}

// idiom returns y, the result of the node at hand, from one op if the node ends an idiom.
func (l *lowering) idiom(y *value) *value {
	if y.elem != network.F32 || y.isConstant() || !l.wants(0) {
		return y
	}
	var x, centred, weight, bias string
	var epsilon float32
	result, half := l.node.Outputs[0], l.number(0.5)

	erf := func(x pattern) pattern {
		return l.made("Add", l.made("Erf", l.made("Div", x, l.number(math.Sqrt2))), l.number(1))
	}
	if l.made("Mul", l.made("Mul", anything(&x), erf(same(&x))), half)(result) ||
		l.made("Mul", anything(&x), l.made("Mul", erf(same(&x)), half))(result) ||
		l.made("Mul", l.made("Mul", anything(&x), half), erf(same(&x)))(result) {
		return l.activate(l.values[x], ir.ExactGELU)
	}

	variance := l.rowMean(l.made("Pow", same(&centred), l.number(2)))
	spread := l.made("Sqrt", l.made("Add", variance, l.scalar(func(v float32) bool { epsilon = v; return v >= 0 })))
	if l.made("Add", l.made("Mul", l.made("Div", anything(&centred), spread), anything(&weight)), anything(&bias))(result) &&
		l.made("Sub", anything(&x), l.rowMean(same(&x)))(centred) {
		if fused := l.layerNorm(l.values[x], l.values[weight], l.values[bias], epsilon); fused != nil {
			return fused
		}
	}
	return y
}
