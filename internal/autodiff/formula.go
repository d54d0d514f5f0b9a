package autodiff

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

type expr = *ir.Expr

// Map evaluates e, in as many nodes as the limits on terms and operands demand. An operand of one element may have any rank.
// The result has the shape to which the operands that e reads broadcast, or the first one's if it reads none.
func (t *Tape) Map(name string, e *ir.Expr, operands ...*ir.Node) *ir.Node {
	t.scope = name
	return t.evaluate(name, e, operands)
}

// apply is Map in the current scope.
func (t *Tape) apply(e expr, operands ...*ir.Node) *ir.Node {
	return t.evaluate(t.scope+".map", e, operands)
}

func (t *Tape) evaluate(name string, e expr, operands []*ir.Node) *ir.Node {
	rank := 0
	for _, n := range operands {
		rank = max(rank, len(n.Type.Shape))
	}
	f, held := e.Formula(), map[int]*ir.Node{}
	for i, term := range f {
		if term.Verb != ir.Argument {
			continue
		}
		if held[i] = operands[term.A]; len(held[i].Type.Shape) < rank {
			held[i] = t.view(held[i], ones(rank)...)
		}
	}
	// This peels off one term at a time, and ir.Fuse joins what fits together again.
	var hold func(at int) *ir.Node
	hold = func(at int) *ir.Node {
		part, inputs := cone(f, at, held)
		for _, operand := range f[at].Operands() {
			if (len(part) > ir.MaxTerms || len(inputs) > ir.MaxOperands) && held[operand] == nil && f[operand].Verb != ir.Number {
				held[operand] = hold(operand)
				part, inputs = cone(f, at, held)
			}
		}
		if len(inputs) == 0 {
			inputs = operands[:1:1]
		}
		return t.Add(name, ir.Map{Formula: part}, inputs...)
	}
	if n := held[len(f)-1]; n != nil {
		return n
	}
	return hold(len(f) - 1)
}

// cone returns the formula for one term of f, whose operands are nodes that hold other terms.
func cone(f ir.Formula, at int, held map[int]*ir.Node) (part ir.Formula, inputs []*ir.Node) {
	places := map[int]int{}
	var place func(int) int
	place = func(i int) int {
		if _, done := places[i]; done {
			return places[i]
		}
		term := f[i]
		if n := held[i]; n != nil {
			if !slices.Contains(inputs, n) {
				inputs = append(inputs, n)
			}
			term = ir.Term{Verb: ir.Argument, A: slices.Index(inputs, n)}
		}
		for j, operand := range term.Operands() {
			*[]*int{&term.A, &term.B, &term.C}[j] = place(operand)
		}
		places[i], part = len(part), append(part, term)
		return places[i]
	}
	place(at)
	return part, inputs
}

// formulaOf returns what an elementwise op computes, or nil for another op.
func formulaOf(op ir.Op) ir.Formula {
	act, ok := op.(ir.Activate)
	if !ok {
		return ir.FormulaOf(op)
	}
	x, half, one, limit := ir.Arg(0), ir.Num(0.5), ir.Num(1), ir.Num(act.Cap)
	inner := x.Add(x.Mul(x).Mul(x).Mul(ir.Num(0.044715))).Mul(ir.Num(math.Sqrt2 / math.SqrtPi))
	e := map[ir.Function]expr{
		ir.SiLU:      x.Mul(x.Do(ir.Sigmoid)),
		ir.GELU:      x.Mul(half).Mul(inner.Do(ir.Tanh).Add(one)),
		ir.ExactGELU: x.Mul(half).Mul(x.Mul(ir.Num(1 / math.Sqrt2)).Do(ir.Erf).Add(one)),
		ir.SoftCap:   x.Div(limit).Do(ir.Tanh).Mul(limit),
		ir.Times:     x.Mul(limit),
	}[act.Function]
	if act.Gated {
		e = e.Mul(ir.Arg(1))
	}
	return e.Formula()
}

// varying marks the terms through which a gradient can reach a wanted argument.
func varying(f ir.Formula, wanted []bool) []bool {
	varies := make([]bool, len(f))
	for i, term := range f {
		operands := term.Operands()
		switch term.Verb {
		case ir.Argument:
			varies[i] = wanted[term.A]
		case ir.Floor, ir.Nearest, ir.Below, ir.Equal:
			operands = nil
		case ir.Through, ir.Choose:
			operands = operands[1:]
		}
		varies[i] = varies[i] || slices.ContainsFunc(operands, func(at int) bool { return varies[at] })
	}
	return varies
}

// formula returns the gradients of an elementwise node's operands. They and g may have 1 for an axis along which they are constant.
func (t *Tape) formula(n *ir.Node, f ir.Formula, g *ir.Node, wanted []bool) []*ir.Node {
	var args []expr
	for i := range n.Inputs {
		args = append(args, ir.Arg(i))
	}
	values, varies, last := f.Exprs(args...), varying(f, wanted), len(f)-1
	ofTerms, ofArgs := make([]expr, len(f)), make([]expr, len(args))
	values[last], ofTerms[last] = ir.Arg(len(args)), ir.Arg(len(args)+1)
	for i, term := range slices.Backward(f) {
		switch {
		case ofTerms[i] == nil || !varies[i]:
		case term.Verb == ir.Argument:
			ofArgs[term.A] = plus(ofArgs[term.A], ofTerms[i])
		default:
			for j, part := range derivatives(term, values, values[i], ofTerms[i], varies) {
				ofTerms[term.Operands()[j]] = plus(ofTerms[term.Operands()[j]], part)
			}
		}
	}
	gradients := make([]*ir.Node, len(args))
	for i, e := range ofArgs {
		if e == nil {
			continue
		}
		gradients[i] = t.apply(e, append(slices.Clone(n.Inputs), n, g)...)
		if shape := shapeOf(n.Inputs[i]); !slices.Equal(shape, shapeOf(n)) {
			gradients[i] = t.summed(t.spread(gradients[i], shapeOf(n)), shape)
		}
	}
	return gradients
}

// plus takes nil for 0.
func plus(a, b expr) expr {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return a.Add(b)
}

// derivatives returns what each operand of a term gets of g, the gradient of its result y.
func derivatives(term ir.Term, values []expr, y, g expr, varies []bool) []expr {
	a, b, zero, one := values[term.A], values[term.B], ir.Num(0), ir.Num(1)
	switch term.Verb {
	case ir.Negate:
		return []expr{g.Do(ir.Negate)}
	case ir.Magnitude:
		return []expr{g.Mul(zero.Do(ir.Below, a).Sub(a.Do(ir.Below, zero)))}
	case ir.Rounded:
		if term.Type.IsFloat8() {
			return []expr{g} // without a scale it would vanish
		}
		return []expr{g.As(term.Type)}
	case ir.Sqrt:
		return []expr{g.Div(y.Add(y))}
	case ir.Exp:
		return []expr{g.Mul(y)}
	case ir.Log:
		return []expr{g.Div(a)}
	case ir.Tanh:
		return []expr{g.Mul(one.Sub(y.Mul(y)))}
	case ir.Erf:
		return []expr{g.Mul(a.Mul(a).Do(ir.Negate).Do(ir.Exp).Mul(ir.Num(2 / math.SqrtPi)))}
	case ir.Sigmoid:
		return []expr{g.Mul(one.Sub(y)).Mul(y)}
	case ir.Plus:
		return []expr{g, g}
	case ir.Minus:
		return []expr{g, g.Do(ir.Negate)}
	case ir.Product:
		return []expr{g.Mul(b), g.Mul(a)}
	case ir.Quotient:
		return []expr{g.Div(b), g.Do(ir.Negate).Mul(y.Div(b))}
	case ir.Lesser, ir.Greater:
		// A tie goes to A, so a clamp passes at its limits and max(0, x) does not at 0. Operands that both vary share it.
		second := a.Do(ir.Below, b)
		if term.Verb == ir.Lesser {
			second = b.Do(ir.Below, a)
		}
		if tie, half := a.Do(ir.Equal, b), g.Mul(ir.Num(0.5)); varies[term.A] && varies[term.B] {
			return []expr{tie.Do(ir.Choose, half, second.Do(ir.Choose, zero, g)), tie.Do(ir.Choose, half, second.Do(ir.Choose, g, zero))}
		}
		return []expr{second.Do(ir.Choose, zero, g), second.Do(ir.Choose, g, zero)}
	case ir.Through:
		return []expr{nil, g}
	case ir.Power:
		return []expr{b.Do(ir.Choose, g.Mul(b.Mul(a.Do(ir.Power, b.Sub(one)))), zero), a.Do(ir.Choose, g.Mul(y.Mul(a.Do(ir.Log))), zero)}
	case ir.Choose:
		return []expr{nil, a.Do(ir.Choose, g, zero), a.Do(ir.Choose, zero, g)}
	}
	return nil
}
