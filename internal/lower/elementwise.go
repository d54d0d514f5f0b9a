package lower

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

type expr = *ir.Expr

func square(x expr) expr { return x.Mul(x) }

// negative is x where that is positive, and otherwise the branch.
func negative(x, branch expr) expr { return ir.Num(0).Do(ir.Below, x).Do(ir.Choose, x, branch) }

func not(x expr) expr { return x.Do(ir.Equal, ir.Num(0)) }

func atMost(a, b expr) expr { return a.Do(ir.Below, b).Add(a.Do(ir.Equal, b)) }

func hardSigmoid(x expr, alpha, beta float32) expr {
	return x.Mul(ir.Num(alpha)).Add(ir.Num(beta)).Clamp(ir.Num(0), ir.Num(1))
}

// expm1 is exp(x) − 1 for the negative branch of a function. It stays finite on the other, whose gradient it would spoil.
func expm1(x expr) expr { return x.Do(ir.Lesser, ir.Num(1)).Do(ir.Exp).Sub(ir.Num(1)) }

func softplus(x expr) expr {
	const linear = 20
	return ir.Num(linear).Do(ir.Below, x).Do(ir.Choose, x, x.Do(ir.Lesser, ir.Num(linear+1)).Do(ir.Exp).Add(ir.Num(1)).Do(ir.Log))
}

// onHost returns an operator that no device has, for tables such as RoPE's.
func onHost(f func(float64) float64) operator {
	return computes(func(l *lowering) *value {
		x := l.in(0)
		values := slices.Clone(l.numbers(x))
		for i, v := range values {
			values[i] = float32(f(float64(v)))
		}
		return l.cast(l.floats(values, x.shape...), x.elem)
	})
}

func elementwise() map[string]operator {
	x, y := ir.Arg(0), ir.Arg(1)
	unary := func(f func(l *lowering) expr) operator {
		return computes(func(l *lowering) *value { return l.apply(l.in(0).elem, f(l), l.in(0)) })
	}
	fixed := func(e expr) operator { return unary(func(*lowering) expr { return e }) }
	test := func(e expr, operands int) operator {
		return moves(func(l *lowering) *value {
			return l.apply(network.Bool, e, []*value{l.in(0), l.in(operands - 1)}[:operands]...)
		})
	}
	binary := func(v ir.Verb) operator {
		return computes(func(l *lowering) *value { return l.idiom(l.arithmetic(v, l.in(0), l.in(1))) })
	}
	variadic := func(v ir.Verb) operator { return computes(func(l *lowering) *value { return l.combine(v, l.all()) }) }
	return map[string]operator{
		"Sin":        onHost(math.Sin),
		"Cos":        onHost(math.Cos),
		"Abs":        fixed(x.Do(ir.Magnitude)),
		"Neg":        fixed(x.Do(ir.Negate)),
		"Sign":       fixed(ir.Num(0).Do(ir.Below, x).Sub(x.Do(ir.Below, ir.Num(0)))),
		"Floor":      fixed(x.Do(ir.Floor)),
		"Ceil":       fixed(x.Do(ir.Negate).Do(ir.Floor).Do(ir.Negate)),
		"Round":      fixed(x.Do(ir.Nearest)),
		"Reciprocal": fixed(ir.Num(1).Div(x)),
		"Sqrt":       fixed(x.Do(ir.Sqrt)),
		"Exp":        fixed(x.Do(ir.Exp)),
		"Log":        fixed(x.Do(ir.Log)),
		"Erf":        fixed(x.Do(ir.Erf)),
		"Tanh":       fixed(x.Do(ir.Tanh)),
		"Sigmoid":    fixed(x.Do(ir.Sigmoid)),
		"Relu":       fixed(ir.Num(0).Do(ir.Greater, x)), // the first operand takes the gradient of a tie
		"HardSwish":  fixed(x.Mul(hardSigmoid(x, 1.0/6, 0.5))),
		"Softplus":   fixed(softplus(x)),
		"Softsign":   fixed(x.Div(x.Do(ir.Magnitude).Add(ir.Num(1)))),
		"Mish":       fixed(x.Mul(softplus(x).Do(ir.Tanh))),

		"LeakyRelu":   unary(func(l *lowering) expr { return negative(x, x.Mul(ir.Num(l.float("alpha", 0.01)))) }),
		"Elu":         unary(func(l *lowering) expr { return negative(x, expm1(x).Mul(ir.Num(l.float("alpha", 1)))) }),
		"HardSigmoid": unary(func(l *lowering) expr { return hardSigmoid(x, l.float("alpha", 0.2), l.float("beta", 0.5)) }),
		"Celu": unary(func(l *lowering) expr {
			alpha := ir.Num(l.float("alpha", 1))
			return negative(x, x.Do(ir.Lesser, alpha.Do(ir.Magnitude)).Div(alpha).Do(ir.Exp).Sub(ir.Num(1)).Mul(alpha))
		}),
		"ThresholdedRelu": unary(func(l *lowering) expr { return ir.Num(l.float("alpha", 1)).Do(ir.Below, x).Do(ir.Choose, x, ir.Num(0)) }),
		"Shrink": unary(func(l *lowering) expr {
			limit, bias := l.float("lambd", 0.5), ir.Num(l.float("bias", 0))
			return x.Do(ir.Below, ir.Num(-limit)).Do(ir.Choose, x.Add(bias), ir.Num(limit).Do(ir.Below, x).Do(ir.Choose, x.Sub(bias), ir.Num(0)))
		}),
		"Selu": unary(func(l *lowering) expr {
			return negative(x, expm1(x).Mul(ir.Num(l.float("alpha", 1.6732632)))).Mul(ir.Num(l.float("gamma", 1.050701)))
		}),
		"PRelu": computes(func(l *lowering) *value { return l.apply(l.in(0).elem, negative(x, x.Mul(y)), l.in(0), l.in(1)) }),
		"Gelu":  computes(lowerGelu),
		"Swish": computes(lowerSwish),
		"Clip":  moves(lowerClip),

		"Add": binary(ir.Plus), "Sub": binary(ir.Minus), "Mul": binary(ir.Product), "Div": binary(ir.Quotient),
		"Sum": variadic(ir.Plus), "Min": variadic(ir.Lesser), "Max": variadic(ir.Greater),
		"Pow": computes(lowerPow),
		"Mod": computes(lowerMod),
		"Mean": computes(func(l *lowering) *value {
			return l.apply(l.in(0).elem, x.Div(ir.Num(float32(len(l.node.Inputs)))), l.combine(ir.Plus, l.all()))
		}),

		"Not": test(not(x), 1), "IsNaN": test(not(x.Do(ir.Equal, x)), 1), "IsInf": moves(lowerIsInf),
		"And": test(x.Mul(y), 2), "Or": test(x.Do(ir.Greater, y), 2), "Xor": test(not(x.Do(ir.Equal, y)), 2),
		"Equal": test(x.Do(ir.Equal, y), 2), "Less": test(x.Do(ir.Below, y), 2), "Greater": test(y.Do(ir.Below, x), 2),
		"LessOrEqual": test(atMost(x, y), 2), "GreaterOrEqual": test(atMost(y, x), 2),
		"Where": moves(func(l *lowering) *value {
			return l.apply(l.in(1).elem, x.Do(ir.Choose, y, ir.Arg(2)), l.in(0), l.in(1), l.in(2))
		}),

		"Cast":     moves(func(l *lowering) *value { return lowerCast(l, network.Elem(attr(l, "to", 0))) }),
		"CastLike": moves(func(l *lowering) *value { return lowerCast(l, l.in(1).elem) }),
	}
}

func (l *lowering) combine(v ir.Verb, operands []*value) *value {
	result := operands[0]
	for _, next := range operands[1:] {
		result = l.arithmetic(v, result, next)
	}
	return result
}

func (l *lowering) arithmetic(v ir.Verb, a, b *value) *value {
	if !a.elem.IsFloat() && a.isConstant() && b.isConstant() {
		return l.exactly(a, b, map[ir.Verb]func(a, b int) int{
			ir.Plus: unsaturated(func(a, b int) int { return a + b }), ir.Minus: unsaturated(func(a, b int) int { return a - b }),
			ir.Product: unsaturated(func(a, b int) int { return a * b }), ir.Quotient: unsaturated(func(a, b int) int { return a / divisor(b) }),
			ir.Lesser: func(a, b int) int { return min(a, b) }, ir.Greater: func(a, b int) int { return max(a, b) },
		}[v])
	}
	// These have kernels of their own, which fuse with products.
	op := map[ir.Verb]ir.Op{ir.Plus: ir.Add{}, ir.Product: ir.Mul{}}[v]
	if op != nil && a.elem.IsFloat() && a.node != nil && slices.Equal(a.shape, b.shape) {
		nodes, order := l.broadcast(a, b)
		return held(a.elem, l.emit(op, nodes...), order)
	}
	return l.apply(a.elem, ir.Arg(0).Do(v, ir.Arg(1)), a, b)
}

// unsaturated refuses arithmetic at the ends of an int32, which may stand for an int64 beyond them.
func unsaturated(f func(a, b int) int) func(a, b int) int {
	return func(a, b int) int {
		c := f(a, b)
		if min(a, b, c) <= math.MinInt32 || max(a, b, c) >= math.MaxInt32 {
			failf("integers of over 32 bits are not supported")
		}
		return c
	}
}

func divisor(n int) int {
	if n == 0 {
		failf("it divides an integer by zero")
	}
	return n
}

// exactly combines constant integers on the host, since sizes outgrow an f32.
func (l *lowering) exactly(a, b *value, f func(a, b int) int) *value {
	shape := commonShape(a, b)
	values := l.ints(l.expand(a, shape))
	for i, other := range l.ints(l.expand(b, shape)) {
		values[i] = f(values[i], other)
	}
	return l.integers(a.elem, values, shape...)
}

func lowerMod(l *lowering) *value {
	a, b, truncates := l.in(0), l.in(1), l.flag("fmod")
	if a.elem.IsFloat() {
		failf("it takes only integers")
	}
	if a.isConstant() && b.isConstant() {
		return l.exactly(a, b, unsaturated(func(a, b int) int {
			if truncates {
				return a % divisor(b)
			}
			return (a%divisor(b) + b) % b
		}))
	}
	x, y := ir.Arg(0), ir.Arg(1)
	if truncates {
		y = negative(x, ir.Num(-1)).Do(ir.Lesser, ir.Num(1)).Mul(y.Do(ir.Magnitude)) // with the sign of x
	}
	return l.apply(a.elem, x.Sub(x.Div(y).Do(ir.Floor).Mul(y)), a, b)
}

func lowerIsInf(l *lowering) *value {
	e := ir.Num(0)
	for i, name := range []string{"detect_negative", "detect_positive"} {
		if attr(l, name, 1) != 0 {
			e = e.Add(ir.Arg(0).Do(ir.Equal, ir.Num(float32(math.Inf(i-1)))))
		}
	}
	return l.apply(network.Bool, e, l.in(0))
}

func lowerPow(l *lowering) *value {
	x, y := l.in(0), l.in(1)
	if y.isConstant() && ir.Count(y.shape) == 1 && y.rank() <= x.rank() {
		a := ir.Arg(0)
		if e := map[float32]expr{1: a, 2: square(a), 3: square(a).Mul(a)}[only(l.numbers(y))]; e != nil {
			return l.apply(x.elem, e, x)
		}
	}
	e := ir.Arg(0).Do(ir.Power, ir.Arg(1))
	if !x.elem.IsFloat() { // a device's power may fall just short of an integer
		e = ir.Arg(1).Do(ir.Equal, ir.Arg(1).Do(ir.Floor)).Do(ir.Choose, e.Do(ir.Nearest), e)
	}
	return l.apply(x.elem, e, x, y)
}

func (l *lowering) activate(x *value, f ir.Function) *value {
	return held(x.elem, l.emit(ir.Activate{Function: f}, l.laid(x, x.order)), x.order)
}

func lowerGelu(l *lowering) *value {
	name := attr(l, "approximate", "none")
	f, ok := map[string]ir.Function{"none": ir.ExactGELU, "tanh": ir.GELU}[name]
	if !ok {
		failf("the approximation %q does not exist", name)
	}
	return l.activate(l.in(0), f)
}

func lowerSwish(l *lowering) *value {
	if alpha := l.float("alpha", 1); alpha != 1 {
		return l.apply(l.in(0).elem, ir.Arg(0).Mul(ir.Arg(0).Mul(ir.Num(alpha)).Do(ir.Sigmoid)), l.in(0))
	}
	return l.activate(l.in(0), ir.SiLU)
}

func lowerClip(l *lowering) *value {
	e, operands := ir.Arg(0), []*value{l.in(0)}
	for i, name := range []string{"min", "max"} {
		verb := []ir.Verb{ir.Greater, ir.Lesser}[i]
		switch bound := l.optional(i + 1); {
		case bound != nil && bound.isConstant():
			e = e.Do(verb, ir.Num(only(l.numbers(bound))))
		case bound != nil:
			e, operands = e.Do(verb, ir.Arg(len(operands))), append(operands, l.reshape(bound, nil))
		case l.node.Attrs[name] != nil:
			e = e.Do(verb, ir.Num(l.float(name, 0)))
		}
	}
	return l.apply(operands[0].elem, e, operands...)
}

func lowerDropout(l *lowering) []*value {
	attr(l, "seed", 0)
	l.float("ratio", 0)
	if mode, ratio := l.optional(2), l.optional(1); mode != nil && only(l.ints(mode)) != 0 && (ratio == nil || only(l.numbers(ratio)) != 0) {
		failf("training mode is not supported")
	}
	return []*value{l.in(0), l.expand(l.integers(network.Bool, []int{1}), l.in(0).shape)}
}

// span returns the least and greatest value of an integer type, as far as an int32 holds them.
func span(elem network.Elem) (lo, hi int) {
	limits, ok := map[network.Elem][2]int{
		network.Bool: {0, 1}, network.Uint4: {0, 15}, network.Int4: {-8, 7}, network.Uint8: {0, 255}, network.Int8: {-128, 127},
		network.Uint2: {0, 3}, network.Int2: {-2, 1}, network.Uint16: {0, 65535}, network.Int16: {-32768, 32767},
		network.Int32: {math.MinInt32, math.MaxInt32}, network.Int64: {math.MinInt32, math.MaxInt32},
	}[elem]
	if !ok {
		failf("elements of type %v are not supported here", elem)
	}
	return limits[0], limits[1]
}

// narrowed rounds x to a float type. Float8 saturates unless the node says otherwise.
func (l *lowering) narrowed(x expr, to network.Elem) expr {
	if attr(l, "saturate", 1) != 0 || to.Bits() != 8 {
		return x.As(to.DType())
	}
	// Each limit is half a step above the greatest value. Ties go to the even code.
	size := x.Do(ir.Magnitude)
	if to == network.E4M3 {
		return ir.Num(464).Do(ir.Below, size).Do(ir.Choose, ir.Num(float32(math.NaN())), x.As(tensor.E4M3))
	}
	return size.Do(ir.Below, ir.Num(61440)).Do(ir.Choose, x.As(tensor.E5M2), x.Mul(ir.Num(float32(math.Inf(1)))))
}

func lowerCast(l *lowering, to network.Elem) *value {
	attr(l, "round_mode", "") // it concerns only e8m0
	if e := l.narrowed(ir.Arg(0), to); to.IsFloat() && to.Bits() == 8 {
		return l.apply(to, e, l.in(0))
	}
	return l.cast(l.in(0), to)
}

func (l *lowering) cast(v *value, to network.Elem) *value {
	x, relabelled := ir.Arg(0), &value{elem: to, shape: v.shape, node: v.node, order: v.order, stored: v.stored}
	switch {
	case v.elem == to:
		return v
	case v.floats != nil && to == network.F32:
		return v.floats
	case v.node == nil, v.elem.IsFloat() && (to == network.F32 || to == network.F64):
		return relabelled
	case to.IsFloat():
		return l.apply(to, x.As(to.DType()), v)
	case to == network.Bool:
		return l.apply(to, not(not(x)), v)
	}
	lo, hi := span(to)
	if v.elem.IsFloat() {
		if v.isConstant() { // ONNX leaves it undefined, and MPNet computes the log of 0 only to discard it
			x = isFinite(x).Do(ir.Choose, x, ir.Num(0))
		}
		return l.cast(l.apply(network.Int32, x, v), to)
	}
	if least, greatest := span(v.elem); least >= lo && greatest <= hi {
		return relabelled
	}
	return l.wrapped(v, to)
}

// wrapped keeps the low bits of integers.
func (l *lowering) wrapped(v *value, to network.Elem) *value {
	lo, hi := span(to)
	x, count := ir.Arg(0), ir.Num(float32(hi-lo+1))
	return l.apply(to, x.Sub(x.Sub(ir.Num(float32(lo))).Div(count).Do(ir.Floor).Mul(count)), v)
}
