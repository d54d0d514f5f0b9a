package lower

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/fake"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/tensor"
)

func lowerFakeQuantize(l *lowering) []*value {
	q, x := must(fake.Read(l.node)), l.cast(l.in(fake.X), network.F32)
	clear(l.unread)
	if q.Weights && !q.Training {
		return []*value{l.fixedWeights(q, x)}
	}
	if l.optional(fake.Gamma) == nil {
		return l.fakeBlocks(q, x)
	}
	// The codes are those of the weights with their batch norm folded in. Dividing again leaves that norm its own work.
	factor := ir.Arg(0).Div(ir.Arg(1).Add(ir.Num(q.Epsilon)).Do(ir.Sqrt))
	gain := l.along(l.apply(network.F32, factor.Do(ir.Choose, factor, ir.Num(1)), l.in(fake.Gamma), l.in(fake.Variance)), x.axis(q.Axis), x.rank())
	results := l.fakeBlocks(q, l.apply(network.F32, ir.Arg(0).Mul(ir.Arg(1)), x, gain))
	results[0] = l.apply(network.F32, ir.Arg(0).Div(ir.Arg(1)), results[0], gain)
	return results
}

// fixedWeights quantizes on the host, as converting will.
func (l *lowering) fixedWeights(q fake.Quantizer, w *value) *value {
	if !w.isConstant() {
		failf("its weights cannot change, since it was not prepared for training")
	}
	view, from, node := must(q.View(w.shape)), []*ir.Node{l.plain(w)}, l.node
	return l.shaped(network.F32, l.derive(fmt.Sprint(q.Attrs()), ir.Float, w.shape, from, func(in []*tensor.Tensor) (*tensor.Tensor, error) {
		values, _ := in[0].Float32() // it is f32
		packed, err := q.Quantize(values, view, nil, nil)
		if err != nil {
			return nil, node.Blame(err)
		}
		values, err = packed.Float32()
		return tensor.FromFloat32(view.Restore(values), w.shape...), err
	}), w.shape...)
}

// fakeBlocks gives each block an axis of its own, unless the tensor is one block and so may keep its layout.
func (l *lowering) fakeBlocks(q fake.Quantizer, x *value) []*value {
	if q.Format.Block == (tensor.Block{}) {
		return l.fakeAlong(q, x, identity(x.rank()))
	}
	v := must(q.View(x.shape))
	whole := []int{v.Outer, v.Groups() * v.Group, v.Inner}
	padded := l.slice(l.reshape(x, []int{v.Outer, v.Across, v.Inner}), 1, 0, whole[1])
	results := l.fakeAlong(q, l.reshape(padded, []int{v.Outer, v.Groups(), v.Group, v.Inner}), []int{2})
	results[0] = l.reshape(l.slice(l.reshape(results[0], whole), 1, 0, v.Across), x.shape)
	return results
}

// fakeAlong returns the node's outputs, for blocks that span the axes.
func (l *lowering) fakeAlong(q fake.Quantizer, x *value, axes []int) []*value {
	a, b := l.reduce(ir.Least, x, axes), l.reduce(ir.Greatest, x, axes)
	peak := l.apply(network.F32, amax(ir.Arg(0), ir.Arg(1)), a, b)
	if q.Observes() {
		a, b = l.observe(q, a, b, peak)
	}
	lo, hi, active := ir.Arg(0), ir.Arg(1), atMost(ir.Arg(0), ir.Arg(1))
	if q.Observer == fake.MovingAbsMax {
		hi, active = ir.Arg(0).Div(ir.Arg(1)), ir.Num(1).Do(ir.Below, ir.Arg(1))
		lo = hi.Do(ir.Negate)
	}
	operands := []*value{x}
	for _, e := range gridOf(q.Rule(), lo, hi) {
		operands = append(operands, l.apply(network.F32, e, a, b))
	}
	y, inside := onGrid(q.Rule(), ir.Arg(0), ir.Arg(1), ir.Arg(2), ir.Arg(3))

	// It passes x on before its milestone, and until its observer has seen something.
	var on *value
	if q.Observes() {
		on = l.apply(network.F32, active, a, b)
	}
	if q.Milestones != nil {
		if started := l.during(fake.Step, q.Milestones[1], math.MaxInt); on == nil {
			on = started
		} else {
			on = l.apply(network.F32, ir.Arg(0).Mul(ir.Arg(1)), on, started)
		}
	}
	if on != nil {
		operands = append(operands, on)
		y, inside = ir.Arg(4).Do(ir.Choose, y, ir.Arg(0)), ir.Arg(4).Do(ir.Choose, inside, ir.Num(1))
	}
	slope := ir.Arg(0)
	if !q.Unmasked {
		slope = inside.Do(ir.Choose, slope, ir.Num(0))
	}
	return []*value{l.apply(network.F32, y.Do(ir.Through, slope), operands...), a, b, peak}
}

func amax(lo, hi expr) expr { return lo.Do(ir.Negate).Do(ir.Greater, hi) }

func isFinite(x expr) expr { return x.Do(ir.Magnitude).Do(ir.Below, ir.Num(float32(math.Inf(1)))) }

// observe returns the state after a run whose blocks have these ranges. One that is not finite, as in a step that
// overflows, leaves it as it was.
func (l *lowering) observe(q fake.Quantizer, lo, hi, peak *value) (a, b *value) {
	a, b = l.reshape(l.in(fake.StateA), lo.shape), l.reshape(l.in(fake.StateB), lo.shape)
	if q.Frozen {
		return a, b
	}
	operands, moves := []*value{a, b, lo, hi, peak}, isFinite(ir.Arg(4))
	if q.Milestones != nil {
		operands, moves = append(operands, l.during(fake.Step, q.Milestones[0], q.Milestones[2])), moves.Mul(ir.Arg(5))
	}
	const averaging, decay = 0.01, 0.9
	var next [2]*value
	for i := range next {
		old, now := ir.Arg(i), ir.Arg(2+i)
		e := old.Do([]ir.Verb{ir.Lesser, ir.Greater}[i], now)
		if q.Observer == fake.MovingAverage {
			e = old.Add(now.Sub(old).Mul(ir.Num(averaging)))
		}
		if e = ir.Arg(1).Do(ir.Below, ir.Arg(0)).Do(ir.Choose, now, e); q.Observer == fake.MovingAbsMax {
			e = old.Mul(ir.Num(decay)).Add([]expr{ir.Arg(4), ir.Num(1)}[i])
		}
		next[i] = l.apply(network.F32, moves.Do(ir.Choose, e, old), operands...)
		l.update(l.in(fake.StateA+i), next[i])
	}
	return next[0], next[1]
}

// during gives 1 from one step until another. The input counts the runs, once however many nodes read it.
func (l *lowering) during(input, from, until int) *value {
	step := l.in(input)
	if !slices.ContainsFunc(l.updates, func(update [2]*ir.Node) bool { return update[0] == step.node }) {
		l.update(step, l.apply(network.F32, ir.Arg(0).Add(ir.Num(1)), step))
	}
	before := func(milestone int) expr { return ir.Arg(0).Do(ir.Below, ir.Num(float32(milestone))) }
	return l.apply(network.F32, not(before(from)).Mul(before(until)), l.reshape(step, nil))
}

// gridOf returns the scale, the multiplier and the zero point for a range. It and onGrid are package minmax's arithmetic.
func gridOf(r minmax.Rule, lo, hi expr) [3]expr {
	model, stored, zero, one := r.Format.Model, r.Format.Scale, ir.Num(0), ir.Num(1)
	lo, hi = lo.Do(ir.Lesser, zero).As(model), hi.Do(ir.Greater, zero).As(model)
	least, greatest := r.Limits()
	if r.Format.Code.IsFloat8() {
		multiplier := ir.Num(greatest).Div(amax(lo, hi).Do(ir.Greater, ir.Num(1e-12)))
		scale := one.Div(multiplier).As(stored)
		if stored != tensor.F32 {
			scale = scale.Do(ir.Choose, scale, ir.Num(0x1p-24))
			multiplier = one.Div(scale)
		}
		return [3]expr{scale, multiplier, zero}
	}
	width := amax(lo, hi)
	if r.Format.Shift == tensor.ZeroPoint {
		width = hi.Sub(lo).As(model)
	}
	scale := width.Div(ir.Num(r.Steps())).As(model).Do(ir.Greater, ir.Num(r.LeastScale()))
	if r.Format.Shift == tensor.ZeroPoint {
		zero = ir.Num(least).Sub(lo.Div(scale).As(model).Do(ir.Nearest)).Clamp(ir.Num(least), ir.Num(greatest))
	}
	return [3]expr{scale.As(stored), one.Div(scale.As(stored)).As(stored), zero}
}

// onGrid returns the value of x's code, and whether that needed no clamping.
func onGrid(r minmax.Rule, x, scale, multiplier, zero expr) (y, inside expr) {
	f := r.Format
	least, greatest := r.Limits()
	steps := x.As(f.Model).Mul(multiplier)
	if f.Code.IsFloat8() {
		const slack = 1 + 1.0/32 // under half a step, so that the greatest value is not clamped by its own rounding
		return steps.As(f.Code).Mul(scale).As(f.Model), steps.Do(ir.Magnitude).Do(ir.Below, ir.Num(greatest*slack))
	}
	if f.Scale == f.Model {
		steps = steps.As(f.Model)
	}
	wanted := steps.Do(ir.Nearest).Add(zero)
	code := wanted.Clamp(ir.Num(least), ir.Num(greatest))
	if f.Scale == tensor.F16 { // 0 × ∞, after the scale underflowed
		code = x.Do(ir.Equal, x).Sub(code.Do(ir.Equal, code)).Do(ir.Choose, ir.Num(0), code)
	}
	return code.Sub(zero).Mul(scale).As(f.Model), code.Do(ir.Equal, wanted)
}
